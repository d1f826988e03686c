"""Reads logs, builds features and trains on a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from recoup.domain.errors import InvalidInputError

if TYPE_CHECKING:
    from recoup.pipelines.cluster.driver import Cluster


@contextmanager
def connected(address: str) -> Iterator["Cluster"]:
    """Connect to the Dask scheduler at `address` for the length of the block."""
    if find_spec("distributed") is None:
        raise InvalidInputError("--dask needs Recoup installed with its `dask` extra")
    from distributed import Client

    from recoup.pipelines.cluster.driver import Cluster

    try:
        client = Client(address, timeout=10)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise InvalidInputError(f"no Dask scheduler answers at {address}: {error}") from None
    with client:
        yield Cluster(client)
