"""A registered version as an MLflow pyfunc model, which passes every request through the gate.

Stored versions import `GatedModel` from this module, so neither may be renamed.
"""

import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd
from mlflow.pyfunc.model import PythonModel, PythonModelContext
from mlflow.types.type_hints import TypeFromExample

from recoup.domain.decisions import Request
from recoup.domain.errors import InvalidInputError
from recoup.domain.validation import request_or_error
from recoup.policy_gate.policy_file import load_policy, parse_policy


class GatedModel(PythonModel):
    """Makes dry-run decisions from the requests' own facts, under the training policy."""

    def load_context(self, context: PythonModelContext) -> None:
        from recoup.ledger.database import Ledger
        from recoup.model import Model
        from recoup.scheduling.deployment import Deployment
        from recoup.serving.decision_service import DecisionService
        from recoup.training.registry.baselines import read_baseline

        text = Path(context.artifacts["policy"]).read_text("utf-8")
        policy = parse_policy(text) if text else load_policy()
        files = Path(context.artifacts["timing"])
        deployment = Deployment(Model.load(files, "mlflow"), baseline=read_baseline(files))
        # A private, empty ledger lets requests take the same path as in the service.
        folder = tempfile.TemporaryDirectory()
        weakref.finalize(self, folder.cleanup)
        self._service = DecisionService(
            Ledger(f"sqlite:///{folder.name}/ledger.db"), policy, deployment
        )

    def predict(
        self,
        context: PythonModelContext,
        model_input: TypeFromExample,
        params: dict[str, Any] | None = None,
    ) -> list[Any]:
        """Return a decision or an `error` for each request, given as a mapping or JSON text.

        `TypeFromExample` tells MLflow not to validate the input, so that requests are checked just
        as the service checks them.
        """
        requests = [request_or_error(_raw(item), dry_run=True) for item in _items(model_input)]
        return [_as_builtins(answer) for answer in self._service.decide_many(requests)]


def _items(given: Any) -> list[Any]:
    if isinstance(given, pd.DataFrame):
        if len(given.columns) == 1 and "payment_id" not in given:
            return given.iloc[:, 0].tolist()
        return [row.dropna().to_dict() for _, row in given.iterrows()]
    return [given] if isinstance(given, Mapping | str | Request) else list(given)


def _raw(item: object) -> object:
    return msgspec.Raw(item.encode(errors="replace")) if isinstance(item, str) else item


def _as_builtins(answer: object) -> Any:
    if isinstance(answer, InvalidInputError):
        return {"error": str(answer)}
    return msgspec.to_builtins(answer)
