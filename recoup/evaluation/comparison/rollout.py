"""The retries that a timing would make, through the gate, if each failed as the first did."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from msgspec.structs import replace

from recoup.domain.log import attempts_of
from recoup.domain.records import Attempt, Event
from recoup.domain.times import NEVER, to_datetime, to_micros
from recoup.evaluation.comparison.trajectories import MAX_STEPS
from recoup.numeric.arrays import Array
from recoup.policy_gate.gate import GateInput, Permit, evaluate
from recoup.policy_gate.history import History
from recoup.policy_gate.policy import Policy
from recoup.scheduling.deployment import Strategy
from recoup.scheduling.strategies import ChosenTime, TimingTask, choose_times

_BATCH = 500
# A customer's latest attempts. It bounds the work on an account that never stops failing.
_MOST_ATTEMPTS = 200


class Opening(NamedTuple):
    """A payment as it stood when its first failure became known."""

    gate_input: GateInput
    failure: Attempt
    permit: Permit | None


def openings(
    frame: pd.DataFrame, events: Sequence[Event], history: History, failures: Array, policy: Policy
) -> list[Opening]:
    facts = history.facts
    indices = np.flatnonzero(np.isin(facts["customer"], facts["customer"][failures]))
    attempts = dict(
        zip(indices.tolist(), attempts_of(frame.take(facts["source"][indices])), strict=True)
    )
    files: dict[int, list[tuple[int, Attempt]]] = defaultdict(list)
    for index, (customer, known_at) in zip(
        attempts, facts[["customer", "known_at"]][indices].tolist(), strict=True
    ):
        files[customer].append((known_at, attempts[index]))
    news: dict[str | None, list[Event]] = defaultdict(list)
    for event in events:
        news[event.payment_id or event.payment_method_id].append(event)

    gate_inputs = []
    for index, (customer, now) in zip(
        failures.tolist(), facts[["customer", "known_at"]][failures].tolist(), strict=True
    ):
        known = [attempt for at, attempt in files[customer] if at <= now][-_MOST_ATTEMPTS:]
        names = {name for a in known for name in (a.payment_id, a.payment_method_id)}
        heard = [
            e
            for name in sorted(names & news.keys())
            for e in news[name]
            if to_micros(e.occurred_at) <= now
        ]
        gate_inputs.append(GateInput(attempts[index].payment_id, now, known, heard))
    failed = [attempts[index] for index in failures.tolist()]
    return list(map(Opening, gate_inputs, failed, _permits(gate_inputs, policy)))


def schedules(opened: Sequence[Opening], strategy: Strategy, policy: Policy) -> Array:
    """A row of times for each payment, padded with NEVER. A model plans again at each step."""
    times = np.full((len(opened), MAX_STEPS), NEVER)
    going = dict(enumerate(opened))
    for step in range(MAX_STEPS):
        tasks = {
            row: TimingTask(one.gate_input.payment_id, one.permit, strategy)
            for row, one in going.items()
            if one.permit
        }
        chosen = {
            row: choice.at for row, choice in _choices(tasks) if isinstance(choice, ChosenTime)
        }
        times[list(chosen), step] = list(chosen.values())
        # With the budget spent, the gate could only refuse.
        rows = [row for row in chosen if tasks[row].permit.retries_left > 1]
        if not rows:
            break
        gate_inputs = [_after_failing(going[row], chosen[row], step) for row in rows]
        going = {
            row: Opening(gate_input, going[row].failure, permit)
            for row, gate_input, permit in zip(
                rows, gate_inputs, _permits(gate_inputs, policy), strict=True
            )
        }
    return times[:, : step + 1]


def _permits(gate_inputs: Sequence[GateInput], policy: Policy) -> list[Permit | None]:
    return [
        verdict.ruling if isinstance(verdict.ruling, Permit) else None
        for start in range(0, len(gate_inputs), _BATCH)
        for verdict in evaluate(gate_inputs[start : start + _BATCH], policy)
    ]


def _choices(tasks: dict[int, TimingTask]) -> list[tuple[int, object]]:
    """A model plans together only for permits that share a history."""
    batches: dict[int, list[int]] = defaultdict(list)
    for row, task in tasks.items():
        batches[id(task.permit.history)].append(row)
    return [
        pair
        for rows in batches.values()
        for pair in zip(rows, choose_times([tasks[row] for row in rows]), strict=True)
    ]


def _after_failing(opening: Opening, at: int, step: int) -> GateInput:
    first, gate_input = opening.failure, opening.gate_input
    delay = first.resolved_at - first.attempted_at if first.resolved_at else None
    failed = replace(
        first,
        attempt_id=f"imagined_{step}",
        attempted_at=to_datetime(at),
        resolved_at=to_datetime(at) + delay if delay else None,
        details_changed=False,
        trigger="scheduled",
    )
    now = max(at, to_micros(failed.resolved_at)) if failed.resolved_at else at
    return gate_input._replace(now=now, attempts=[*gate_input.attempts, failed])
