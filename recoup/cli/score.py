"""`recoup score`."""

import sys
from itertools import islice
from pathlib import Path

import click

from recoup.cli.common import policy_option
from recoup.settings import Settings

_BATCH_SIZE = 500


@click.command()
@click.argument(
    "file", type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
)
@click.option("--encoding", help="The text encoding of FILE, if it is not UTF-8.")
@policy_option
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
def score(file: Path, encoding: str | None, policy_file: Path | None) -> None:
    """Print a dry-run decision for each request in a file.

    FILE has one JSON request per line, and `-` reads standard input. The output has one JSON
    decision or error per line, in the same order. Nothing is stored.
    """
    import msgspec

    from recoup.domain.decisions import Decision
    from recoup.pipelines.ingest.requests import read_requests
    from recoup.policy_gate.policy_file import load_policy
    from recoup.serving.setup import service_with_models

    service = service_with_models(Settings.load(), load_policy(policy_file))
    requests, encoder, errors = read_requests(file, encoding), msgspec.json.Encoder(), []
    while items := list(islice(requests, _BATCH_SIZE)):
        answers = service.decide_many(items)
        errors += [str(one) for one in answers if not isinstance(one, Decision)]
        lines = [one if isinstance(one, Decision) else {"error": str(one)} for one in answers]
        sys.stdout.buffer.write(encoder.encode_lines(lines))
    sys.stdout.buffer.flush()
    if errors:
        raise click.ClickException(
            f"{len(errors):,} of the requests got no decision; the first: {errors[0]}"
        )


COMMANDS = [score]
