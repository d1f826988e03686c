"""Prometheus metrics. Labels come from fixed sets, never from what a caller sent."""

import os
from collections import Counter as Tally
from collections.abc import Iterable
from functools import cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from recoup.domain.decisions import Decision

_SECONDS = (0.002, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10)


class Metrics:
    def __init__(self) -> None:
        self._registry = own = CollectorRegistry()
        seconds = Histogram(
            "recoup_http_seconds",
            "Time to answer",
            ["route", "status"],
            buckets=_SECONDS,
            registry=own,
        )
        self._seconds: Any = cache(seconds.labels)
        labels = ["action", "reason", "timing_method", "fallback"]
        self._decisions = Counter("recoup_decisions", "Decisions stored", labels, registry=own)
        self.registry_up = Gauge(
            "recoup_registry_up",
            "Whether MLflow answered when last asked",
            registry=own,
            multiprocess_mode="mostrecent",
        )
        self.model_version = Gauge(
            "recoup_model_version",
            "The champion in service, or 0",
            registry=own,
            multiprocess_mode="mostrecent",
        )

    def answered(self, route: str, status: int, seconds: float) -> None:
        self._seconds(route, status).observe(seconds)

    def decided(self, decisions: Iterable[Decision]) -> None:
        kinds = Tally(
            (d.action, d.reason, d.timing_method or "", d.fallback or "") for d in decisions
        )
        for labels, count in kinds.items():
            self._decisions.labels(*labels).inc(count)

    def text(self) -> bytes:
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self._registry)
        # BentoML gives its workers a folder to share, so that any one can answer for all.
        everyone = CollectorRegistry()
        MultiProcessCollector(everyone)  # type: ignore[no-untyped-call]
        return generate_latest(everyone)
