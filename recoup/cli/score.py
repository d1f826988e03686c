"""`recoup score`."""

import sys
from itertools import islice
from pathlib import Path

import click

from recoup.cli.common import policy_option
from recoup.settings import Settings

_SCORED_AT_ONCE = 500


@click.command()
@click.argument(
    "file", type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
)
@click.option("--encoding", help="The file's encoding, if it is not UTF-8.")
@policy_option
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
def score(file: Path, encoding: str | None, policy_file: Path | None) -> None:
    """Give a dry-run decision for each request, one JSON object a line, in and out."""
    import msgspec

    from recoup.domain.decisions import Decision
    from recoup.pipelines.ingest.requests import read_requests
    from recoup.policy_gate.policy_file import load_policy
    from recoup.serving.decision_service import calm_the_collector
    from recoup.serving.setup import service_with_models

    service = service_with_models(Settings.load(), load_policy(policy_file))
    calm_the_collector()
    requests, encoder, faults = read_requests(file, encoding), msgspec.json.Encoder(), []
    while items := list(islice(requests, _SCORED_AT_ONCE)):
        answers = service.decide_many(items)
        faults += [str(one) for one in answers if not isinstance(one, Decision)]
        lines = [one if isinstance(one, Decision) else {"error": str(one)} for one in answers]
        sys.stdout.buffer.write(encoder.encode_lines(lines))
    sys.stdout.buffer.flush()
    if faults:
        raise click.ClickException(
            f"{len(faults):,} of the requests got no decision; the first: {faults[0]}"
        )


COMMANDS = [score]
