"""The `recoup report` command."""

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

# Exit status 1 means that the report failed, and 2 is a usage error.
EXIT_TRIGGER_FIRED = 3
_DATE = click.DateTime(["%Y-%m-%d"])


@click.command()
@click.argument("logs", metavar="[LOG]...", nargs=-1, type=LOG_PATH)
@click.option(
    "--since", type=_DATE, metavar="YYYY-MM-DD", help="Start the report on this UTC date."
)
@click.option(
    "--until", type=_DATE, metavar="YYYY-MM-DD", help="End the report just before this UTC date."
)
@click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the HTML report to this file. Default: reports/report.html in RECOUP_HOME.",
)
@click.option(
    "--check",
    is_flag=True,
    help="Print only the rollback triggers, and exit with status 3 if one has fired.",
)
@click.option(
    "--return-to-control",
    is_flag=True,
    help="If a rollback trigger has fired, stop the affected experiments, return their traffic to"
    " the control strategy, and exit with status 3.",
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
    """Report on retries, and check the rollback triggers.

    Reads the LOG files if any are given, and otherwise the ledger.
    """
    from recoup.api.experiments import Experiments
    from recoup.ledger.as_log import has_facts
    from recoup.policy_gate.policy_file import load_policy
    from recoup.reporting.experiment_text import experiment_lines
    from recoup.reporting.report_text import report_lines, trigger_lines

    if read_options.events and not logs:
        raise click.UsageError("--events needs a LOG argument; the ledger has its own events")
    if html and html.suffix.lower() not in (".html", ".htm"):
        raise click.UsageError("the file name given to --html must end in .html")
    check |= return_to_control
    policy = load_policy(policy_file) if policy_file else None
    experiments = Experiments(policy=policy)
    if not logs and has_facts(Settings.load().database_url):
        progress("Reading the ledger")
    log = open_log(logs, read_options, policy) if logs else None
    result = experiments.report(log, since=since, until=until)
    if as_json:
        print_json(result)
    else:
        click.echo("\n".join(trigger_lines(result) if check else report_lines(result)))
    for change in experiments.return_to_control(result, actor=actor) if return_to_control else []:
        progress("\n".join(experiment_lines(change)))
    _write_page(result, html)
    if check and result.fired:
        raise click.exceptions.Exit(EXIT_TRIGGER_FIRED)


def _write_page(result: "Report", path: Path | None) -> None:
    path = path or Settings.load().make_home() / "reports" / "report.html"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(result.html(), "utf-8")
    progress(f"Wrote the full report to {path}")


COMMANDS = [report]
