"""Starts the service: in this process for good, or beside it for a while."""

import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from recoup.domain.errors import InvalidInputError, RecoupError

_START_SECONDS = 180


def serve(target: str, address: str, port: int, folder: Path) -> NoReturn:
    """Become `bentoml serve`. `folder` is its scratch space."""
    # A worker scores small batches, for which extra threads only get in each other's way.
    variables = {"OMP_NUM_THREADS": "1", **os.environ, "BENTOML_HOME": str(folder)}
    # Workers import from their working folder first, so it must not be the user's.
    where = ["--host", address, "--port", str(port), "--working-dir", str(folder)]
    command = [sys.executable, "-P", "-m", "bentoml", "serve", target, *where]
    os.execve(sys.executable, [*command, "--timeout-graceful-shutdown", "15"], variables)


def free_address(host: str, port: int) -> str:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        with socket.create_server(address, family=family):
            return str(address[0])
    except OSError as error:
        raise InvalidInputError(f"cannot listen on {host}:{port}: {error.strerror}") from None


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@dataclass(frozen=True)
class Running:
    """A service on this machine's loopback address."""

    port: int
    api_key: str
    process: "subprocess.Popen[bytes]"
    output: Path

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def call(self, method: str, path: str, body: object = None) -> tuple[int, Any]:
        """The status, and the answer if it is JSON."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        headers = {"Authorization": f"Bearer {self.api_key}", "Content-Type": "application/json"}
        try:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            reply = connection.getresponse()
            is_json = reply.getheader("content-type") == "application/json"
            return reply.status, json.load(reply) if is_json else reply.read().decode()
        finally:
            connection.close()


def running(environment: Mapping[str, str], *options: str) -> AbstractContextManager[Running]:
    """`recoup serve` with these variables on top of ours, on a free port, once it is ready."""
    port = free_port()
    command = [sys.executable, "-P", "-m", "recoup", "serve", "--port", str(port), *options]
    return started(command, port, environment)


@contextmanager
def started(command: list[str], port: int, environment: Mapping[str, str]) -> Iterator[Running]:
    key = environment.get("RECOUP_API_KEY") or os.urandom(16).hex()
    variables = {**os.environ, **environment, "RECOUP_API_KEY": key}
    with tempfile.NamedTemporaryFile(suffix=".log") as output:
        process = subprocess.Popen(command, env=variables, stdout=output, stderr=output)
        try:
            yield _once_ready(Running(port, key, process, Path(output.name)))
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(20)
            process.kill()


def _once_ready(service: Running) -> Running:
    deadline = time.monotonic() + _START_SECONDS
    while service.process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError):
            if service.call("GET", "/readyz")[0] == 200:
                return service
        time.sleep(0.1)
    raise RecoupError(f"the service did not start: {service.output.read_text()[-2000:]}")
