"""What a training run keeps about itself, for reviewers and for comparisons."""

import tempfile
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from recoup.domain.errors import InvalidInputError
from recoup.training.calibration import Bin
from recoup.training.registry.registry import Registry

SUMMARY_FILE = "summary.json"
FORMAT = 1


class DataSummary(Struct, kw_only=True):
    """`mix` is each cohort's share of the failed payments that were learned from."""

    digest: str
    attempts: int
    payments: int
    failed_payments: int
    first_attempt_at: datetime
    last_attempt_at: datetime
    mix: dict[str, dict[str, float]]

    @property
    def failures_a_week(self) -> float:
        return 7 * self.failed_payments / ((self.last_attempt_at - self.first_attempt_at).days + 1)


class Summary(Struct, kw_only=True):
    """`policy` is the text of the policy file, and empty for the built-in one."""

    format: int = FORMAT
    data: DataSummary
    trained_until: datetime
    reserved_payments: int
    params: dict[str, float]
    metrics: dict[str, float | None]
    calibration: list[Bin]
    importance: dict[str, float]
    notes: list[str]
    policy: str
    policy_version: str


def summary_of(registry: Registry, run_id: str) -> Summary:
    with tempfile.TemporaryDirectory() as folder:
        text = registry.download(run_id, SUMMARY_FILE, Path(folder)).read_bytes()
    try:
        return msgspec.json.decode(text, type=Summary)
    except msgspec.DecodeError as error:
        raise InvalidInputError(f"{SUMMARY_FILE} of run {run_id} is damaged: {error}") from None
