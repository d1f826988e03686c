"""A registered version as an MLflow model. It takes requests, and every one meets the gate.

Stored versions import `GatedModel` from here, so its name and place are part of their format.
"""

import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd
from mlflow.pyfunc.model import PythonModel, PythonModelContext

from recoup.domain.decisions import Request
from recoup.domain.errors import InvalidInputError
from recoup.domain.validation import request_or_error
from recoup.policy_gate.policy_file import load_policy, parse_policy


class GatedModel(PythonModel):
    """Dry runs under the policy that the model was trained with, on the requests' facts alone."""

    # Requests are checked here, as the service checks them, and not by a schema of MLflow's.
    _skip_type_hint_validation = True

    def load_context(self, context: PythonModelContext) -> None:
        from recoup.ledger.database import Ledger
        from recoup.model import Model
        from recoup.scheduling.deployment import Deployment
        from recoup.serving.decision_service import DecisionService

        text = Path(context.artifacts["policy"]).read_text("utf-8")
        policy = parse_policy(text) if text else load_policy()
        model = Model.load(Path(context.artifacts["timing"]), "mlflow")
        # An empty ledger of its own lets it take the very path that the service does.
        folder = tempfile.TemporaryDirectory()
        weakref.finalize(self, folder.cleanup)
        self._service = DecisionService(
            Ledger(f"sqlite:///{folder.name}/ledger.db"), policy, Deployment(model)
        )

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        """For each request, given as a mapping or as JSON text, a decision or an `error`."""
        requests = [request_or_error(_raw(one), dry_run=True) for one in _items(model_input)]
        return [_plain_answer(answer) for answer in self._service.decide_many(requests)]


def _items(given: Any) -> list[Any]:
    if isinstance(given, pd.DataFrame):
        if len(given.columns) == 1 and "payment_id" not in given:
            return given.iloc[:, 0].tolist()
        return [row.dropna().to_dict() for _, row in given.iterrows()]
    return [given] if isinstance(given, Mapping | str | Request) else list(given)


def _raw(item: object) -> object:
    return msgspec.Raw(item.encode(errors="replace")) if isinstance(item, str) else item


def _plain_answer(answer: object) -> Any:
    if isinstance(answer, InvalidInputError):
        return {"error": str(answer)}
    return msgspec.to_builtins(answer)
