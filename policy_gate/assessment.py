"""Replays a log's attempts through the rules, a column at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from policy_gate.counters import count_declines
from policy_gate.daily import daily_bars
from policy_gate.fold import answer
from policy_gate.grouping import alike, combinations
from policy_gate.history import NONE, History
from policy_gate.kernel import Array
from policy_gate.policy import Policy
from policy_gate.reasons import Reason
from policy_gate.rules import NO_FAILURE, RULES
from policy_gate.standing import STANDING, Standing
from policy_gate.terms import Terms
from policy_gate.times import FOREVER


class Assessment(NamedTuple):
    """Row `k` of `standings` falls under `terms[which[k]]`."""

    standings: Array
    terms: list[Terms]
    which: Array


class Breach(NamedTuple):
    """The rows of an assessment whose attempt broke one rule."""

    rule_id: str
    reason: Reason
    binding: bool
    rows: Array


def replay(history: History, policy: Policy, places: Array) -> Assessment:
    """How things stood just before each attempt at `places`, which must be in order."""
    facts, standings = history.facts, np.zeros(len(places), STANDING)
    asked = facts.take(places)
    standings["now"] = standings["known_by"] = asked["at"]
    standings["seen"], standings["dunning_ends_at"] = places, FOREVER
    standings["payment"], standings["token"] = asked["payment"], asked["token"]
    standings["manual"], standings["amount_due"] = asked["manual"], asked["amount"]
    standings["profile"] = np.where(asked["described"], asked["profile"], NONE)
    counted_before = answer(history, standings)
    np.copyto(standings["profile"], asked["profile"], where=standings["profile"] == NONE)
    terms, which = shared_terms(
        history, policy, standings["profile"], standings["bucket"], standings["now"]
    )
    count_declines(facts, counted_before, standings, terms, which)
    return Assessment(standings, terms, which)


def breaches(history: History, assessment: Assessment) -> Iterator[Breach]:
    """Every rule that the replayed attempts broke. A rule may come up once for each terms."""
    order = np.argsort(assessment.which, kind="stable")
    groups = np.split(order, np.cumsum(np.bincount(assessment.which))[:-1])
    for terms, rows in zip(assessment.terms, groups, strict=False):
        block = assessment.standings.take(rows)
        s = Standing(*(np.ascontiguousarray(block[name]) for name in Standing._fields))
        # The details that this very attempt brings answer whatever stopped the ones before.
        unchanged = ~history.facts["details_changed"][s.seen]
        s = s._replace(
            block=np.where(unchanged, s.block, NONE),
            block_is_binding=s.block_is_binding & unchanged,
            bucket=np.where(unchanged, s.bucket, NONE),
        )
        for breach in _broken(s, terms):
            if breach.rows.any():
                yield breach._replace(rows=rows[breach.rows])


def _broken(s: Standing, terms: Terms) -> Iterator[Breach]:
    """Here `rows` is a mask."""
    for rule in RULES:
        if rule is not NO_FAILURE:
            start, end = rule.bar(s, terms)
            inside = (start < s.now) & (s.now < end)
            yield Breach(rule.name(terms), rule.reason, rule.binds(terms), inside)
    for manual in (False, True):
        asked = (s.manual == manual) & (s.first_failed_at < FOREVER)
        for daily in daily_bars(terms, s.now.min(), s.now.max(), manual, exact=False):
            starts, ends = np.array(daily.bars, np.int64).reshape(-1, 2).T
            begun, ended = (
                np.searchsorted(starts, s.now),
                np.searchsorted(np.sort(ends), s.now, "right"),
            )
            yield Breach(daily.rule_id, daily.reason, daily.binding, asked & (begun > ended))


def shared_terms(
    history: History, policy: Policy, profiles: Array, buckets: Array, times: Array
) -> tuple[list[Terms], Array]:
    """The distinct terms, and each row's place among them."""
    eras = np.searchsorted(policy.era_starts, times, "right")
    kinds = alike(history.profiles)[profiles], buckets, eras
    which, examples = combinations(kinds)
    numbers: dict[Terms, int] = {}
    shared = [
        numbers.setdefault(history.terms(policy, *kind), len(numbers))
        for kind in zip(*(column[examples].tolist() for column in kinds), strict=True)
    ]
    return list(numbers), np.array(shared, np.int64)[which]
