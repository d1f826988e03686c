"""Which payments an experiment took in, and in which arm.

This is intention to treat: a payment counts for its customer's arm whatever then befell it, also
if the gate refused it or it was paid before any retry.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from recoup.domain.times import FOREVER, to_datetime, to_micros
from recoup.evaluation.experiments.sequential import WEEK
from recoup.evaluation.outcomes.payments import Outcomes
from recoup.evaluation.outcomes.served import Served
from recoup.numeric.arrays import Array
from recoup.numeric.grouping import group_rows
from recoup.policy_gate.history import NONE
from recoup.policy_gate.vocabulary import BUCKETS
from recoup.scheduling.arms import Arm, AuditStamp, Experiment

CONTROL = "control"


@dataclass(frozen=True)
class Enrolment:
    """`failed` are rows of the outcomes, with `arm` as a place in the experiment's arms.

    `on_record` marks those whose arm a decision or an attempt names. `decisions` are theirs, if
    the ledger was read.
    """

    experiment: Experiment
    failed: pd.DataFrame
    decisions: pd.DataFrame | None = None
    drawn: bool = True


def enrol(experiment: Experiment, outcomes: Outcomes, served: Served | None) -> Enrolment:
    failed = outcomes.failed[covered(experiment, outcomes, outcomes.failed.index.to_numpy())]
    indices, decisions = failed.index.to_numpy(), None
    recorded = recorded_arms(outcomes, indices).astype(object)
    if served and served.since is not None:
        ids = outcomes.log.attempts["payment_id"].cat.categories[failed["payment"]].astype(object)
        decisions = served.decisions[served.decisions["payment_id"].isin(ids)]
        if experiment.stopped:
            decisions = decisions[decisions["at"] < to_micros(experiment.stopped.at)]
        own = decisions[decisions["experiment"] == experiment.name].drop_duplicates("payment_id")
        recorded = own.set_index("payment_id")["arm"].reindex(ids).to_numpy()
    # The record outranks the draw, which an erased customer's new id would not repeat.
    arm = pd.Index([one.name for one in experiment.arms]).get_indexer(pd.Index(recorded))
    on_record = arm != NONE
    arm[~on_record] = drawn_arms(experiment, outcomes, indices[~on_record])
    return Enrolment(experiment, failed.assign(arm=arm, on_record=on_record), decisions)


def enrol_as_logged(outcomes: Outcomes) -> Enrolment | None:
    """Someone else's experiment: a log whose `arm` column has a control and something else."""
    recorded = recorded_arms(outcomes, outcomes.failed.index.to_numpy())
    shares = pd.Series(recorded).value_counts(normalize=True)
    others = [name for name, share in shares.items() if share >= 0.01 and name != CONTROL]
    if not (others and shares.get(CONTROL)):
        return None
    names = [CONTROL, *map(str, others)]
    arm = pd.Index(names).get_indexer(pd.Index(recorded.astype(object)))
    failed = outcomes.failed.assign(arm=arm, on_record=True)[arm != NONE]
    # Only while the control ran are the arms side by side.
    start, end = failed["at"][failed["arm"] == 0].agg(["min", "max"]).tolist()
    experiment = Experiment(
        name="arms in the log",
        arms=[Arm(name, name, float(shares[name])) for name in names],
        weeks=(end - start) // WEEK + 1,
        policy_version=outcomes.policy.version,
        policy_digest=outcomes.policy.digest,
        policy_timing="",
        routes_digest="",
        started=AuditStamp("unknown", to_datetime(start)),
    )
    return Enrolment(experiment, failed[failed["at"].between(start, end)], drawn=False)


def covered(experiment: Experiment, outcomes: Outcomes, indices: Array) -> Array:
    """Which of the payments with these first attempts fall in its time and cohort."""
    facts, stopped = outcomes.history.facts, experiment.stopped
    ends = [to_micros(at) for at in (experiment.closes_at, stopped and stopped.at) if at]
    at = facts["at"][indices]
    inside: Array = (to_micros(experiment.started.at) <= at) & (at < min(ends, default=FOREVER))
    if experiment.cohort:
        own = facts[indices[inside]]
        which, examples = group_rows([own["profile"], own["bucket"]])
        fits = [
            experiment.includes(outcomes.history.profiles[p], None if b == NONE else BUCKETS[b])
            for p, b in own[["profile", "bucket"]][examples].tolist()
        ]
        inside[inside] = np.array(fits, bool)[which]
    return inside


def drawn_arms(experiment: Experiment, outcomes: Outcomes, indices: Array) -> Array:
    """By the key that decisions use: the customer's id, else the first payment method's."""
    attempts = outcomes.log.attempts
    which, numbers = pd.factorize(outcomes.history.facts["customer"][indices])
    named, tokens = (attempts[name].cat.categories for name in ("customer_id", "payment_method_id"))
    keys = np.empty(len(numbers), object)
    is_named = numbers < len(named)
    keys[is_named], keys[~is_named] = (
        named[numbers[is_named]],
        tokens[numbers[~is_named] - len(named)],
    )
    arms: Array = np.array([experiment.arm_index(key) for key in keys], np.int64)[which]
    return arms


def recorded_arms(outcomes: Outcomes, indices: Array) -> pd.Categorical:
    """For the payments with these first attempts, the first arm that an attempt names."""
    facts, column = outcomes.history.facts, outcomes.log.attempts["arm"]
    armed = outcomes.payments["armed"][facts["payment"][indices]]
    rows = np.where(armed == NONE, NONE, facts["source"][armed])
    return pd.Categorical(column.array.take(rows, allow_fill=True))
