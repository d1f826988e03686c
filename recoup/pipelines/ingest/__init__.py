"""Reads attempt logs and providers' exports."""

from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from recoup.pipelines.ingest.options import ReadOptions, Source

if TYPE_CHECKING:
    from recoup.domain.log import Log
    from recoup.policy_gate.policy import Policy

__all__ = ["ReadOptions", "Source", "read_log"]


def read_log(
    source: Source, options: ReadOptions | None = None, policy: "Policy | None" = None
) -> "Log":
    """Files, folders or a DataFrame as one log. Raises InvalidInputError, naming rows and remedy.

    The `policy` says which of two codes for one attempt is the stricter.
    """
    # Imported in this order, Arrow is parsing on its own threads while pandas and Numba load.
    from recoup.pipelines.ingest.sheet import Loading
    from recoup.pipelines.ingest.sources import laid_out

    options, notes = options or ReadOptions(), list[str]()
    found = laid_out(source, options, notes)
    with ThreadPoolExecutor(1) as pool:
        sheets = [Loading(sheet, layout, pool) for sheet, layout in found]
        from recoup.pipelines.ingest.whole import read_whole
        from recoup.policy_gate.policy_file import load_policy

        return read_whole(sheets, options, load_policy(policy), notes, pool)
