"""The BentoML service."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import bentoml
from starlette.types import ASGIApp, Receive, Scope, Send

# The supervisor imports this too, and needs none of what decides.
if TYPE_CHECKING:
    from recoup.serving.runtime import Runtime, ServiceConfig

_HEALTH = ("/livez", "/readyz", "/healthz")


def build_service(configure: Callable[[], "ServiceConfig"], workers: int) -> Any:
    """`configure` is called in each worker, not in the supervisor."""
    running: list[Runtime] = []

    # BentoML's own metrics label by raw path and its access log prints ids, so both are off. Its
    # time-out is short because each call's timer is kept until it fires.
    @bentoml.service(
        name="recoup",
        workers=workers,
        http={"host": "127.0.0.1"},
        metrics={"enabled": False},
        logging={"access": {"enabled": False}},
        traffic={"timeout": 30},
        tracing={"excluded_urls": "."},
    )
    class Recoup:
        def __init__(self) -> None:
            from recoup.serving.runtime import Runtime

            running.append(Runtime(configure()))
            running[0].start()

        def __is_ready__(self) -> bool:
            return running[0].is_ready()

        @bentoml.on_shutdown  # type: ignore[untyped-decorator]
        def stop(self) -> None:
            running[0].stop()

    class Front:
        """BentoML answers for health, and Recoup for every other path."""

        def __init__(self, app: ASGIApp) -> None:
            self._bentoml = app

        async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
            ours = scope["type"] == "http" and scope["path"] not in _HEALTH
            await (running[0].app if ours else self._bentoml)(scope, receive, send)

    service: Any = Recoup
    service.add_asgi_middleware(Front)
    return service
