"""Times the commands that process a whole log, against plain pandas."""

from statistics import median

import recoup
from benchmarks.speed import plain_pandas
from benchmarks.speed.bench import seconds_of, show

_REPEATS = 3


def run(bench):
    log, dataset = bench.log(1_000_000), bench.folder / "dataset.parquet"
    pairs = {
        "audit": (("audit", log), ("audit", log)),
        "dataset": (("dataset", log, dataset), ("dataset", log, bench.folder / "plain.parquet")),
        "train": (("train", log), ("train", log, dataset)),
    }
    for name, (arguments, plain) in pairs.items():
        # The first run after an install also compiles, so warm up on a small log.
        bench.recoup(
            *(bench.log(20_000) if argument == log else argument for argument in arguments)
        )
        timings = [
            (bench.recoup(*arguments).seconds, bench.python(plain_pandas.__file__, *plain).seconds)
            for _ in range(_REPEATS)
        ]
        _compare(f"`recoup {name}`, 1 million attempts", timings)
    ours, theirs = recoup.read_log(log), plain_pandas.read(log)
    for work, plain in (
        (recoup.audit, plain_pandas.audit),
        (recoup.dataset_of, plain_pandas.dataset),
    ):
        timings = [(seconds_of(work, ours), seconds_of(plain, theirs)) for _ in range(_REPEATS)]
        _compare(f"Python `{work.__name__}`, on that log once it is read", timings)


def _compare(work, timings):
    ours, theirs = map(median, zip(*timings, strict=True))
    show(work, f"{ours:.2f} s", f"{theirs:.1f} s", f"{theirs / ours:.2f}x")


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
