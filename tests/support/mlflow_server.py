import os
import sys
import time
from contextlib import contextmanager
from subprocess import DEVNULL
from urllib.request import urlopen

import psutil

from recoup.serving.launch import free_port


@contextmanager
def mlflow_server(folder):
    """A real server over the store `mlflow.db` in `folder`. Yields its port."""
    words = ["mlflow", "server", "--workers", 1, "--backend-store-uri", "sqlite:///mlflow.db"]
    variables = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    server = start(
        *words,
        port=(port := free_port()),
        cwd=folder,
        env=variables,
        stdout=DEVNULL,
        stderr=DEVNULL,
    )
    try:
        yield port
    finally:
        stop(server)


def start(*words, port, **options):
    process = psutil.Popen([sys.executable, "-m", *map(str, words), "--port", str(port)], **options)
    deadline = time.monotonic() + 180
    while process.poll() is None and time.monotonic() < deadline:
        try:
            urlopen(f"http://127.0.0.1:{port}/health").close()
            return process
        except OSError:
            time.sleep(0.2)
    stop(process)
    raise AssertionError("MLflow did not start")


def stop(process):
    if process.poll() is None:
        family = [process, *process.children(recursive=True)]
        for member in family:
            member.kill()
        process.wait()
        psutil.wait_procs(family[1:], 2)
