"""`recoup experiment start`, `list`, `show` and `stop`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from recoup.cli.common import json_option, policy_option, print_json
from recoup.cli.models import actor_option, reason_option

if TYPE_CHECKING:
    from recoup.api.experiments import Experiments
    from recoup.scheduling.arms import Experiment

_USUAL_SHARE = 0.1


@click.group()
def experiment() -> None:
    """Try a timing on a share of customers, or in the shadow, and measure its lift."""


@experiment.command(context_settings={"show_default": True})
@click.argument("treatments", metavar="[TIMING]...", nargs=-1)
@click.option(
    "--share",
    "shares",
    type=float,
    multiple=True,
    help=f"Of customers, for each TIMING.  [default: {_USUAL_SHARE}]",
)
@click.option("--control", metavar="TIMING", help="For the rest. By default, what serves now.")
@click.option(
    "--shadow", "shadows", metavar="TIMING", multiple=True, help="Record its times; use none."
)
@click.option(
    "--cohort",
    "cohorts",
    metavar="FIELD=VALUES",
    multiple=True,
    help="Only these payments, as in country=DE,FR. Also processor, network, method, currency,"
    " issuer and bucket.",
)
@click.option("--weeks", default=4, help="How long it takes in failed payments.")
@click.option("--min-lift", default=0.0, help="Points of net recovery to beat, for acceptance.")
@click.option("--max-extra-retries", type=float, help="A failed payment, for acceptance.")
@click.option("--name", help="By default, the timings and the date.")
@actor_option
@reason_option
@policy_option
@json_option
def start(
    treatments: tuple[str, ...],
    shares: tuple[float, ...],
    cohorts: tuple[str, ...],
    policy_file: Path | None,
    as_json: bool,
    **design: Any,
) -> None:
    """Start an experiment. Nothing about it can be changed afterwards.

    A TIMING is a version, an alias, rules, fixed, or provider for the provider's own retries.
    """
    if shares and not (treatments and len(shares) in (1, len(treatments))):
        raise click.UsageError("give --share once, or once for each TIMING")
    if len(set(treatments)) < len(treatments):
        raise click.UsageError("name each TIMING once")
    each = dict(zip(treatments, (shares or (_USUAL_SHARE,)) * len(treatments), strict=False))
    _show(_experiments(policy_file).start(each, cohort=_cohort(cohorts), **design), as_json)


@experiment.command("list")
@json_option
def list_all(as_json: bool) -> None:
    """List running and past experiments, and holds at control."""
    every = _experiments().all()
    if as_json:
        return print_json({"experiments": every})
    for one in every:
        _show(one, as_json)
    return None if every else click.echo("There is no experiment yet.")


@experiment.command()
@click.argument("name", required=False)
@policy_option
@json_option
def show(name: str | None, policy_file: Path | None, as_json: bool) -> None:
    """Show an experiment's result so far; by default, the latest one's."""
    from recoup.reporting.experiment_text import result_lines

    experiments = _experiments(policy_file)
    found = experiments.named(name)
    if found.is_pin:
        return _show(found, as_json)
    result = experiments.result(found.name)
    return print_json(result) if as_json else click.echo("\n".join(result_lines(result)))


@experiment.command()
@click.argument("name")
@actor_option
@reason_option
@json_option
def stop(name: str, actor: str | None, reason: str | None, as_json: bool) -> None:
    """End an experiment, or lift a hold. Its traffic goes back to the champion."""
    _show(_experiments().stop(name, actor=actor, reason=reason), as_json)


def _cohort(given: tuple[str, ...]) -> dict[str, list[str]]:
    cohort: dict[str, list[str]] = {}
    for field, _, text in (one.partition("=") for one in given):
        name = field.strip().lower()
        # A bank's name may have a comma in it.
        cohort.setdefault(name, []).extend([text] if name == "issuer" else text.split(","))
    return cohort


def _experiments(policy_file: Path | None = None) -> "Experiments":
    from recoup.api.experiments import Experiments

    return Experiments(policy=policy_file)


def _show(one: "Experiment", as_json: bool) -> None:
    from recoup.reporting.experiment_text import experiment_lines

    print_json(one) if as_json else click.echo("\n".join(experiment_lines(one)))


COMMANDS = [experiment]
