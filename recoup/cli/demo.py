"""`recoup demo`."""

import shlex
import time
from datetime import UTC, datetime

import click

from recoup.cli.common import json_option, print_json, progress
from recoup.domain.errors import RecoupError
from recoup.settings import Settings


@click.command()
@click.option("--customers", type=click.IntRange(100, 200_000), default=15_000, show_default=True)
@json_option
def demo(customers: int, as_json: bool) -> None:
    """Simulate, train, compare and serve, apart from your own ledger and models."""
    started = time.monotonic()

    def step(message: str) -> None:
        progress(f"[{time.monotonic() - started:3.0f} s] {message}")

    step("Starting. The first run also compiles Recoup's loops.")
    from recoup.pipelines.demo import clear, decision_lines, prepare, sample_requests
    from recoup.reporting.comparison_text import comparison_lines
    from recoup.serving.launch import running
    from recoup.training.registry import Registry

    home = Settings.load().make_home() / "demo"
    # Not `Settings.load`, which would take the user's ledger and MLflow from the environment.
    own = Settings(home, f"sqlite:///{home}/ledger.db", f"sqlite:///{home}/mlflow.db")
    clear(home)
    made = prepare(Registry(own.tracking_uri, home), customers, step)
    step("Starting the service")
    decisions = {}
    with running(own.environment(), "--policy", str(made.policy_file)) as service:
        for story, request in sample_requests(datetime.now(UTC)).items():
            status, decisions[story] = service.call("POST", "/v1/decisions", request)
            if status != 200:
                raise RecoupError(f"the service answered {status}: {decisions[story]}")
    step("Done")
    if as_json:
        found = {"trained": made.trained, "decisions": decisions, "comparison": made.comparison}
        return print_json({"home": str(home), **found})
    click.secho("\nDecisions from POST /v1/decisions", bold=True)
    for story, decision in decisions.items():
        click.echo("\n".join(["", *decision_lines(story, decision)]))
    click.secho("\nTo look around", bold=True)
    click.echo(f"\n  RECOUP_HOME={shlex.quote(str(home))} recoup ui")
    click.echo(f"  recoup audit {shlex.quote(str(made.log_file))}")
    click.secho("\nThe model against the merchant's schedule, on simulated data\n", bold=True)
    return click.echo("\n".join(comparison_lines(made.comparison)))


COMMANDS = [demo]
