"""Validity checks: sample ratio mismatch, arms not served, and changes during the experiment."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from recoup.domain.times import to_datetime
from recoup.evaluation.experiments.enrolment import Enrolment
from recoup.evaluation.experiments.lifecycle import routes_digest
from recoup.evaluation.experiments.results import Flag
from recoup.evaluation.experiments.sequential import WEEK
from recoup.evaluation.outcomes.payments import Outcomes
from recoup.evaluation.outcomes.served import ServingRecords

# The test is repeated in every report, so its threshold is strict.
SAMPLE_RATIO_P = 0.001
_MAX_NONCOMPLIANCE = 0.05
_MAX_PROCESSOR_SHIFT, _MIN_WEEKLY_FAILURES = 0.2, 200


def sample_ratio_p(enrolment: Enrolment) -> float | None:
    """Return the p-value of a chi-squared test of the arms' sizes against their shares.

    It counts customers rather than payments, because an arm may change how often payments fail.
    """
    shares = np.array([arm.share for arm in enrolment.experiment.served])
    arms = enrolment.failed.drop_duplicates("customer")["arm"].to_numpy()
    if not enrolment.randomised or len(shares) < 2 or len(arms) * shares.min() < 5:
        return None
    expected, observed = len(arms) * shares, np.bincount(arms, minlength=len(shares))[: len(shares)]
    return float(chdtrc(len(shares) - 1, np.sum((observed - expected) ** 2 / expected)))


def flags_of(enrolment: Enrolment, outcomes: Outcomes, served: ServingRecords | None) -> list[Flag]:
    flags = [
        *_assignment_flags(enrolment),
        *_serving_flags(enrolment),
        *_change_flags(enrolment, outcomes, served),
    ]
    if unpriced := int(enrolment.failed["value"].isna().sum()):
        detail = f"{unpriced:,} payments are left out of net value: their currency has no usd_rate."
        flags.append(Flag("no_rate", detail))
    return flags


def _assignment_flags(enrolment: Enrolment) -> Iterator[Flag]:
    if not enrolment.randomised:
        detail = (
            "Recoup did not assign these arms, so it cannot tell whether they were random, and"
            " payments that name no arm are left out."
        )
        yield Flag("not_drawn", detail, invalidates=True)
    p = sample_ratio_p(enrolment)
    if p is not None and p < SAMPLE_RATIO_P:
        detail = (
            f"The arms' sizes are not those planned (p = {p:.1g}): one arm's payments may be"
            " missing from the records."
        )
        yield Flag("sample_ratio", detail, invalidates=True)


def _serving_flags(enrolment: Enrolment) -> Iterator[Flag]:
    experiment, failed, decisions = enrolment.experiment, enrolment.failed, enrolment.decisions
    if not experiment.served:
        return
    if failed["retries"].any() and not failed["on_record"].any():
        detail = "No record names this experiment's arms, so nothing shows that they were served."
        yield Flag("not_served", detail, invalidates=True)
    elif decisions is not None:
        timed = decisions[decisions["timing_method"].notna()]
        for noncompliant, how in (
            (timed["experiment"] != experiment.name, "were timed outside the experiment"),
            (timed["timing_method"] == "proposed", "were at times that billing proposed"),
            (timed["fallback"] == "model_failed", "were timed without their model, as it failed"),
        ):
            if noncompliant.mean() > _MAX_NONCOMPLIANCE:
                detail = (
                    f"{noncompliant.mean():.0%} of retries {how}, which dilutes the difference."
                )
                yield Flag("not_served", detail)


def _change_flags(
    enrolment: Enrolment, outcomes: Outcomes, served: ServingRecords | None
) -> Iterator[Flag]:
    experiment, decisions = enrolment.experiment, enrolment.decisions
    if served and decisions is not None:
        firsts = decisions.drop_duplicates("policy_digest")
        used = [
            (digest, served.policies[digest], f"from {to_datetime(at):%Y-%m-%d}")
            for digest, at in zip(firsts["policy_digest"], firsts["at"], strict=True)
        ]
        if moved := int((decisions["route"] == "failover").sum()):
            yield Flag(
                "routing_changed", f"An outage moved {moved:,} retries to another processor."
            )
    else:
        policy = outcomes.policy
        used = [(policy.digest, policy, "in this report")] if enrolment.randomised else []
    for digest, policy, when in used:
        if digest != experiment.policy_digest:
            detail = (
                f"The policy at launch was {experiment.policy_version}"
                f" ({experiment.policy_digest[:8]}), and {when} it was {policy.version}"
                f" ({digest[:8]})."
            )
            yield Flag("policy_changed", detail)
    if rerouted := [
        when for _, p, when in used if routes_digest(p.document) != experiment.routes_digest
    ]:
        yield Flag("routing_changed", f"The route pairs {rerouted[0]} were not those at launch.")
    yield from _processor_shift(enrolment.failed, outcomes)


def _processor_shift(failed: pd.DataFrame, outcomes: Outcomes) -> Iterator[Flag]:
    """Detect a change in the merchant's own routing, from where first attempts were sent."""
    if len(failed) < 2 * _MIN_WEEKLY_FAILURES:
        return
    processors = outcomes.log.attempts["processor"].array.take(failed["row"].to_numpy())
    weeks = (failed["at"] - failed["at"].min()).to_numpy() // WEEK
    counts = pd.get_dummies(processors).groupby(weeks).sum()
    sizes = np.bincount(weeks)[counts.index]
    shares = counts.div(sizes, axis=0)[sizes >= _MIN_WEEKLY_FAILURES]
    for name in shares.columns[shares.max() - shares.min() > _MAX_PROCESSOR_SHIFT]:
        detail = (
            f"The share of failures at {name} ranged from {shares[name].min():.0%} to"
            f" {shares[name].max():.0%} between weeks."
        )
        yield Flag("routing_changed", detail)
