"""What an export leaves unsaid and its other columns, or its table of cards, can tell."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recoup.domain.output import pluralise
from recoup.domain.times import DAY
from recoup.numeric.arrays import Array
from recoup.pipelines.ingest.column import EMPTY, Column, each, first_filled, stacked
from recoup.pipelines.ingest.part import Part, combined
from recoup.providers.mapping.fields import inferred_token
from recoup.providers.mapping.layout import CARD_DETAILS

CARD_FIELDS = ("network", "funding", "country", "issuer", "fingerprint")
# Longer than most waits between retries, and shorter than from the last to the next monthly bill.
_LONGEST_WAIT = 12 * DAY


def add_cards(part: Part, tables: Sequence[dict[str, Column]]) -> list[str]:
    """Fill what the attempts lack from tables of cards. Like the rest here, returns notes."""
    if not tables:
        return []
    cards = {
        name: stacked([t[name] for t in tables]) for name in ("payment_method_id", *CARD_FIELDS)
    }
    tokens = part.columns["payment_method_id"]
    found = np.zeros(len(tokens.codes), bool)
    for name in CARD_FIELDS:
        saying = np.flatnonzero(cards[name].filled)
        listed = cards["payment_method_id"].take(saying).cells()
        index = pc.index_in(tokens.values, listed).fill_null(EMPTY).to_numpy()
        codes = np.append(cards[name].codes[saying], EMPTY)[tokens.spread(index, EMPTY)]
        part.columns[name] = first_filled([part.columns[name], Column(codes, cards[name].values)])
        found |= codes != EMPTY
    return [
        f"Found the card of {found.sum():,} of {pluralise(len(found), 'attempt')} among the cards"
    ]


def link_renewals(part: Part) -> list[str]:
    """With no invoice, a subscription's charge retries a recent failure for the same amount."""
    columns, at = part.columns, part.times["attempted_at"]
    ids, plans = columns["attempt_id"], columns["subscription_id"]
    rows = np.flatnonzero(plans.filled & ~columns["payment_id"].filled)
    if not len(rows):
        return []
    paid = part.succeeded
    rows = rows[np.lexsort((paid[rows], ids.codes[rows], at[rows], plans.codes[rows]))]
    before, after = rows[:-1], rows[1:]
    follows = ~paid[before] & (at[after] - at[before] <= _LONGEST_WAIT)
    for same in (plans, columns["amount_minor"], columns["currency"]):
        follows &= same.codes[before] == same.codes[after]
    # Overlapping exports may report one attempt twice.
    starts = np.append(True, ~follows & (ids.codes[before] != ids.codes[after]))
    codes = np.full(len(at), EMPTY, np.int32)
    codes[rows] = ids.codes[rows[starts]][np.cumsum(starts) - 1]
    columns["payment_id"] = first_filled([columns["payment_id"], Column(codes, ids.values)])
    return [
        f"No invoice or order is named for {pluralise(len(rows), 'attempt')} on subscriptions. One "
        f"within {_LONGEST_WAIT // DAY} days of a failure for the same amount counts as its retry"
    ]


def link_payments(part: Part) -> list[str]:
    columns = part.columns
    unlinked = int((~columns["payment_id"].filled).sum())
    if not unlinked:
        return []
    columns["payment_id"] = first_filled([columns["payment_id"], columns["attempt_id"]])
    return [
        f"No invoice, payment intent or order is named for {pluralise(unlinked, 'attempt')}, so "
        "retries among them cannot be linked and each counts as a payment of its own. "
        "Export that column, or name yours in a --mapping file"
    ]


def name_tokens(part: Part) -> list[str]:
    columns = part.columns
    tokens = first_filled([columns["payment_method_id"], columns["fingerprint"]])
    rows = np.flatnonzero(~tokens.filled)
    if len(rows):
        customers = columns["customer_id"].take(rows)
        owners = first_filled([customers, columns["payment_id"].take(rows)]).compact()
        details = (columns[name].take(rows) for name in ("network", "card_last4"))
        named, _ = each(inferred_token, owners, *details)
        codes = np.full(len(tokens.codes), EMPTY, np.int32)
        codes[rows] = named.codes
        tokens = first_filled([tokens, Column(codes, named.values)])
    columns["payment_method_id"] = tokens
    note = (
        f"No payment method is named for {pluralise(len(rows), 'attempt')}. "
        "Cards were told apart by "
        "customer, network and any last four digits, so a replaced card may pass for the old one"
    )
    return [note] if len(rows) else []


def mark_verified_updates(part: Part, updates: Sequence[Part]) -> None:
    """A card that was verified between two attempts had just been entered anew."""
    if not updates:
        return
    checks, size = combined(updates), len(part.origins.rows)
    parts = (checks.take(np.flatnonzero(checks.succeeded)), part)
    owners = ("payment_method_id", "customer_id")
    owner = stacked([first_filled([one.columns[name] for name in owners]) for one in parts]).codes
    order = np.lexsort((np.concatenate([one.times["attempted_at"] for one in parts]), owner))
    indices = np.flatnonzero((order >= len(order) - size) & (owner[order] != EMPTY))
    before, after = order[indices[:-1]], order[indices[1:]]
    changed = np.zeros(len(order), bool)
    changed[after] = (owner[before] == owner[after]) & (np.diff(indices) > 1)
    _mark(part, changed[len(order) - size :])


def mark_changed_details(part: Part) -> None:
    """A token whose card's number, expiry or brand differs from the attempt before is updated."""
    columns = part.columns
    details = [columns[name] for name in CARD_DETAILS if len(columns[name].values) > 1]
    if not details:
        return
    token = columns["payment_method_id"].codes
    order, changed = np.lexsort((part.times["attempted_at"], token)), np.zeros(len(token), bool)
    for detail in details:
        known = order[detail.filled[order]]
        before, after = known[:-1], known[1:]
        changed[after] |= (token[before] == token[after]) & (
            detail.codes[before] != detail.codes[after]
        )
    _mark(part, changed)


def changes(part: Part) -> list[str]:
    count = int(part.columns["details_changed"].numbers().sum())
    return [f"The card had been updated before {pluralise(count, 'attempt')}"] if count else []


def _mark(part: Part, changed: Array) -> None:
    flags = changed | (part.columns["details_changed"].numbers() > 0)
    part.columns["details_changed"] = Column(flags.view(np.int8), pa.array([False, True]))
