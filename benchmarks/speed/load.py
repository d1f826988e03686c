"""A small HTTP load generator, light enough to leave the service its headers core."""

import asyncio
import time
from collections import Counter
from typing import NamedTuple

import numpy as np


class Result(NamedTuple):
    rate: float
    p50_ms: float
    p99_ms: float
    statuses: dict


def load(ports, path, bodies, connections, seconds, key=""):
    """POST bodies to loopback `ports` until time is up. `rate` counts the 200s.

    Each body is bytes, or a pair of extra headers and bytes.
    """
    latencies, statuses = [], Counter()

    async def caller(port, deadline):
        reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=1 << 24)
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {key}\r\n"
        head = f"{head}Content-Type: application/json\r\n%bContent-Length: %d\r\n\r\n".encode()
        while time.perf_counter() < deadline and (body := next(bodies, None)):
            headers, body = body if isinstance(body, tuple) else ({}, body)
            lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode()
            began = time.perf_counter()
            writer.write(head % (lines, len(body)) + body)
            reply = (await reader.readuntil(b"\r\n\r\n")).lower()
            await reader.readexactly(int(reply.partition(b"content-length:")[2].split()[0]))
            latencies.append(time.perf_counter() - began)
            statuses[int(reply[9:12])] += 1
        writer.close()

    async def run_callers():
        deadline = time.perf_counter() + seconds
        await asyncio.gather(*(caller(ports[k % len(ports)], deadline) for k in range(connections)))

    began = time.perf_counter()
    asyncio.run(run_callers())
    rate = statuses[200] / (time.perf_counter() - began)
    return Result(rate, *(1000 * np.percentile(latencies, [50, 99])).tolist(), dict(statuses))
