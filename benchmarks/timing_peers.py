"""The alternatives to Recoup's model: a tuned static schedule, and two uses of plain XGBoost."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xgboost as xgb

from recoup.domain.times import DAY, FOREVER, HOUR
from recoup.features.observations import APPROVED, observe
from recoup.features.retry import FEATURES, retry_features
from recoup.model.interface import Plan, PlanRequest
from recoup.numeric.arrays import Array
from recoup.policy_gate.gate import Permit
from recoup.policy_gate.history import History
from recoup.policy_gate.policy import Policy
from recoup.simulation.backtest import Backtest
from recoup.simulation.dunning import ENTRY, EntryKind, is_approved
from recoup.simulation.merchant import Merchant, earliest_compliant_retry
from recoup.simulation.random_world import PLANS, SEGMENTS
from recoup.simulation.simulate import Simulation
from recoup.simulation.truth import GroundTruth, is_hard_decline

_CLASSIFIER_FEATURES = (
    *("amount_usd", "declines", "last_answer", "hours_since_decline", "days_past_due"),
    *("local_hour", "weekday", "day_of_month"),
)
_PROFILE_FEATURES = ("country", "funding", "issuer")
_SLOT_HOURS, _SLOTS_BETWEEN_RETRIES = 4, 6


def best_static(backtest: Backtest, retries: int, window_days: int) -> Merchant:
    """Tune a static schedule by coordinate search on the ground truth, as no merchant could."""

    def net(days: set[float]) -> float:
        return backtest.run(Merchant(retries, window_days, tuple(sorted(days)))).net_points

    even = {float(round(window_days * (k + 1) / retries)) for k in range(retries)}
    shift, days = max(
        ((offset, {day - offset for day in even}) for offset in (0, 0.25, 0.5, 0.75)),
        key=lambda choice: net(choice[1]),
    )
    options = [day - shift for day in range(1, window_days + 1)] + [window_days]
    for _ in range(2):
        for replaced in sorted(days):
            others = days - {replaced}
            days = max((others | {day} for day in options), key=net)
    return Merchant(retries, window_days, tuple(sorted(days)))


class GreedyClassifier:
    """The commonly published method: score every fourth hour with XGBoost, and take the best.

    If `paced` is true, it considers only the first part of the remaining window, so that time is
    left for the later retries.
    """

    version = "greedy"

    def __init__(self, history: History, policy: Policy, customers: Array) -> None:
        self.paced, self._rates = False, policy.usd_rates
        self._category_codes: dict[object, int] = {}
        observed = observe(history, customers=customers)
        retries = observed.rows[observed.retries()]
        table = self._features(
            history, observed.rows, observed.queries(retries["follows"]), retries["at"]
        )
        params = {"objective": "binary:logistic", "max_depth": 6, "eta": 0.12, "nthread": 1}
        self._booster = xgb.train(params, xgb.DMatrix(table, retries["answer"] == APPROVED), 100)

    def plan(self, requests: Sequence[PlanRequest]) -> list[Plan | str]:
        permits = [request.permit for request in requests]
        history, slots = permits[0].history, [self._candidate_times(permit) for permit in permits]
        observed, sizes = observe(history), [len(times) for times in slots]
        failures = observed.row_of[[permit.state.decline for permit in permits]]
        questions = observed.queries(np.repeat(failures, sizes))
        table = self._features(history, observed.rows, questions, np.concatenate(slots))
        probabilities = np.split(self._booster.inplace_predict(table), np.cumsum(sizes)[:-1])
        return [
            Plan([int(times[scores.argmax()])], [scores.max()], {})
            for times, scores in zip(slots, probabilities, strict=True)
        ]

    def _candidate_times(self, permit: Permit) -> Array:
        share = min(2 / (permit.retries_left + 1), 1) if self.paced else 1
        latest = permit.earliest + int(share * (permit.latest - permit.earliest))
        return np.array([permit.nearest(at) for at in range(permit.earliest, latest + 1, 4 * HOUR)])

    def _features(self, history: History, rows: Array, questions: Array, times: Array) -> Array:
        table = retry_features(rows, questions, times, history.profiles, self._rates)
        profile_columns = np.array(
            [
                [
                    self._category_codes.setdefault(getattr(p, name), len(self._category_codes))
                    for name in _PROFILE_FEATURES
                ]
                for p in history.profiles
            ]
        )
        columns = [FEATURES.index(name) for name in _CLASSIFIER_FEATURES]
        return np.hstack(
            [table[:, columns], profile_columns[rows["profile"][questions["failure"]]]]
        )


@dataclass(frozen=True)
class PlannedClassifier(Merchant):
    """Plain XGBoost under a dynamic programme, which plans retries at least a day apart.

    It sees only what the log shows, attributes included, and plans again after each decline.
    """

    booster: xgb.Booster | None = None

    @classmethod
    def fit(cls, simulation: Simulation, explored: float) -> "PlannedClassifier":
        entries, merchant = simulation.entries, simulation.merchant
        known = (entries["kind"] == EntryKind.CHARGE) & (entries["known_at"] < simulation.ends_at)
        charges = np.sort(entries[known], order=["number", "at"])
        declines, retries = charges[:-1], charges[1:]
        timed = (declines["number"] == retries["number"]) & ~is_hard_decline(declines["cause"])
        table = _slot_features(simulation.truth, declines[timed], retries["at"][timed, None])
        params = {"objective": "binary:logistic", "max_depth": 4, "min_child_weight": 20}
        labelled = xgb.DMatrix(table, is_approved(retries[timed]))
        booster = xgb.train(params | {"eta": 0.1, "nthread": 1}, labelled, 100)
        return cls(len(merchant.retry_days), merchant.window_days, (), explored, booster=booster)

    def next_retry(self, truth: GroundTruth, invoices: Array) -> Array:
        declines = np.zeros(len(invoices), ENTRY)
        for name in ("number", "customer", "attempts", "cause"):
            declines[name] = invoices[name]
        declines["at"] = invoices["last_attempt_at"]
        offsets = np.arange(_SLOT_HOURS, self.window_days * 24, _SLOT_HOURS).astype(np.int64)
        times = invoices["due_at"][:, None] + offsets * HOUR
        chances = self.booster.inplace_predict(_slot_features(truth, declines, times))
        earliest = np.maximum(earliest_compliant_retry(truth, invoices), declines["at"] + DAY)
        chances = np.where(times >= earliest[:, None], chances.reshape(times.shape), 0)
        values = _plan_values(chances, self.retries + 1 - invoices["attempts"])
        best = times[np.arange(len(times)), values.argmax(axis=1)]
        planned = np.where(values.max(axis=1) > 0, best, FOREVER)
        at_random = replace(self, explored=1.0)
        explores = truth.random.uniform("explores", invoices["number"]) < self.explored
        return np.where(explores, Merchant.next_retry(at_random, truth, invoices), planned)


def _plan_values(chances: Array, retries_left: Array) -> Array:
    """Return each payment's chance of recovery if its next retry is in each slot."""
    values = np.zeros(chances.shape)
    for step in range(retries_left.max()):
        best_from = np.maximum.accumulate(values[:, ::-1], axis=1)[:, ::-1]
        rest = np.pad(best_from, [(0, 0), (0, _SLOTS_BETWEEN_RETRIES)])[:, _SLOTS_BETWEEN_RETRIES:]
        usable = (chances > 0) & (step < retries_left[:, None])
        values = np.where(usable, chances + (1 - chances) * rest, values)
    return values


def _slot_features(truth: GroundTruth, declines: Array, times: Array) -> Array:
    """Return a row for each of `times`, which holds a row of retry times for each decline."""
    customers, customer = truth.customers, declines["customer"]
    known = pd.DataFrame(truth.attributes(declines), index=range(len(declines))).assign(
        issuer=customers.issuer[customer],
        price=customers.price_usd[customer],
        funding=customers.funding[customer],
        attempts=declines["attempts"],
        cause=declines["cause"],
    )
    for name, values in (("plan", PLANS), ("segment", SEGMENTS)):
        if name in known:
            known[name] = pd.Index(values).get_indexer(known[name])
    due_at = truth.due_at(customer, declines["number"] // len(customers.market))
    local_time = pd.DatetimeIndex(truth.local_time(customer[:, None], times).ravel().view("M8[us]"))
    days_past_due = ((times - due_at[:, None]) / DAY).ravel()
    repeated = known.to_numpy(np.float32).repeat(times.shape[1], axis=0)
    return np.column_stack(
        [repeated, days_past_due, local_time.hour, local_time.day_of_week, local_time.day]
    )
