"""Decisions over HTTP, from the command and from Python, beside stock scoring services."""

from itertools import islice

import recoup
from benchmarks.speed import peers
from benchmarks.speed.bench import seconds_of, show
from benchmarks.speed.load import load
from benchmarks.speed.traffic import batches, new_requests, singles
from recoup.serving.launch import temporary_service

CONNECTIONS = 16
_PEERS = {
    "Tuned": "tuned BentoML",
    "Stock": "stock BentoML with pyfunc",
    "mlflow": "`mlflow models serve`",
}


def measure(services, seconds, requests, connections=CONNECTIONS, batch=None):
    """Measures decisions per second, after a warm-up."""
    path = "/v1/decisions/batch" if batch else "/v1/decisions"
    bodies = batches(requests, batch) if batch else singles(requests)
    ports, key = [one.port for one in services], services[0].api_key
    load(ports, path, bodies, connections, 1, key)
    result = load(ports, path, bodies, connections, seconds, key)
    if result.statuses.keys() != {200}:
        raise RuntimeError(f"the service answered {result.statuses}")
    return result._replace(rate=result.rate * (batch or 1))


def run(bench):
    peer_rates, peer_p99_ms = _peers(bench)
    best, requests = peer_rates["Tuned"], new_requests(seed=1)

    def against_best(work, rate):
        show(work, f"{rate:,.0f}/s", f"{best:,.0f}/s", f"{rate / best:.1f}x")

    with temporary_service(bench.new_ledger("decisions")) as service:
        rate = measure([service], bench.seconds, requests).rate
        for name, label in _PEERS.items():
            show(
                f"`POST /v1/decisions`, 16 connections, against {label}",
                f"{rate:,.0f}/s",
                f"{peer_rates[name]:,.0f}/s",
                f"{rate / peer_rates[name]:.1f}x",
            )
        p99 = measure([service], bench.seconds, requests, connections=1).p99_ms
        show(
            "one connection, p99",
            f"{p99:.1f} ms",
            f"{peer_p99_ms:.1f} ms",
            f"{peer_p99_ms / p99:.1f}x",
        )
        against_best(
            "batches of 500, stored", measure([service], bench.seconds, requests, 2, batch=500).rate
        )
        with_history = new_requests(seed=2, months_paid=11)
        against_best(
            "16 connections, each request storing a year of renewals too",
            measure([service], bench.seconds, with_history).rate,
        )
        _check_that_the_model_decided(service)
    count = int(50_000 * bench.scale)
    file = bench.folder / "requests.jsonl"
    file.write_bytes(b"\n".join(islice(singles(requests), count)))
    against_best(
        f"`recoup score`, {count:,} requests, with start-up",
        count / bench.recoup("score", file, **bench.new_ledger("score")).seconds,
    )
    for work, rate in _from_python(bench, requests):
        against_best(work, rate)


def _peers(bench):
    folder, peer_rates = bench.folder / "peer", {}
    if not folder.exists():
        peers.save_model(folder)
    for name in reversed(_PEERS):
        with peers.peer(name, folder) as (port, path, bodies):
            load([port], path, bodies, CONNECTIONS, 1)
            peer_rates[name] = load([port], path, bodies, CONNECTIONS, bench.seconds).rate
            if name == "Tuned":
                peer_p99_ms = load([port], path, bodies, 1, bench.seconds).p99_ms
    return peer_rates, peer_p99_ms


def _check_that_the_model_decided(service):
    methods = [one["timing_method"] for one in service.call("GET", "/v1/decisions")[1]["decisions"]]
    if methods.count("model") < 0.8 * len(methods):
        raise RuntimeError("the champion left most of these decisions to the rules")


def _from_python(bench, requests):
    variables = bench.new_ledger("python")
    with recoup.Recoup(
        variables["RECOUP_HOME"], database_url=variables["RECOUP_DATABASE_URL"]
    ) as retries:
        retries.decide(next(requests))
        for work, count, decide in (
            (
                "Python, one stored decision at a time",
                2000,
                lambda some: list(map(retries.decide, some)),
            ),
            ("Python, `decide_many`, stored", 20_000, retries.decide_many),
        ):
            some = list(islice(requests, int(count * bench.scale)))
            yield work, len(some) / seconds_of(decide, some)
