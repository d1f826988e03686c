"""`recoup compare`, `promote` and `rollback`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from recoup.cli.common import json_option, policy_option, print_json, progress
from recoup.cli.log_options import LOG_PATH, log_options, open_log
from recoup.cli.models import actor_option, reason_option

if TYPE_CHECKING:
    from recoup.api.models import Models
    from recoup.domain.log import Log
    from recoup.pipelines.ingest import ReadOptions

log_option = click.option(
    "--log",
    "logs",
    multiple=True,
    type=LOG_PATH,
    help="Log of attempts to compare on; repeatable. Defaults to the ledger or a version's"
    " holdout, whichever has more payments.",
)


@click.command()
@click.argument("a")
@click.argument("b")
@log_option
@log_options
@policy_option
@json_option
def compare(
    a: str,
    b: str,
    logs: tuple[Path, ...],
    read_options: "ReadOptions",
    policy_file: Path | None,
    as_json: bool,
) -> None:
    """Say whether retry strategy B is better than A.

    Each is a model version, an alias, `rules` or `fixed`.
    """
    from recoup.reporting.comparison_text import comparison_lines

    models, log = _open(logs, read_options, policy_file)
    result = models.compare(a, b, log)
    if as_json:
        print_json(result)
    else:
        click.echo("\n".join(comparison_lines(result)))


@click.command()
@click.argument("version")
@click.option("--force", is_flag=True, help="Give the version all traffic without comparing it.")
@actor_option
@reason_option
@log_option
@log_options
@policy_option
@json_option
def promote(
    version: str,
    force: bool,
    actor: str | None,
    reason: str | None,
    logs: tuple[Path, ...],
    read_options: "ReadOptions",
    policy_file: Path | None,
    as_json: bool,
) -> None:
    """Give a model version traffic, if a comparison supports it.

    VERSION is compared with the strategy now serving. If better, it gets all traffic. If the result
    is inconclusive, it gets a share in an experiment. If worse, it is refused.
    """
    models, log = _open(logs, read_options, policy_file)
    promotion = models.promote(version, log, force=force, actor=actor, reason=reason)
    if as_json:
        return print_json(promotion)
    if comparison := promotion.comparison:
        click.echo(
            f"{comparison.b.name} against {comparison.a.name}: {comparison.verdict}."
            f" {comparison.reason}"
        )
        click.echo(f"Report: {comparison.report}")
    if promotion.outcome == "champion":
        return click.echo(f"Version {promotion.version} is the champion.")
    return click.echo(
        f"Version {promotion.version} is on trial with {promotion.share:.0%} of customers, in the"
        f" experiment {promotion.experiment}. Promote it again once that shows it to be better."
        " `recoup rollback` ends the trial, and --force gives it all traffic now."
    )


@click.command()
@actor_option
@reason_option
@json_option
def rollback(actor: str | None, reason: str | None, as_json: bool) -> None:
    """Undo the latest promotion: end a trial, or restore the previous champion."""
    from recoup.api.models import Models

    outcome = Models().rollback(actor=actor, reason=reason)
    if as_json:
        return print_json(outcome)
    for name in outcome.stopped:
        click.echo(f"Stopped the experiment {name}.")
    if outcome.champion is None:
        return click.echo("There is no champion: retries are timed by rules.")
    return click.echo(f"Version {outcome.champion} is the champion.")


def _open(
    logs: tuple[Path, ...], read_options: "ReadOptions", policy_file: Path | None
) -> "tuple[Models, Log | None]":
    from recoup.api.models import Models
    from recoup.policy_gate.policy_file import load_policy

    if read_options.events and not logs:
        raise click.UsageError("--events needs --log")
    policy = load_policy(policy_file)
    log = open_log(logs, read_options, policy) if logs else None
    return Models(policy=policy, progress=progress), log


COMMANDS = [compare, promote, rollback]
