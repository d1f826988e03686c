"""Times the remaining commands, Python functions and HTTP calls, on small and large inputs."""

import shutil
import time
from datetime import UTC, datetime, timedelta
from itertools import islice

import recoup
from benchmarks.speed.bench import seconds_of, show
from benchmarks.speed.traffic import new_requests
from recoup.serving.launch import temporary_service

SMALL, LARGE = 20_000, 1_000_000


def run(bench):
    show("`recoup --help`", f"{bench.recoup('--help').seconds:.2f} s")
    policy = bench.folder / "policy.toml"
    policy.write_text('version = "bench"\nschedule.max_retries = 4\n')
    small, large = (_on_a_log(bench, size, policy) for size in (SMALL, LARGE))
    for work in small:
        show(f"{work}, 20,000 and 1 million attempts", f"{small[work]:.1f} s, {large[work]:.1f} s")
    _over_http(bench)


def _on_a_log(bench, size, policy):
    log, variables = bench.log(size), bench.new_ledger("commands")
    out = bench.folder / "out.parquet"
    commands = {
        "simulate": (
            "simulate",
            out,
            "--overwrite",
            "--customers",
            round(size * bench.scale / 12) + 100,
        ),
        "validate": ("validate", log),
        "audit": ("audit", log),
        "audit LOG.parquet": ("audit", bench.log(size, "parquet")),
        "audit LOG.jsonl": ("audit", bench.log(size, "jsonl")),
        "dataset": ("dataset", log, out, "--overwrite"),
        "policy diff": ("policy", "diff", "built-in", policy, "--log", log),
        "report LOG": ("report", log),
        "compare": ("compare", "fixed", "rules", "--log", log),
        "import": ("import", log),
        "report": ("report",),
    }
    seconds = {
        f"`recoup {name}`": bench.recoup(*arguments, **variables).seconds
        for name, arguments in commands.items()
    }
    home = bench.folder / "scratch-home"
    shutil.rmtree(home, ignore_errors=True)
    seconds["`recoup train`, in a new home"] = bench.recoup(
        "train", log, RECOUP_HOME=str(home)
    ).seconds
    read = recoup.read_log(log)
    payment_id = read.attempts["payment_id"].iloc[0]
    seconds["`recoup timeline`"] = bench.recoup("timeline", payment_id, **variables).seconds
    calls = {
        "read_log": lambda: recoup.read_log(log),
        "audit": lambda: recoup.audit(read),
        "dataset_of": lambda: recoup.dataset_of(read),
    }
    # The first call of each loads its code.
    return seconds | {
        f"Python `{name}`": min(seconds_of(call) for _ in "ab") for name, call in calls.items()
    }


def _over_http(bench):
    """Times each HTTP call in a retry's life cycle, with one call in flight."""
    with temporary_service(bench.new_ledger("life")) as service:
        requests = list(islice(new_requests(seed=7), 300))
        for request in requests:
            request["attempts"][0]["attempted_at"] = (
                datetime.now(UTC) - timedelta(hours=2)
            ).isoformat()
            request["proposed_at"] = datetime.now(UTC).isoformat()
        decisions = service.call("POST", "/v1/decisions/batch", {"requests": requests})[1][
            "decisions"
        ]
        calls = {
            "GET /v1/due": [("/v1/due?limit=100",)] * 20,
            "POST /v1/decisions/{id}/confirm": [
                (f"/v1/decisions/{one['decision_id']}/confirm",) for one in decisions
            ],
            "POST /v1/events": [("/v1/events", _failure_of(one)) for one in decisions],
            "GET /v1/payments/{id}": [(f"/v1/payments/{one['payment_id']}",) for one in decisions],
        }
        for name, each in calls.items():
            began = time.perf_counter()
            statuses = {service.call(name.split()[0], *call)[0] for call in each}
            milliseconds = 1000 * (time.perf_counter() - began) / len(each)
            if statuses != {200}:
                raise RuntimeError(f"{name} answered {statuses}")
            show(f"`{name}`, one at a time", f"{milliseconds:.1f} ms")


def _failure_of(decision):
    names = ("attempt_id", "payment_id", "payment_method_id", "amount_minor", "currency")
    outcome = {
        "status": "failed",
        "response_code": "51",
        "attempted_at": datetime.now(UTC).isoformat(),
    }
    return {"attempts": [{name: decision[name] for name in names} | outcome]}
