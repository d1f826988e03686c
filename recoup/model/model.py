"""A fitted model: it plans retries for permits, and gives the chances of any others."""

import threading
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from recoup.domain.errors import InvalidInputError
from recoup.domain.times import DAY, NEVER
from recoup.features.local_time import OFFSETS
from recoup.features.observations import Observations, observe
from recoup.model.interface import Plan
from recoup.model.pay_cycle.filtering import PROFILE_ROW, ModelInputs
from recoup.model.pay_cycle.workspace import (
    MAX_SLOTS,
    MAX_STEPS,
    MODEL_FEATURES,
    Workspace,
    new_workspace,
)
from recoup.model.planner import plan_constraints, plan_retries
from recoup.model.reasons import reasons_for
from recoup.model.scorer import score_schedules
from recoup.model.storage import Parts, read_parts, write_parts
from recoup.numeric.arrays import Array
from recoup.numeric.parallel import map_chunks
from recoup.policy_gate.gate import Permit
from recoup.policy_gate.history import FACT, NONE, History

_own = threading.local()


class Outlook(NamedTuple):
    """For each step of each schedule: the chance that it is made, and that it then succeeds."""

    reached: Array
    probabilities: Array


class Model:
    """With no `parts` it leaves every payment to the rules."""

    def __init__(self, parts: Parts | None = None, version: str = "unregistered") -> None:
        self.parts, self.version = parts or Parts.empty(), version
        self._profile_row = lru_cache(maxsize=65_536)(self.parts.population.profile_row)

    def plan(self, permits: Sequence[Permit], explain: Sequence[bool]) -> list[Plan | str]:
        plans: list[Plan | str] = [self._why_not(permit) for permit in permits]
        indices = [index for index, why_not in enumerate(plans) if not why_not]
        if indices:
            wanted = [permits[p] for p in indices], [explain[p] for p in indices]
            made = self._plans(permits[0].history, *wanted)
            for index, plan in zip(indices, made, strict=True):
                plans[index] = plan
        return plans

    def probabilities(self, history: History, indices: Array) -> Array:
        """Of the `timed_retries` at `indices`, from what was known when each could be decided.

        NaN for any other attempt, and for one that the model leaves to the rules.
        """
        observed = observe(history)
        rows = observed.row_of[indices]
        failures = np.append(observed.rows["follows"], NONE)[rows]
        times = history.facts["at"][indices][:, None]
        return self._outlook(history, observed, failures, times).probabilities[:, 0]

    def outlook(self, history: History, failures: Array, times: Array) -> Outlook:
        """Of retries at each row of rising `times`, padded with NEVER, after the fact `failures`.

        NaN for a payment that the model leaves to the rules.
        """
        observed = observe(history)
        return self._outlook(history, observed, observed.row_of[failures], times)

    def known(self, history: History, observed: Observations) -> ModelInputs:
        settings = np.array(
            [self._profile_row(profile) for profile in history.profiles], PROFILE_ROW
        )
        return ModelInputs(self.parts.pay_cycle, observed.rows, settings, OFFSETS)

    def score(self, known: ModelInputs, questions: Array, times: Array) -> tuple[Array, Outlook]:
        """Also gives the MODEL_FEATURES of each first retry. Fastest with questions in order."""
        if times.shape[1] >= MAX_SLOTS:
            raise InvalidInputError(f"a schedule may have at most {MAX_SLOTS - 1} retries")
        table = np.empty((len(questions), len(MODEL_FEATURES)), np.float32)
        outlook = Outlook(np.zeros(times.shape), np.zeros(times.shape))
        times = np.ascontiguousarray(times, np.int64)
        score_schedules(known, self.parts.trees, questions, times, _workspace(), table, *outlook)
        return table, outlook

    def warm_up(self) -> None:
        """Compile or load the loops now, so that no request waits for them."""
        if self.parts.population.methods:
            self._plans(History(np.empty(0, FACT), [], [], np.empty(0, np.int32), 0), [], [])

    def save(self, folder: Path) -> None:
        write_parts(self.parts, Path(folder))

    @classmethod
    def load(cls, folder: Path, version: str) -> "Model":
        return cls(read_parts(Path(folder)), version)

    def _why_not(self, permit: Permit) -> str:
        pay_cycle = self.parts.pay_cycle
        if permit.effective.method not in self.parts.population.methods:
            return "thin_cohort"
        days = (
            permit.earliest // DAY - pay_cycle.first_day,
            permit.latest // DAY - pay_cycle.first_day,
        )
        return "" if days[0] > 0 and days[1] < pay_cycle.paydays.shape[1] else "outside_calendar"

    def _plans(
        self, history: History, permits: Sequence[Permit], explain: Sequence[bool]
    ) -> list[Plan]:
        observed = observe(history)
        known, indices = self.known(history, observed), [p.state.decline for p in permits]
        questions = observed.queries(observed.row_of[indices])
        questions["known_by"] = np.maximum(
            questions["known_by"], [permit.state.known_by for permit in permits]
        )
        briefs = plan_constraints(permits, history.facts[indices])
        times = np.full((len(permits), MAX_STEPS), NEVER)
        rhythms = np.zeros((len(permits), len(self.parts.calendars)))

        def plan_part(part: slice) -> None:
            intervals = np.array([span for p in permits[part] for span in p.intervals], np.int64)
            given = questions[part], briefs[part], intervals.reshape(-1, 2)
            plan_retries(known, self.parts.trees, *given, _workspace(), times[part], rhythms[part])

        map_chunks(plan_part, len(permits))
        table, outlook = self.score(known, questions, times)
        sizes = (times != NEVER).sum(axis=1).tolist()
        rows = zip(times.tolist(), outlook.probabilities.tolist(), sizes, strict=True)
        plans = [
            Plan(at[:size], probabilities[:size], dict(zip(MODEL_FEATURES, values, strict=True)))
            for (at, probabilities, size), values in zip(
                rows, table.astype(float).round(4).tolist(), strict=True
            )
        ]
        for index in (index for index, wanted in enumerate(explain) if wanted):
            cohort = known.profiles["cohort"][observed.rows["profile"][questions["failure"][index]]]
            reasons = reasons_for(self.parts, cohort, permits[index], plans[index], rhythms[index])
            plans[index] = plans[index]._replace(reasons=reasons)
        return plans

    def _outlook(
        self, history: History, observed: Observations, failures: Array, times: Array
    ) -> Outlook:
        methods = self.parts.population.methods
        timed = np.array([profile.method in methods for profile in history.profiles], bool)
        asked = np.flatnonzero(failures != NONE)
        asked = asked[timed[observed.rows["profile"][failures[asked]]]]
        asked = asked[np.argsort(failures[asked], kind="stable")]
        whole = Outlook(np.full(times.shape, np.nan), np.full(times.shape, np.nan))
        if len(asked):
            questions = observed.queries(failures[asked])
            _, part = self.score(self.known(history, observed), questions, times[asked])
            whole.reached[asked], whole.probabilities[asked] = part
        return whole


def _workspace() -> Workspace:
    if not hasattr(_own, "workspace"):
        _own.workspace = new_workspace()
    return _own.workspace  # type: ignore[no-any-return]
