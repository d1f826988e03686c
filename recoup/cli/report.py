"""`recoup report`."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from recoup.cli.common import json_option, policy_option, print_json, progress
from recoup.cli.log_options import LOG_PATH, log_options, open_log
from recoup.cli.models import actor_option
from recoup.settings import Settings

if TYPE_CHECKING:
    from recoup.pipelines.ingest import ReadOptions
    from recoup.reporting.report import Report

# 1 is a report that could not be made, and 2 a mistake in the options.
TRIGGER_FIRED = 3
_DATE = click.DateTime(["%Y-%m-%d"])


@click.command()
@click.argument("logs", metavar="[LOG]...", nargs=-1, type=LOG_PATH)
@click.option("--since", type=_DATE, help="The first UTC date to report on.")
@click.option("--until", type=_DATE, help="The first UTC date to leave out.")
@click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where to write the page. By default, reports/report.html in the home.",
)
@click.option("--check", is_flag=True, help="Exit with 3 if a rollback trigger has fired.")
@click.option(
    "--return-to-control", is_flag=True, help="As --check, and then move traffic to control."
)
@actor_option
@log_options
@policy_option
@json_option
def report(
    logs: tuple[Path, ...],
    since: datetime | None,
    until: datetime | None,
    html: Path | None,
    check: bool,
    return_to_control: bool,
    actor: str | None,
    read_options: "ReadOptions",
    policy_file: Path | None,
    as_json: bool,
) -> None:
    """How retries are doing, by a log or the ledger, and whether to roll back."""
    from recoup.api.experiments import Experiments
    from recoup.policy_gate.policy_file import load_policy
    from recoup.reporting.experiment_text import experiment_lines
    from recoup.reporting.report_text import report_lines, trigger_lines

    if read_options.events and not logs:
        raise click.UsageError("--events goes with a LOG; the ledger has its own events")
    if html and html.suffix.lower() not in (".html", ".htm"):
        raise click.UsageError("--html names the page to write, which ends in .html")
    check |= return_to_control
    policy = load_policy(policy_file) if policy_file else None
    experiments = Experiments(policy=policy)
    if not logs:
        progress("Reading the ledger")
    log = open_log(logs, read_options, policy) if logs else None
    made = experiments.report(log, since=since, until=until)
    if as_json:
        print_json(made)
    else:
        click.echo("\n".join(trigger_lines(made) if check else report_lines(made)))
    for change in experiments.return_to_control(made, actor=actor) if return_to_control else []:
        progress("\n".join(experiment_lines(change)))
    _write_page(made, html)
    if check and made.fired:
        raise click.exceptions.Exit(TRIGGER_FIRED)


def _write_page(made: "Report", path: Path | None) -> None:
    path = path or Settings.load().make_home() / "reports" / "report.html"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(made.html(), "utf-8")
    progress(f"The whole report is in {path}")


COMMANDS = [report]
