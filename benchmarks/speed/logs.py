"""Runs over whole logs, beside plain pandas."""

from statistics import median

import recoup
from benchmarks.speed import plain_pandas
from benchmarks.speed.bench import seconds_of, show

_TURNS = 3


def run(bench):
    log, ours = bench.log(1_000_000), bench.folder / "dataset.parquet"
    pairs = {
        "audit": (("audit", log), ("audit", log)),
        "dataset": (("dataset", log, ours), ("dataset", log, bench.folder / "plain.parquet")),
        "train": (("train", log), ("train", log, ours)),
    }
    for name, (words, plain) in pairs.items():
        # The first run after an install also compiles.
        bench.recoup(*(bench.log(20_000) if word == log else word for word in words))
        turns = [
            (bench.recoup(*words).seconds, bench.python(plain_pandas.__file__, *plain).seconds)
            for _ in range(_TURNS)
        ]
        _compare(f"`recoup {name}`, 1 million attempts", turns)
    mine, theirs = recoup.read_log(log), plain_pandas.read(log)
    for work, plain in (
        (recoup.audit, plain_pandas.audit),
        (recoup.dataset_of, plain_pandas.dataset),
    ):
        turns = [(seconds_of(work, mine), seconds_of(plain, theirs)) for _ in range(_TURNS)]
        _compare(f"Python `{work.__name__}`, on that log once it is read", turns)


def _compare(work, turns):
    mine, theirs = map(median, zip(*turns, strict=True))
    show(work, f"{mine:.2f} s", f"{theirs:.1f} s", f"{theirs / mine:.2f}x")


def ten_million(bench):
    for name, *out in (("audit",), ("dataset", bench.folder / "large.parquet")):
        bench.recoup(name, bench.log(20_000), *out)
        small, large = (bench.recoup(name, bench.log(size), *out) for size in (10**6, 10**7))
        measured = f"{large.seconds:.1f} s, {large.gigabytes:.1f} GB"
        show(
            f"`recoup {name}`, 10 million against 1",
            measured,
            f"{small.seconds:.1f} s",
            f"{large.seconds / small.seconds:.1f}x the time",
        )
