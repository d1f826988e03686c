"""The `recoup demo` command."""

import shlex
import time
from datetime import UTC, datetime

import click

from recoup.cli.common import json_option, print_json, progress
from recoup.domain.errors import RecoupError
from recoup.settings import Settings


@click.command()
@click.option(
    "--customers",
    type=click.IntRange(100, 200_000),
    default=15_000,
    show_default=True,
    help="The number of customers to simulate.",
)
@json_option
def demo(customers: int, as_json: bool) -> None:
    """Train, compare and serve a model on simulated data.

    The demo works in its own folder, `demo` in RECOUP_HOME, so your ledger and models are not
    touched.
    """
    started = time.monotonic()

    def step(message: str) -> None:
        progress(f"[{time.monotonic() - started:3.0f} s] {message}")

    step("Starting. The first run takes longer, because it compiles numerical code.")
    from recoup.pipelines.demo import build_demo, decision_lines, reset_demo_home, sample_requests
    from recoup.reporting.comparison_text import comparison_lines
    from recoup.serving.launch import temporary_service
    from recoup.training.registry import Registry

    home = Settings.load().make_home() / "demo"
    # `Settings.load` would take the user's own ledger and MLflow store from the environment.
    settings = Settings(home, f"sqlite:///{home}/ledger.db", f"sqlite:///{home}/mlflow.db")
    reset_demo_home(home)
    run = build_demo(Registry(settings.tracking_uri, home), customers, step)
    step("Starting the service")
    decisions = {}
    with temporary_service(settings.environment(), "--policy", str(run.policy_file)) as service:
        for scenario, request in sample_requests(datetime.now(UTC)).items():
            status, decisions[scenario] = service.call("POST", "/v1/decisions", request)
            if status != 200:
                raise RecoupError(f"the service returned HTTP {status}: {decisions[scenario]}")
    step("Done")
    if as_json:
        results = {"trained": run.trained, "decisions": decisions, "comparison": run.comparison}
        return print_json({"home": str(home), **results})
    click.secho("\nDecisions from POST /v1/decisions", bold=True)
    for scenario, decision in decisions.items():
        click.echo("\n".join(["", *decision_lines(scenario, decision)]))
    click.secho("\nTo explore the results", bold=True)
    click.echo(f"\n  RECOUP_HOME={shlex.quote(str(home))} recoup ui")
    click.echo(f"  recoup audit {shlex.quote(str(run.log_file))}")
    click.secho("\nThe model compared with the fixed schedule, on simulated data\n", bold=True)
    return click.echo("\n".join(comparison_lines(run.comparison)))


COMMANDS = [demo]
