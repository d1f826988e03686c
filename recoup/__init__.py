"""Self-hosted, intelligent retries for failed recurring payments.

The names listed here are the public Python interface. Each is imported when first used, so that
the command starts at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from recoup.settings import turn_off_telemetry

turn_off_telemetry()

if TYPE_CHECKING:
    from ledger.timeline import Timeline as Timeline
    from pipelines.audit import Audit as Audit
    from pipelines.audit import PolicyDiff as PolicyDiff
    from pipelines.audit import audit as audit
    from pipelines.audit import diff_policies as diff_policies
    from pipelines.comparison.promotion import Promotion as Promotion
    from pipelines.comparison.promotion import Rollback as Rollback
    from pipelines.comparison.promotion import WorseVersionError as WorseVersionError
    from pipelines.dataset.build import dataset_of as dataset_of
    from pipelines.log import Log as Log
    from pipelines.reading import ReadOptions as ReadOptions
    from pipelines.reading import read_log as read_log
    from pipelines.report import Report as Report
    from pipelines.train import Trained as Trained
    from pipelines.validation import check_log as check_log
    from policy_gate.decision import Decision as Decision
    from policy_gate.decision import Request as Request
    from policy_gate.errors import ConflictError as ConflictError
    from policy_gate.errors import InvalidInputError as InvalidInputError
    from policy_gate.errors import LedgerUnavailableError as LedgerUnavailableError
    from policy_gate.errors import NotFoundError as NotFoundError
    from policy_gate.errors import RecoupError as RecoupError
    from policy_gate.policy import Policy as Policy
    from policy_gate.policy_file import load_policy as load_policy
    from policy_gate.records import Attempt as Attempt
    from policy_gate.records import Event as Event
    from recoup.client import Recoup as Recoup
    from recoup.modelling import Models as Models
    from recoup.modelling import simulate as simulate
    from recoup.reporting import Experiments as Experiments
    from recoup.reporting import report as report
    from serving.messages import Confirmation as Confirmation
    from serving.messages import Receipt as Receipt
    from timing.arms import Experiment as Experiment
    from training.comparison.results import Comparison as Comparison
    from training.experiments.results import Result as Result
    from training.registry import Change as Change
    from training.registry import RegistryUnavailableError as RegistryUnavailableError
    from training.registry import Version as Version

_NAMES = {
    "ledger.timeline": "Timeline",
    "pipelines.audit": "Audit PolicyDiff audit diff_policies",
    "pipelines.comparison.promotion": "Promotion Rollback WorseVersionError",
    "pipelines.dataset.build": "dataset_of",
    "pipelines.log": "Log",
    "pipelines.reading": "ReadOptions read_log",
    "pipelines.report": "Report",
    "pipelines.train": "Trained",
    "pipelines.validation": "check_log",
    "policy_gate.decision": "Decision Request",
    "policy_gate.errors": (
        "ConflictError InvalidInputError LedgerUnavailableError NotFoundError RecoupError"
    ),
    "policy_gate.policy": "Policy",
    "policy_gate.policy_file": "load_policy",
    "policy_gate.records": "Attempt Event",
    "recoup.client": "Recoup",
    "recoup.modelling": "Models simulate",
    "recoup.reporting": "Experiments report",
    "serving.messages": "Confirmation Receipt",
    "timing.arms": "Experiment",
    "training.comparison.results": "Comparison",
    "training.experiments.results": "Result",
    "training.registry": "Change RegistryUnavailableError Version",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'recoup' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
