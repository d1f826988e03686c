"""A benchmark run's working folder, its simulated logs, and ways to time a command."""

import os
import subprocess
import sys
import time
from functools import cached_property
from typing import NamedTuple

# The simulator makes about this many attempts for each customer.
_ATTEMPTS_PER_CUSTOMER = 12.05


class Timed(NamedTuple):
    seconds: float
    gigabytes: float


def show(work, measured, peer="", ratio=""):
    print(f"| {work} | {measured} | {peer} | {ratio} |", flush=True)


def seconds_of(call, *arguments):
    began = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - began


class BenchmarkRun:
    """`scale` shrinks every large input and long wait, for a quick check of the benchmark."""

    def __init__(self, folder, scale):
        self.folder, self.scale = folder, scale
        self.seconds = max(2, 10 * scale)
        self.variables = {
            "RECOUP_HOME": str(folder / "home"),
            "RECOUP_DATABASE_URL": "",
            "MLFLOW_TRACKING_URI": "",
            "RECOUP_POLICY": "",
        }

    def python(self, *arguments, **variables):
        command = [sys.executable, *map(str, arguments)]
        with (self.folder / "errors.txt").open("w+") as errors:
            began = time.perf_counter()
            process = subprocess.Popen(
                command,
                env=os.environ | self.variables | variables,
                stdout=subprocess.DEVNULL,
                stderr=errors,
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds, process.returncode = time.perf_counter() - began, status
            if status:
                errors.seek(0)
                raise RuntimeError(f"{command} failed: {errors.read()[-2000:]}")
        return Timed(seconds, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024))

    def recoup(self, *arguments, **variables):
        return self.python("-m", "recoup", *arguments, **variables)

    def log(self, attempts, suffix="csv"):
        count = max(int(attempts * self.scale), min(attempts, 20_000))
        path = self.folder / f"log-{count}-{suffix}.{suffix}"
        if not path.exists():
            self.recoup(
                "simulate", path, "--customers", round(count / _ATTEMPTS_PER_CUSTOMER), "--seed", 77
            )
        return path

    @cached_property
    def champion(self):
        """The variables of a home whose champion was trained on a million attempts."""
        if not (self.folder / "home" / "promoted").exists():
            self.recoup("train", self.log(1_000_000))
            self.recoup("promote", "latest", "--force")
            (self.folder / "home" / "promoted").touch()
        return self.variables

    def new_ledger(self, name):
        for old in self.folder.glob(f"{name}.db*"):
            old.unlink()
        return self.champion | {"RECOUP_DATABASE_URL": f"sqlite:///{self.folder}/{name}.db"}
