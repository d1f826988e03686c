"""The `recoup` command."""

import os
import pkgutil
from importlib import import_module
from typing import Any

import click

from recoup.domain.errors import RecoupError
from recoup.settings import tune_garbage_collector


class _CommandGroup(click.Group):
    """Prints the errors that a user can fix as one line, with no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except RecoupError as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:
            raise
        except OSError as error:
            # RecoupError masks any card number in the message.
            raise click.ClickException(str(RecoupError(str(error)))) from None


@click.group(cls=_CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="recoup")
def main() -> None:
    """Retry failed recurring payments: rules decide whether, a model decides when."""
    tune_garbage_collector()
    # No matrix here is large, and OpenBLAS's idle threads would spin on the other cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


for _module in pkgutil.iter_modules(__path__):
    for _command in getattr(import_module(f"recoup.cli.{_module.name}"), "COMMANDS", ()):
        main.add_command(_command)
