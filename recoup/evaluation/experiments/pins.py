"""Returns traffic to control.

Stopping an experiment gives its traffic to the champion, which may be the very treatment at fault.
A hold keeps traffic at control until a person stops the hold, or promotes a version.
"""

from collections.abc import Collection

from recoup.evaluation.experiments import store
from recoup.evaluation.experiments.launch import default_strategy, entry
from recoup.policy_gate.policy import Policy
from recoup.scheduling.arms import Arm, AuditStamp, CohortFilter, Experiment
from recoup.training.registry import Registry


def return_to_control(
    registry: Registry, policy: Policy, done: AuditStamp, behind: Collection[str], unsafe: bool
) -> list[Experiment]:
    """The experiments that were stopped and the holds that were placed. A repeat does nothing.

    `behind` names the experiments with a treatment under control. What is `unsafe`, such as a
    duplicate charge, ends every running experiment, or with none puts all on fixed timing.
    """
    state = registry.state()
    live = [one for one in store.active(state) if one.served]
    running = [one for one in live if one.closes_at and done.at < one.closes_at]
    ending = [one for one in live if one.name in behind or (unsafe and one in running)]
    changes = []
    for one in ending:
        control = one.arms[0].timing
        # The hold goes first, so that traffic has left the treatment even if the stop then fails.
        if unsafe or control != default_strategy(state, policy):
            changes.append(_hold(registry, policy, done, control, one.cohort))
        changes.append(store.stop(registry, one, done))
    # Arms that a log names, and the registry does not, have no control that could be served.
    foreign = set(behind) - {one.name for one in store.experiments(state)}
    if (unsafe or foreign) and not ending and not any(one.is_pin for one in live):
        changes.append(_hold(registry, policy, done, "fixed", {}))
    return changes


def _hold(
    registry: Registry, policy: Policy, done: AuditStamp, timing: str, cohort: CohortFilter
) -> Experiment:
    name = store.free_name(registry.state(), f"hold-{done.at:%Y%m%d}")
    return store.add(registry, entry(name, [Arm("control", timing, 1.0)], cohort, policy, done))
