"""A ledger that lets a test act just before and just after each commit."""

import sys
from contextlib import contextmanager

from recoup.ledger.database import Ledger
from recoup.serving.decision_service import DecisionService


class Crash(BaseException):
    """The process dies here. No `except Exception` may see it."""


class InstrumentedLedger(Ledger):
    """Calls `watch` with the step's name and "begin", "before commit" or "after commit"."""

    def __init__(self, url, watch):
        super().__init__(url)
        self._watch = watch

    @contextmanager
    def writing(self):
        step = _step()
        self._watch(step, "begin")
        with super().writing() as connection:
            yield connection
            self._watch(step, "before commit")
        self._watch(step, "after commit")


def instrumented_service(shop, watch):
    service = DecisionService(
        InstrumentedLedger(shop.url, watch), shop.service.policy, None, shop.service.clock
    )
    shop.callback(service.ledger.close)
    return service


def _step():
    """Name the worker or webhook function that is writing, and the function that it called."""
    frame, callee = sys._getframe(3), ""
    while frame and not frame.f_globals["__name__"].startswith(
        ("recoup.serving.worker", "recoup.serving.webhooks")
    ):
        frame, callee = frame.f_back, frame.f_code.co_name
    return f"{frame.f_code.co_name} {callee}".strip() if frame else "other"
