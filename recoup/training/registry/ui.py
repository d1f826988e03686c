"""MLflow's own pages."""

import os
import sys
from typing import NoReturn

from recoup.training.registry.store import Store


def become_ui(store: Store, address: str, port: int) -> NoReturn:
    """Replace this process with MLflow's server."""
    # This makes the store, or mends its paths after a move.
    store.experiment_id()
    store.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    os.chdir(store.home)
    # One worker and no job runners take a sixth of the memory. A password stays out of `ps`.
    variables = {
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_BACKEND_STORE_URI": store.uri,
    }
    options = ["--host", address, "--port", str(port), "--workers", "1"]
    command = [sys.executable, "-P", "-m", "mlflow", "server", *options]
    os.execve(sys.executable, command, os.environ | variables)
