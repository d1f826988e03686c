"""The `recoup simulate` command."""

from pathlib import Path

import click

from recoup.cli.common import json_option, print_json, progress
from recoup.simulation.worlds import WORLD_NAMES


def _parse_days(
    context: click.Context, option: click.Parameter, text: str | None
) -> tuple[float, ...]:
    try:
        return tuple(float(day) for day in text.split(",")) if text else ()
    except ValueError:
        raise click.BadParameter("expected comma-separated numbers, such as 1,3,5,7") from None


@click.command(context_settings={"show_default": True})
@click.argument("out", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--customers", default=5000, help="The number of customers, each billed monthly.")
@click.option("--months", default=12, help="The number of months of billing, up to 24.")
@click.option(
    "--seed", default=0, help="The random seed. The same seed and options give the same log."
)
@click.option(
    "--world",
    type=click.Choice(WORLD_NAMES, case_sensitive=False),
    default="default",
    help="The scenario, which sets where customers live and when they are paid."
    " With random, the seed also draws the effects that decide which retries succeed.",
)
@click.option(
    "--retries", default=8, help="The number of retries, spread evenly over the retry window."
)
@click.option("--window-days", default=14.0, help="The length of the retry window, in days.")
@click.option(
    "--days",
    callback=_parse_days,
    help="Comma-separated days after a failure to retry on, such as 1,3,5,7. Overrides --retries.",
)
@click.option(
    "--explored", default=0.5, help="The share of failed payments that are retried at random times."
)
@click.option(
    "--careless",
    default=0.02,
    help="The share of failed payments that are retried against the card networks' rules.",
)
@click.option("--overwrite", is_flag=True, help="Replace OUT and its events file if they exist.")
@json_option
def simulate(
    out: Path,
    customers: int,
    months: int,
    seed: int,
    world: str,
    retries: int,
    window_days: float,
    days: tuple[float, ...],
    explored: float,
    careless: float,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Write a simulated log of attempts.

    OUT is the file to write, and ends in .csv, .parquet or .jsonl.
    """
    from recoup.simulation import simulate as simulator
    from recoup.simulation.merchant import Merchant
    from recoup.simulation.random_world import RandomWorld
    from recoup.simulation.write import check_destination, events_path, write_log

    check_destination(out, overwrite)
    merchant = Merchant(retries, window_days, days, explored, careless)
    progress(f"Simulating {customers:,} customers for {months} months")
    simulation = simulator.simulate(
        customers, months=months, seed=seed, world=world, merchant=merchant
    )
    progress(f"Writing {simulation.attempts:,} attempts")
    write_log(simulation, out)
    drawn = simulation.truth.world
    effects = drawn.describe() if isinstance(drawn, RandomWorld) else []
    if as_json:
        written = {
            "log": str(out),
            "events": str(events_path(out)),
            "attempts": simulation.attempts,
        }
        print_json(written | ({"effects": effects} if effects else {}))
    else:
        click.echo(f"Wrote {simulation.attempts:,} simulated attempts to {out}")
        click.echo(f"Wrote their events to {events_path(out)}; read them with --events")
        if effects:
            click.echo("\n  ".join([f"The merchant that seed {seed} drew:", *effects]))


COMMANDS = [simulate]
