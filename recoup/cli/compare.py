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
    help="Compare on this log. By default, on the ledger or the payments that training reserved.",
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
    """Say whether B is better than A. Each is a version, an alias, `rules` or `fixed`."""
    from recoup.reporting.comparison_text import comparison_lines

    models, log = _open(logs, read_options, policy_file)
    result = models.compare(a, b, log)
    if as_json:
        print_json(result)
    else:
        click.echo("\n".join(comparison_lines(result)))


@click.command()
@click.argument("version")
@click.option("--force", is_flag=True, help="Skip the comparison, and give it all traffic.")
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
    """Give a version all traffic if it is better, and a share if that is not yet known."""
    models, log = _open(logs, read_options, policy_file)
    done = models.promote(version, log, force=force, actor=actor, reason=reason)
    if as_json:
        return print_json(done)
    if found := done.comparison:
        click.echo(f"{found.b.name} against {found.a.name}: {found.verdict}. {found.reason}")
        click.echo(f"Report: {found.report}")
    if done.outcome == "champion":
        return click.echo(f"Version {done.version} is the champion.")
    return click.echo(
        f"Version {done.version} is on trial with {done.share:.0%} of customers, as the experiment"
        f" {done.experiment}. Promote it again when that has shown it better; `recoup rollback`"
        " ends the trial, and --force gives it all traffic now."
    )


@click.command()
@actor_option
@reason_option
@json_option
def rollback(actor: str | None, reason: str | None, as_json: bool) -> None:
    """Undo the latest promotion: end a trial, or go back to the champion before."""
    from recoup.api.models import Models

    done = Models().rollback(actor=actor, reason=reason)
    if as_json:
        return print_json(done)
    for name in done.stopped:
        click.echo(f"Stopped the experiment {name}.")
    if done.champion is None:
        return click.echo("There is no champion: the rules time retries.")
    return click.echo(f"Version {done.champion} is the champion.")


def _open(
    logs: tuple[Path, ...], read_options: "ReadOptions", policy_file: Path | None
) -> "tuple[Models, Log | None]":
    from recoup.api.models import Models
    from recoup.policy_gate.policy_file import load_policy

    if read_options.events and not logs:
        raise click.UsageError("--events goes with --log")
    policy = load_policy(policy_file)
    log = open_log(logs, read_options, policy) if logs else None
    return Models(policy=policy, progress=progress), log


COMMANDS = [compare, promote, rollback]
