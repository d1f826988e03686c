"""Starts the peer services and gives their requests."""

import json
import os
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks.speed.peer_services import COLUMNS, FEATURES, slots
from recoup.serving.launch import free_port


def save_model(folder):
    """300 trees of depth 6."""
    import mlflow
    import xgboost

    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((50_000, FEATURES), np.float32), columns=COLUMNS)
    succeeded = np.sin(6 * table.iloc[:, :8]).sum(axis=1) + rng.normal(size=len(table)) > 0
    settings = {"objective": "binary:logistic", "max_depth": 6, "eta": 0.05}
    booster = xgboost.train(settings, xgboost.DMatrix(table, succeeded), 300)
    folder.mkdir()
    booster.save_model(folder / "model.ubj")
    mlflow.xgboost.save_model(booster, str(folder / "mlflow"), pip_requirements=["xgboost"])


@contextmanager
def peer(name, folder):
    """Yields the port, the path and an endless supply of bodies."""
    port, rows = free_port(), np.random.default_rng(1).random((50, FEATURES)).round(4).tolist()
    if name == "mlflow":
        arguments = ["mlflow", "models", "serve", "-m", folder / "mlflow", "--env-manager", "local"]
        health, path = "/ping", "/invocations"
        bodies = [
            {
                "dataframe_split": {
                    "columns": COLUMNS,
                    "data": slots(row).astype(float).round(4).tolist(),
                }
            }
            for row in rows
        ]
    else:
        arguments = [
            "bentoml",
            "serve",
            f"peer_services:{name}",
            "--working-dir",
            Path(__file__).parent,
        ]
        health, path, bodies = "/readyz", "/score", [{"features": row} for row in rows]
    variables = os.environ | {
        "PEER": str(folder),
        "BENTOML_HOME": str(folder / "bentoml"),
        "MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db",
        "OMP_NUM_THREADS": "1",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    with (folder / f"{name}.log").open("w") as log:
        command = [*map(str, arguments), "--host", "127.0.0.1", "--port", str(port)]
        process = psutil.Popen(
            command, env=variables, stdout=log, stderr=subprocess.STDOUT, cwd=folder
        )
    try:
        _wait_for(f"http://127.0.0.1:{port}{health}")
        yield port, path, cycle([json.dumps(body).encode() for body in bodies])
    finally:
        for one in [process, *process.children(recursive=True)]:
            one.kill()


def _wait_for(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(600):
        with suppress(OSError), direct.open(url, timeout=5):
            return
        time.sleep(0.2)
    raise TimeoutError(url)
