"""Reasons to doubt an experiment: an uneven split, arms not served, and changes meanwhile."""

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
from recoup.evaluation.outcomes.served import Served

# The check is repeated at every report, so it takes strong evidence.
SAMPLE_RATIO_P = 0.001
_STRAYS = 0.05
_PROCESSOR_SHIFT, _BUSY_WEEK = 0.2, 200


def sample_ratio_p(enrolment: Enrolment) -> float | None:
    """Chi-squared on customers, not payments: an arm may well change how often payments fail."""
    shares = np.array([arm.share for arm in enrolment.experiment.served])
    arms = enrolment.failed.drop_duplicates("customer")["arm"].to_numpy()
    if not enrolment.drawn or len(shares) < 2 or len(arms) * shares.min() < 5:
        return None
    expected, seen = len(arms) * shares, np.bincount(arms, minlength=len(shares))[: len(shares)]
    return float(chdtrc(len(shares) - 1, np.sum((seen - expected) ** 2 / expected)))


def flags_of(enrolment: Enrolment, outcomes: Outcomes, served: Served | None) -> list[Flag]:
    flags = [*_assignment(enrolment), *_serving(enrolment), *_changes(enrolment, outcomes, served)]
    if unpriced := int(enrolment.failed["value"].isna().sum()):
        detail = f"{unpriced:,} payments are left out of net value: their currency has no usd_rate."
        flags.append(Flag("no_rate", detail))
    return flags


def _assignment(enrolment: Enrolment) -> Iterator[Flag]:
    if not enrolment.drawn:
        detail = (
            "Recoup did not draw these arms, so it cannot tell whether they were random, and"
            " payments that name no arm are left out."
        )
        yield Flag("not_drawn", detail, spoils=True)
    p = sample_ratio_p(enrolment)
    if p is not None and p < SAMPLE_RATIO_P:
        detail = (
            f"The arms' sizes are not those planned (p = {p:.1g}): one arm's payments may be"
            " missing from the records."
        )
        yield Flag("sample_ratio", detail, spoils=True)


def _serving(enrolment: Enrolment) -> Iterator[Flag]:
    experiment, failed, decisions = enrolment.experiment, enrolment.failed, enrolment.decisions
    if not experiment.served:
        return
    if failed["retries"].any() and not failed["on_record"].any():
        detail = "No record names this experiment's arms, so nothing shows that they were served."
        yield Flag("not_served", detail, spoils=True)
    elif decisions is not None:
        timed = decisions[decisions["timing_method"].notna()]
        for strayed, how in (
            (timed["experiment"] != experiment.name, "were timed outside the experiment"),
            (timed["timing_method"] == "proposed", "were at times that billing proposed"),
            (timed["fallback"] == "model_failed", "fell back to the rules as a model failed"),
        ):
            if strayed.mean() > _STRAYS:
                detail = f"{strayed.mean():.0%} of retries {how}, which blurs the difference."
                yield Flag("not_served", detail)


def _changes(enrolment: Enrolment, outcomes: Outcomes, served: Served | None) -> Iterator[Flag]:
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
        used = [(policy.digest, policy, "in this report")] if enrolment.drawn else []
    for digest, policy, when in used:
        if digest != experiment.policy_digest:
            detail = (
                f"The policy at launch was {experiment.policy_version}"
                f" ({experiment.policy_digest[:8]}), and {when} it was {policy.version}"
                f" ({digest[:8]})."
            )
            yield Flag("policy_changed", detail)
    if rerouted := [w for _, p, w in used if routes_digest(p.document) != experiment.routes_digest]:
        yield Flag("routing_changed", f"The route pairs {rerouted[0]} were not those at launch.")
    yield from _processor_shift(enrolment.failed, outcomes)


def _processor_shift(failed: pd.DataFrame, outcomes: Outcomes) -> Iterator[Flag]:
    """The merchant's own routing shows only in where first attempts go."""
    if len(failed) < 2 * _BUSY_WEEK:
        return
    processors = outcomes.log.attempts["processor"].array.take(failed["row"].to_numpy())
    weeks = (failed["at"] - failed["at"].min()).to_numpy() // WEEK
    counts = pd.get_dummies(processors).groupby(weeks).sum()
    sizes = np.bincount(weeks)[counts.index]
    shares = counts.div(sizes, axis=0)[sizes >= _BUSY_WEEK]
    for name in shares.columns[shares.max() - shares.min() > _PROCESSOR_SHIFT]:
        detail = (
            f"The share of failures at {name} ranged from {shares[name].min():.0%} to"
            f" {shares[name].max():.0%} between weeks."
        )
        yield Flag("routing_changed", detail)
