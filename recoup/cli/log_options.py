"""The options of every command that reads a log."""

from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from recoup.cli.common import EXISTING_FILE, progress

if TYPE_CHECKING:
    from recoup.domain.log import Log
    from recoup.pipelines.ingest import ReadOptions
    from recoup.policy_gate.policy import Policy

LOG_PATH = click.Path(exists=True, path_type=Path)

_OPTIONS = {
    "events": click.option(
        "--events", type=EXISTING_FILE, help="A file of events: card updates, disputes, returns."
    ),
    "mapping": click.option(
        "--mapping", type=EXISTING_FILE, help="A TOML file that says which column holds what."
    ),
    "timezone": click.option(
        "--timezone", metavar="ZONE", help="The zone of times that name none, as in Europe/Berlin."
    ),
    "day_first": click.option(
        "--day-first/--month-first", default=None, help="Whether 3/4/26 is in April or in March."
    ),
    "decimal_comma": click.option(
        "--decimal-comma/--decimal-point",
        default=None,
        help="Whether 1,234 is under two or over a thousand.",
    ),
    "encoding": click.option(
        "--encoding", metavar="NAME", help="The text's encoding if not UTF-8, as in cp1252."
    ),
}


def log_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the options, and hands them to the command as `read_options`."""

    @wraps(command)
    def with_options(*args: Any, **given: Any) -> Any:
        from recoup.pipelines.ingest import ReadOptions

        options = ReadOptions(**{name: given.pop(name) for name in _OPTIONS})
        return command(*args, read_options=options, **given)

    decorated: Callable[..., Any] = with_options
    for option in reversed(_OPTIONS.values()):
        decorated = option(decorated)
    return decorated


def open_log(
    paths: Path | Sequence[Path], options: "ReadOptions", policy: "Policy | None" = None
) -> "Log":
    """Read the log, and tell the user what was read and what was left out.

    Call it before importing pandas or Numba where that can be done: it parses while they load.
    """
    from recoup.pipelines.ingest import read_log

    log = read_log(paths, options, policy)
    for note in log.notes:
        progress(note)
    return log
