"""The service on a large ledger, under long load, past its capacity, and as two replicas."""

import os
import sqlite3
from contextlib import ExitStack, closing
from itertools import cycle
from statistics import mean

import psutil

from benchmarks.speed.bench import show
from benchmarks.speed.decisions import measure
from benchmarks.speed.load import load
from benchmarks.speed.traffic import batches, new_requests
from recoup.serving.launch import temporary_service
from tests.support.mlflow_server import mlflow_server
from tests.support.postgres import private_postgres

# Each table gets copies of one real row, under ids as scattered as real ones.
_COPIES = {
    "facts": (1, {"payment_id": "in", "token": "pm", "attempt_id": "ch", "customer_id": "cus"}),
    "decisions": (0.1, {"payment_id": "in", "decision_id": "dec_0"}),
    "payments": (0.1, {"payment_id": "in"}),
}


def large_ledger(bench):
    attempts, requests = int(10_000_000 * bench.scale), new_requests(seed=None)
    path = bench.folder / f"ledger-{attempts}.db"
    large = bench.champion | {"RECOUP_DATABASE_URL": f"sqlite:///{path}"}
    if not path.exists():
        with temporary_service(large) as service:
            measure([service], 0.1, requests)
        _fill(path, attempts)

    with temporary_service(bench.new_ledger("empty")) as small, temporary_service(large) as big:
        # The runs alternate, so that changes in the machine's speed affect both equally.
        turns = [
            [measure([one], bench.seconds / 2, requests).rate for one in (small, big)]
            for _ in range(6)
        ]
    empty, full = map(mean, zip(*turns, strict=True))
    work = f"a ledger of {attempts:,} attempts ({path.stat().st_size / 1e9:.1f} GB)"
    show(
        f"{work}, against an empty one", f"{full:,.0f}/s", f"{empty:,.0f}/s", f"{full / empty:.2f}x"
    )


def _fill(path, attempts):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -2000000"
        )
        for table, (share, ids) in _COPIES.items():
            names = [row[1] for row in db.execute(f"PRAGMA table_info({table})") if row[1] != "id"]
            values = [
                f"'{ids[n]}_' || lower(hex(randomblob(12)))" if n in ids else n for n in names
            ]
            db.execute(
                f"WITH RECURSIVE n(k) AS (SELECT 1 UNION ALL SELECT k + 1 FROM n WHERE k < ?) "
                f"INSERT INTO {table} ({', '.join(names)}) SELECT {', '.join(values)} "
                f"FROM n, (SELECT * FROM {table} ORDER BY length(body) DESC LIMIT 1)",
                (int(attempts * share),),
            )
    os.sync()


def long_load(bench):
    requests, megabytes = new_requests(seed=4), []
    with temporary_service(bench.new_ledger("long")) as service:
        workers = psutil.Process(service.process.pid).children()
        for _ in range(10):
            measure([service], 59 * bench.scale, requests)
            megabytes.append(sum(worker.memory_info().rss for worker in workers) / 1e6)
    work = f"the worker's memory after each tenth of a {10 * bench.scale:g}-minute load"
    show(work, ", ".join(f"{size:.0f}" for size in megabytes) + " MB")
    bench.new_ledger("long")


def overload(bench):
    requests = new_requests(seed=5)
    with temporary_service(bench.new_ledger("overload")) as service:
        body = next(batches(requests, 500))
        flood = load([service.port], "/v1/decisions/batch", cycle([body]), 64, 5, service.api_key)
        after = measure([service], 2, requests).rate
    answers = ", ".join(
        f"{count:,} of {status}" for status, count in sorted(flood.statuses.items())
    )
    show(
        "64 connections sending batches of 500",
        f"{answers}; median wait {flood.p50_ms:.0f} ms; then {after:,.0f}/s",
    )


def replicas(bench):
    requests = new_requests(seed=6)
    home = bench.champion["RECOUP_HOME"]
    with private_postgres() as postgres, mlflow_server(home) as port, ExitStack() as stack:
        variables = bench.champion | {
            "RECOUP_DATABASE_URL": postgres.new_database(),
            "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}",
            "RECOUP_API_KEY": "bench",
        }
        services = []
        for work in ("one replica", "two replicas"):
            services.append(stack.enter_context(temporary_service(variables)))
            show(
                f"{work} on PostgreSQL and an MLflow server",
                f"{measure(services, bench.seconds, requests, 16 * len(services)).rate:,.0f}/s",
            )
