"""`recoup train`, `models` and `ui`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from recoup.cli.common import dask_option, json_option, policy_option, print_json, progress
from recoup.cli.log_options import LOG_PATH, log_options
from recoup.settings import Settings

if TYPE_CHECKING:
    from recoup.pipelines.ingest import ReadOptions
    from recoup.training.registry import Registry

actor_option = click.option("--actor", help="Who is doing this. By default, the login name.")
reason_option = click.option("--reason", help="Why, for the record.")


@click.command(context_settings={"show_default": True})
@click.argument("logs", metavar="[LOG]...", nargs=-1, type=LOG_PATH)
@click.option("--reserve", default=0.1, help="The latest share of failures, kept for comparing.")
@click.option("--until", type=click.DateTime(["%Y-%m-%d"]), help="Reserve from this UTC date on.")
@click.option("--tune", is_flag=True, help="Search for better parameters, as nested runs.")
@click.option("--tune-seconds", type=float, help="The time for that search.  [default: 60]")
@click.option("--seed", default=0)
@dask_option
@log_options
@policy_option
@json_option
def train(
    logs: tuple[Path, ...],
    reserve: float,
    until: datetime | None,
    tune: bool,
    tune_seconds: float | None,
    seed: int,
    dask: str | None,
    read_options: "ReadOptions",
    policy_file: Path | None,
    as_json: bool,
) -> None:
    """Fit a timing model to a log, or to the ledger, and register it."""
    from recoup.api.models import Models

    if read_options.events and not logs:
        raise click.UsageError("--events goes with a LOG; the ledger has its own events")
    trained = Models(policy=policy_file, progress=progress).train(
        logs or None,
        reserve=reserve,
        until=until and until.replace(tzinfo=UTC),
        tune_seconds=60 if tune and tune_seconds is None else tune_seconds,
        seed=seed,
        read_options=read_options,
        dask=dask,
    )
    if as_json:
        return print_json(trained)
    click.echo(
        f"Registered version {trained.version}, trained until {trained.trained_until:%Y-%m-%d}. "
        f"Of {trained.failed_payments:,} failed payments, the latest "
        f"{trained.reserved_payments:,} are reserved for comparisons."
    )
    for note in trained.notes:
        click.echo(f"- {note}")
    return click.echo(
        f"Next: `recoup compare fixed {trained.version}`, `recoup promote {trained.version}`"
    )


@click.command()
@json_option
def models(as_json: bool) -> None:
    """List the model versions, and who promoted which."""
    from recoup.evaluation.experiments.store import active
    from recoup.training.registry import changes

    registry = _registry()
    state, versions = registry.state(), registry.versions()
    if as_json:
        listed = {"champion": state.champion, "versions": versions, "changes": changes(state)}
        return print_json(listed)
    if not versions:
        return click.echo("No model is registered yet; run `recoup train`.")
    click.echo(f"{'version':8} {'registered (UTC)':17} {'trained until':14} {'data':17} policy")
    for one in versions:
        until = f"{one.trained_until:%Y-%m-%d}" if one.trained_until else "?"
        aliases = "".join(f"  @{alias}" for alias in one.aliases)
        click.echo(
            f"{one.version:8} {one.created_at:%Y-%m-%d %H:%M}  {until:14} "
            f"{one.data_digest or '?':17} {one.policy_version}{aliases}"
        )
    click.echo("" if state.champion else "\nThere is no champion: the rules time retries.")
    for trial in active(state):
        arms = ", ".join(f"{arm.timing} has {arm.share:.0%}" for arm in trial.arms)
        click.echo(f"In {trial.name}, {arms}; see `recoup experiment list`.")
    for change in changes(state):
        verdict = f" ({change.verdict or 'forced'})" if change.action == "promote" else ""
        click.echo(
            f"{change.at:%Y-%m-%d %H:%M}  {change.actor}: {change.action} from "
            f"{change.previous or 'rules'} to {change.champion or 'rules'}{verdict}"
            + (f": {change.reason}" if change.reason else "")
        )
    return None


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), default=5000, show_default=True)
def ui(port: int) -> None:
    """Browse runs, plots and versions in MLflow, on this machine only."""
    from recoup.serving.launch import free_address
    from recoup.training.registry.store import become_ui

    store = _registry().store
    if store.uri.startswith("http"):
        click.echo(f"Your MLflow server has the pages: {store.shown}")
        return
    address = free_address("127.0.0.1", port)
    progress(f"Starting MLflow at http://{address}:{port}")
    become_ui(store, address, port)


def _registry() -> "Registry":
    from recoup.training.registry import Registry

    settings = Settings.load()
    return Registry(settings.tracking_uri, settings.home)


COMMANDS = [train, models, ui]
