"""`recoup policy diff`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from recoup.cli.common import json_option, print_json
from recoup.cli.log_options import LOG_PATH, log_options, open_log

if TYPE_CHECKING:
    from recoup.pipelines.ingest import ReadOptions

_BUILT_IN = "built-in"


@click.command()
@click.argument("old")
@click.argument("new")
@click.option(
    "--log",
    "logs",
    multiple=True,
    type=LOG_PATH,
    help="A log file or folder to replay under both policies. May be given more than once.",
)
@log_options
@json_option
def diff(
    old: str, new: str, logs: tuple[Path, ...], read_options: "ReadOptions", as_json: bool
) -> None:
    """List what a change of policy would newly allow or block.

    OLD and NEW are policy files, or `built-in`. Without --log, only the settings are compared.
    """
    from recoup.pipelines.audit import diff_policies
    from recoup.pipelines.audit.text import diff_lines
    from recoup.policy_gate.policy_file import load_policy

    before, after = (load_policy(None if name == _BUILT_IN else name) for name in (old, new))
    result = diff_policies(before, after, open_log(logs, read_options, after) if logs else None)
    if as_json:
        print_json(result)
    else:
        click.echo("\n".join(diff_lines(result)))
