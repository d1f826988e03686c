"""The ASGI application: the key, body limits, routing and metrics around the endpoints."""

import hmac
import re
import time
from collections.abc import Mapping, Sequence

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from recoup.serving.http.metrics import Metrics
from recoup.serving.http.openapi import openapi
from recoup.serving.http.protocol import Endpoint, HttpCall, HttpError, error_response

_JSON = "application/json"
_EXTRA_HEADERS = {
    401: [(b"www-authenticate", b"Bearer")],
    429: [(b"retry-after", b"1")],
    503: [(b"retry-after", b"1")],
}
_encode = msgspec.json.Encoder().encode


class App:
    def __init__(
        self, endpoints: Sequence[Endpoint], keys: Sequence[str], metrics: Metrics
    ) -> None:
        self._keys, self._metrics = [key.encode() for key in keys], metrics
        self._routes = [
            (re.compile(one.path.replace("{id}", r"([^\x00]+)")), one) for one in endpoints
        ]
        self._openapi = _encode(openapi(endpoints))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] == "/metrics":
            return await _send(send, 200, self._metrics.text(), CONTENT_TYPE_LATEST)
        if scope["path"] in ("/openapi.json", "/docs.json"):
            return await _send(send, 200, self._openapi, _JSON)
        began, route, status = time.perf_counter(), "other", 200
        try:
            headers = dict(scope["headers"])
            endpoint, named = self._find(scope["method"], scope["path"], headers)
            route = f"{endpoint.method} {endpoint.path}"
            if endpoint.keyed:
                self._check_key(headers)
            body = await _read(receive, headers, endpoint.max_bytes)
            answer = await endpoint.handler(
                HttpCall(named, scope["query_string"].decode("latin-1"), Headers(scope=scope), body)
            )
        except Exception as error:
            answer = fault = error_response(error)
            status = fault.status
        await _send(send, status, _encode(answer), _JSON)
        return self._metrics.answered(route, status, time.perf_counter() - began)

    def _find(self, method: str, path: str, headers: Mapping[bytes, bytes]) -> tuple[Endpoint, str]:
        status = 404
        for pattern, endpoint in self._routes:
            if found := pattern.fullmatch(path):
                if endpoint.method == method:
                    return endpoint, found[1] if pattern.groups else ""
                status = 405
        if path.startswith("/v1"):
            self._check_key(headers)
        raise HttpError(status, "there is no such call; /openapi.json lists them")

    def _check_key(self, headers: Mapping[bytes, bytes]) -> None:
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer" or not any(
            hmac.compare_digest(given.strip(), key) for key in self._keys
        ):
            raise HttpError(401, "send the API key as `Authorization: Bearer KEY`")


async def _read(receive: Receive, headers: Mapping[bytes, bytes], limit: int) -> bytes:
    parts, size, more = [], 0, int(headers.get(b"content-length", 0)) <= limit
    while more and size <= limit:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise HttpError(400, "the caller left before the body ended")
        parts.append(message.get("body", b""))
        size, more = size + len(parts[-1]), message.get("more_body", False)
    if not parts or size > limit:
        raise HttpError(413, f"the body may have at most {limit:,} bytes")
    return b"".join(parts)


async def _send(send: Send, status: int, body: bytes, kind: str) -> None:
    headers = [(b"content-type", kind.encode()), (b"content-length", b"%d" % len(body))]
    headers += _EXTRA_HEADERS.get(status, ())
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
