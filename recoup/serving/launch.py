"""Starts the HTTP service, either in place of this process or as a temporary child process."""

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
    """Replaces this process with `bentoml serve`, which uses `folder` for scratch files."""
    # A worker scores small batches, where extra threads cost more than they save.
    variables = {"OMP_NUM_THREADS": "1", **os.environ, "BENTOML_HOME": str(folder)}
    # Workers import from their working folder first, so it must not be the user's.
    where = ["--host", address, "--port", str(port), "--working-dir", str(folder)]
    command = [sys.executable, "-P", "-m", "bentoml", "serve", target, *where]
    os.execve(sys.executable, [*command, "--timeout-graceful-shutdown", "15"], variables)


def free_address(host: str, port: int) -> str:
    """Resolves `host` to an IP address, and checks that the port is free on it."""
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
class RunningService:
    """A service on this machine's loopback address."""

    port: int
    api_key: str
    process: "subprocess.Popen[bytes]"
    output: Path

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def call(self, method: str, path: str, body: object = None) -> tuple[int, Any]:
        """Returns the status and the response body, which is decoded if it is JSON."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        headers = {"Authorization": f"Bearer {self.api_key}", "Content-Type": "application/json"}
        try:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            reply = connection.getresponse()
            is_json = reply.getheader("content-type") == "application/json"
            return reply.status, json.load(reply) if is_json else reply.read().decode()
        finally:
            connection.close()


def temporary_service(
    environment: Mapping[str, str], *options: str
) -> AbstractContextManager[RunningService]:
    """Runs `recoup serve` on a free port with extra variables, and waits until it is ready."""
    port = free_port()
    command = [sys.executable, "-P", "-m", "recoup", "serve", "--port", str(port), *options]
    return service_process(command, port, environment)


@contextmanager
def service_process(
    command: list[str], port: int, environment: Mapping[str, str]
) -> Iterator[RunningService]:
    """Runs any command that serves Recoup on `port`, and stops it when the block ends."""
    key = environment.get("RECOUP_API_KEY") or os.urandom(16).hex()
    variables = {**os.environ, **environment, "RECOUP_API_KEY": key}
    with tempfile.NamedTemporaryFile(suffix=".log") as output:
        process = subprocess.Popen(command, env=variables, stdout=output, stderr=output)
        try:
            yield _wait_until_ready(RunningService(port, key, process, Path(output.name)))
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(20)
            process.kill()


def _wait_until_ready(service: RunningService) -> RunningService:
    deadline = time.monotonic() + _START_SECONDS
    while service.process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError):
            if service.call("GET", "/readyz")[0] == 200:
                return service
        time.sleep(0.1)
    raise RecoupError(f"the service did not start: {service.output.read_text()[-2000:]}")
