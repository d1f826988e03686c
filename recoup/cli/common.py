"""Options and output that commands share."""

from pathlib import Path

import click

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
# The last paragraph of the help of each command that takes a retry strategy.
STRATEGIES_HELP = """\b
Retry strategies:
  3         a model version, as listed by `recoup models`
  champion  an alias: a name for a version in MLflow. `champion` is the
            promoted version
  fixed     your own schedule: the policy's `fixed_days`, or else the
            baseline that `recoup train` inferred from your log
  rules     Recoup's built-in timing heuristics, which need no training"""

policy_option = click.option(
    "--policy",
    "policy_file",
    type=EXISTING_FILE,
    envvar="RECOUP_POLICY",
    help="A TOML policy file that overrides the built-in policy. Defaults to RECOUP_POLICY.",
)
dask_option = click.option(
    "--dask", metavar="ADDRESS", help="Run on the Dask cluster whose scheduler is at this address."
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the result as one JSON object."
)


def progress(message: str) -> None:
    click.echo(message, err=True)


def print_json(result: object) -> None:
    import msgspec

    click.echo(msgspec.json.encode(result))
