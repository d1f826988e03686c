"""Starts and stops experiments."""

import hashlib
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import get_args

import msgspec

from recoup.domain.errors import InvalidInputError
from recoup.domain.records import Method, clean_text, network_name, processor_name
from recoup.evaluation.experiments import store
from recoup.policy_gate.policy import Policy
from recoup.policy_gate.vocabulary import BUCKETS
from recoup.scheduling.arms import (
    BUILT_IN_STRATEGIES,
    COHORT_FIELDS,
    Arm,
    AuditStamp,
    CohortFilter,
    Criteria,
    Experiment,
)
from recoup.training.registry.champions import actor_name, reason_text
from recoup.training.registry.registry import Registry, RegistryState

# Pay comes monthly, so a shorter run would measure only part of the cycle.
MIN_WEEKS, MAX_WEEKS = 4, 52
MAX_ARMS = 6
_SPELLINGS = {"network": network_name, "processor": processor_name}
_CHOICES = {"bucket": [bucket.value for bucket in BUCKETS], "method": list(get_args(Method))}


@dataclass(frozen=True)
class Design:
    """A timing is a version, an alias, `rules`, `fixed` or `provider`.

    `treatments` gives each its share of customers, and `control` has the rest: by default, what
    serves now.
    """

    treatments: Mapping[str, float] = field(default_factory=dict)
    control: str | None = None
    shadows: Sequence[str] = ()
    cohort: Mapping[str, Sequence[str]] = field(default_factory=dict)
    weeks: int = MIN_WEEKS
    criteria: Criteria = field(default_factory=Criteria)
    name: str | None = None


def audit_stamp(
    actor: str | None = None, reason: str | None = None, at: datetime | None = None
) -> AuditStamp:
    return AuditStamp(actor_name(actor), at or datetime.now(UTC), reason_text(reason))


def default_strategy(state: RegistryState, policy: Policy) -> str:
    """The timing of payments that no experiment covers."""
    timing = policy.base.schedule.timing
    return (state.champion or "rules") if timing == "model" else timing


def start(registry: Registry, policy: Policy, design: Design, started: AuditStamp) -> Experiment:
    state = registry.state()
    _check(design)
    arms = _arms(registry, design, design.control or default_strategy(state, policy))
    name = design.name or store.free_name(state, f"{_title(arms)}-{started.at:%Y%m%d}")
    experiment = entry(name, arms, _cohort(design.cohort), policy, started, design)
    for other in store.active(state):
        _refuse_overlap(experiment, other)
    for arm in arms:
        if arm.timing not in BUILT_IN_STRATEGIES:
            registry.load(arm.timing, state)
    store.add(registry, experiment)
    _retire_finished(registry, state, policy, started)
    return experiment


def stop_all(registry: Registry, stopped: AuditStamp) -> list[Experiment]:
    """Ends every experiment and hold that serves traffic. Shadow runs go on."""
    serving = [one for one in store.active(registry.state()) if one.served]
    return [store.stop(registry, one, stopped) for one in serving]


def resolve_strategy(registry: Registry, given: str | int) -> str:
    plain = str(given).strip().lower()
    return plain if plain in BUILT_IN_STRATEGIES else registry.resolve(given).version


def routes_digest(document: Mapping[str, object]) -> str:
    routes = msgspec.json.encode(document.get("routes", []), order="sorted")
    return hashlib.sha256(routes).hexdigest()[:16]


def _check(design: Design) -> None:
    shares, criteria = list(design.treatments.values()), design.criteria
    if not 1 <= len(shares) + len(design.shadows) < MAX_ARMS:
        raise InvalidInputError(f"name 1 to {MAX_ARMS - 1} timings to try or to shadow")
    if design.control and not shares:
        raise InvalidInputError("a shadow run has no control: what serves now goes on serving")
    if not (all(share >= 0.001 for share in shares) and sum(shares) <= 0.999):
        raise InvalidInputError(
            "a share is a fraction such as 0.1; each arm, the control too, needs 0.001 or more"
        )
    if design.weeks not in range(MIN_WEEKS, MAX_WEEKS + 1):
        raise InvalidInputError(
            f"an experiment runs for {MIN_WEEKS} to {MAX_WEEKS} whole weeks, to span a pay cycle"
        )
    if not (abs(criteria.min_lift) <= 100 and math.isfinite(criteria.max_extra_retries or 0)):
        raise InvalidInputError("criteria are numbers, and a lift lies between -100 and 100 points")


def _arms(registry: Registry, design: Design, control: str) -> list[Arm]:
    treated = [
        (resolve_strategy(registry, given), share) for given, share in design.treatments.items()
    ]
    arms = [Arm(f"treatment-{_short(timing)}", timing, share) for timing, share in treated]
    if arms:
        rest = round(1 - sum(arm.share for arm in arms), 9)
        arms.insert(0, Arm("control", resolve_strategy(registry, control), rest))
    if len({arm.timing for arm in arms}) < len(arms):
        raise InvalidInputError(
            f"two arms have the same timing; the control is {arms[0].timing}, and --control"
            " names another"
        )
    shadows = dict.fromkeys(resolve_strategy(registry, given) for given in design.shadows)
    if "provider" in shadows:
        raise InvalidInputError("the provider's times are not known beforehand: it cannot shadow")
    return arms + [Arm(f"shadow-{_short(timing)}", timing, 0.0) for timing in shadows]


def _cohort(given: Mapping[str, Sequence[str]]) -> CohortFilter:
    cohort = {}
    for name, values in given.items():
        if name not in COHORT_FIELDS:
            raise InvalidInputError(f"a cohort goes by {', '.join(COHORT_FIELDS)}; not {name!r}")
        spell, listed = (
            _SPELLINGS.get(name, clean_text),
            [values] if isinstance(values, str) else values,
        )
        cohort[name] = sorted({(spell(value) or "").casefold() for value in listed} - {""})
        choices, letters = _CHOICES.get(name), {"country": 2, "currency": 3}.get(name)
        if not cohort[name]:
            raise InvalidInputError(f"the cohort's {name} needs a value")
        if choices and not set(cohort[name]) <= set(choices):
            raise InvalidInputError(f"a {name} is one of {', '.join(choices)}")
        if letters and any(len(value) != letters for value in cohort[name]):
            raise InvalidInputError(f"a {name} is an ISO code of {letters} letters")
    return cohort


def entry(
    name: str,
    arms: list[Arm],
    cohort: CohortFilter,
    policy: Policy,
    started: AuditStamp,
    design: Design | None = None,
) -> Experiment:
    """With no design, it is a hold."""
    return Experiment(
        name=name,
        arms=arms,
        cohort=cohort,
        weeks=int(design.weeks) if design else None,
        criteria=design.criteria if design else Criteria(),
        policy_version=policy.version,
        policy_digest=policy.digest,
        policy_timing=policy.base.schedule.timing,
        routes_digest=routes_digest(policy.document),
        started=started,
    )


def _refuse_overlap(new: Experiment, old: Experiment) -> None:
    """A payment can be in one served arm only."""
    closed = old.closes_at is not None and old.closes_at <= new.started.at
    shared = new.cohort.keys() & old.cohort.keys()
    apart = any(set(new.cohort[name]).isdisjoint(old.cohort[name]) for name in shared)
    if new.served and old.served and not closed and not apart:
        raise InvalidInputError(
            f"{old.name} {'holds at control' if old.is_pin else 'is running on'} some of the"
            f" same payments; end it with `recoup experiment stop {old.name}`"
        )


def _retire_finished(
    registry: Registry, state: RegistryState, policy: Policy, now: AuditStamp
) -> None:
    """So that replicas do not keep their models loaded for ever."""
    # The second window leaves time for the last outcomes to settle, so the last look still counts.
    longest = timedelta(days=2 * policy.base.ceiling.window_days)
    for old in store.active(state):
        if old.closes_at and old.closes_at + longest < now.at:
            store.stop(registry, old, AuditStamp(now.actor, now.at, "It had finished."))


def _title(arms: list[Arm]) -> str:
    served = [_short(arm.timing) for arm in arms if arm.share]
    return "-".join([*served[1:], "vs", served[0]]) if served else arms[0].name


def _short(timing: str) -> str:
    return timing if timing in BUILT_IN_STRATEGIES else f"v{timing}"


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
