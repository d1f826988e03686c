"""Defines the BentoML service, which runs the worker processes and answers health checks."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import bentoml
from starlette.types import Receive, Scope, Send

# BentoML's supervisor process imports this module too, and has no use for the decision code.
if TYPE_CHECKING:
    from recoup.serving.runtime import ServiceConfig


def build_service(configure: Callable[[], "ServiceConfig"], workers: int) -> Any:
    """`configure` is called in each worker process, and not in the supervisor."""

    # BentoML's own metrics are labelled by raw path and its access log prints ids, so both are
    # off. The time-out is short because BentoML keeps each call's timer in memory until it fires.
    @bentoml.service(
        name="recoup",
        workers=workers,
        http={"host": "127.0.0.1"},
        metrics={"enabled": False},
        logging={"access": {"enabled": False}},
        traffic={"timeout": 30},
        tracing={"excluded_urls": "."},
    )
    @bentoml.asgi_app(_worker_app)
    class RecoupService:
        def __init__(self) -> None:
            from recoup.serving.runtime import Runtime

            self.runtime = Runtime(configure())
            self.runtime.start()

        def __is_ready__(self) -> bool:
            return self.runtime.is_ready()

        @bentoml.on_shutdown  # type: ignore[untyped-decorator]
        def stop(self) -> None:
            self.runtime.stop()

    return RecoupService


async def _worker_app(scope: Scope, receive: Receive, send: Send) -> None:
    """An app is mounted at import, but each worker builds its Starlette app when it starts."""
    await bentoml.get_current_service().runtime.app(scope, receive, send)
