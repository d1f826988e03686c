"""`recoup simulate`."""

from pathlib import Path

import click

from recoup.cli.common import json_option, print_json, progress
from recoup.simulation.worlds import WORLDS


def _days(context: click.Context, option: click.Parameter, text: str | None) -> tuple[float, ...]:
    try:
        return tuple(float(day) for day in text.split(",")) if text else ()
    except ValueError:
        raise click.BadParameter("write days as in 1,3,5,7") from None


@click.command(context_settings={"show_default": True})
@click.argument("out", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--customers", default=5000, help="Each makes about one attempt a month.")
@click.option("--months", default=12)
@click.option("--seed", default=0)
@click.option("--world", type=click.Choice(list(WORLDS), case_sensitive=False), default="default")
@click.option("--retries", default=8, help="The merchant's retries, spread over the window.")
@click.option("--window-days", default=14.0)
@click.option("--days", callback=_days, help="The merchant's own retry days, as in 1,3,5,7.")
@click.option("--explored", default=0.5, help="The share of payments retried at random times.")
@click.option("--careless", default=0.02, help="The share retried against the networks' rules.")
@click.option("--overwrite", is_flag=True, help="Replace OUT if it exists.")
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
    """Write a simulated attempt log: OUT.csv, OUT.parquet or OUT.jsonl."""
    from recoup.simulation import simulate as simulator
    from recoup.simulation.merchant import Merchant
    from recoup.simulation.write import check_destination, events_path, write_log

    check_destination(out, overwrite)
    merchant = Merchant(retries, window_days, days, explored, careless)
    progress(f"Simulating {customers:,} customers for {months} months")
    made = simulator.simulate(customers, months=months, seed=seed, world=world, merchant=merchant)
    progress(f"Writing {made.attempts:,} attempts")
    write_log(made, out)
    if as_json:
        print_json({"log": str(out), "events": str(events_path(out)), "attempts": made.attempts})
    else:
        click.echo(f"Wrote {made.attempts:,} simulated attempts to {out}")
        click.echo(f"Their card updates and disputes are for `--events {events_path(out)}`")


COMMANDS = [simulate]
