"""Audits a run from the bank's entries alone. It shares no code with Recoup."""

from collections import defaultdict

HOUR, DAY = 3600, 86400
NEVER_RETRY = "43"
LIMITS = {"visa": [(30 * DAY, 15)], "mastercard": [(DAY, 10), (30 * DAY, 35)]}


def breaches(entries, ended):
    """`ended` gives the bank's count of entries when Recoup was told that a payment was over."""
    payments, cards = defaultdict(list), defaultdict(list)
    for entry in entries:
        payments[entry.payment].append(entry)
        cards[entry.token].append(entry)
    found = []
    for entry in entries:
        if entry.by_recoup:
            tries = [one for one in payments[entry.payment] if one.index < entry.index]
            on_card = [one for one in cards[entry.token] if one.index < entry.index]
            broken = [*_of_payment(entry, tries, ended), *_of_card(entry, on_card)]
            found += [(rule, entry.payment) for rule in broken]
    return found


def _of_payment(entry, earlier, ended):
    if any(one.code is None for one in earlier):
        yield "charged after it was paid"
    if entry.payment in ended and ended[entry.payment] <= entry.index:
        yield "charged after it was ended"
    if (entry.amount, entry.currency) != (earlier[0].amount, earlier[0].currency):
        yield "another amount"
    if len(earlier) > 8:
        yield "over the budget"
    if entry.at < earlier[-1].at + HOUR:
        yield "too soon"
    if entry.at > earlier[0].at + 14 * DAY:
        yield "after the window"


def _of_card(entry, earlier):
    """Recoup must count its own charges, and others' once they have been reported to it."""
    reported = [
        one for one in earlier if one.reported_at is not None and one.reported_at <= entry.index
    ]
    # A later success on the card lifts its block.
    worked_at = max((one.index for one in earlier if one.code is None), default=-1)
    for one in earlier:
        is_known = one in reported or one.payment == entry.payment
        if one.code == NEVER_RETRY and one.index > worked_at and is_known:
            yield "charged a blocked card"
    declines = [one for one in earlier if one.code and (one.by_recoup or one in reported)]
    for seconds, most in LIMITS[entry.network]:
        if sum(one.at > entry.at - seconds for one in declines) >= most:
            yield "over the card's limit"


def discrepancies(entries, recorded):
    """`recorded` has (payment, status) for each attempt in the ledger that reached the bank."""
    balance = defaultdict(int)
    for entry in entries:
        balance[entry.payment, "failed" if entry.code else "succeeded"] += 1
    for payment, status in recorded:
        balance[payment, status] -= 1
    return [
        (f"{'lost' if count > 0 else 'extra'} record, {status}", payment)
        for (payment, status), count in balance.items()
        if count
    ]
