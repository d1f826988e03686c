"""Reads every sheet of a log, and makes one log of them."""

from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from recoup.domain.errors import InvalidInputError
from recoup.domain.log import Log
from recoup.domain.masking import mask
from recoup.domain.output import pluralise
from recoup.domain.problems import InvalidLogError, Origins, Problem, problem
from recoup.pipelines.ingest import inference
from recoup.pipelines.ingest.attempts import read_fields, read_rows
from recoup.pipelines.ingest.cells import Cells
from recoup.pipelines.ingest.column import Column
from recoup.pipelines.ingest.events import each_once, read_events
from recoup.pipelines.ingest.joining import joined, without_copies
from recoup.pipelines.ingest.options import ReadOptions
from recoup.pipelines.ingest.part import Part, combined, frame_from
from recoup.pipelines.ingest.reversals import reversals
from recoup.pipelines.ingest.sheet import Loading
from recoup.policy_gate.policy import Policy

# The gate walks a payment's attempts once for each of them.
MAX_ATTEMPTS_A_PAYMENT = 1000

# Optional fields that the timing model gains most from, and what each gives it.
_HELPFUL = {
    ("decline_code", "response_code"): "why attempts failed; without it nothing may be retried",
    ("customer_id",): "each customer's pay rhythm",
    ("country", "timezone"): "local time, paydays and holidays",
    ("network",): "each network's limits",
    ("issuer",): "issuers' hours and cool-offs",
    ("funding",): "debit against credit",
}


def read_whole(
    sheets: Sequence[Loading],
    options: ReadOptions,
    policy: Policy,
    notes: list[str],
    pool: Executor,
) -> Log:
    parts, cards = _read_sheets(sheets, options, notes)
    part = combined(parts.pop("attempt"))
    reports, part = len(part.origins.rows), without_copies(part)
    notes += inference.add_cards(part, cards)
    notes += inference.link_renewals(part)
    notes += inference.link_payments(part)
    inference.mark_verified_updates(part, parts["update"])
    notes += inference.name_tokens(part)
    inference.mark_changed_details(part)
    taken_back, of_reversals = reversals(part, parts["refund"])
    notes += [*inference.changes(part), *of_reversals]
    events, of_events = (
        read_events(Path(options.events), options, pool) if options.events else ([], [])
    )
    # The file of events has the last word, or one refund would count twice.
    stated = {(event.type, event.payment_id) for event in events}
    events = each_once([*events, *(e for e in taken_back if (e.type, e.payment_id) not in stated)])
    part = joined(part, events, policy)
    frame, origins = frame_from(part), part.origins
    if repeats := reports - len(frame):
        notes.append(f"Joined {pluralise(repeats, 'repeated report')} to their attempts")
    del part
    pa.default_memory_pool().release_unused()
    notes += [*of_events, *_linking(frame, origins), *_absent(frame)]
    return Log(frame, events, [mask(note) for note in notes], origins)


def _read_sheets(
    sheets: Sequence[Loading], options: ReadOptions, notes: list[str]
) -> tuple[dict[str, list[Part]], list[dict[str, Column]]]:
    parts: dict[str, list[Part]] = {"attempt": [], "refund": [], "update": []}
    cards, problems = [], list[Problem]()
    for loading in sheets:
        sheet, layout, cells = loading.sheet, loading.layout, Cells(loading, options)
        if layout.holds == "cards":
            cards.append(read_fields(cells, only=(*inference.CARD_FIELDS, "processor")))
        else:
            for kind, part in read_rows(cells):
                parts[kind].append(part)
        what = pluralise(cells.size, "card" if layout.holds == "cards" else "attempt")
        notes += [f"Read {what} from {sheet.name}, as {layout.title}", *cells.notes]
        notes += cells.unread() if layout.literal else []
        problems += cells.problems
    if problems:
        raise InvalidLogError(problems)
    if not any(len(part.origins.rows) for part in parts["attempt"]):
        raise InvalidInputError("\n".join(["the log holds no attempts", *notes]))
    return parts, cards


def _linking(frame: pd.DataFrame, origins: Origins) -> list[str]:
    payments = frame["payment_id"].cat
    attempts = np.bincount(payments.codes)
    if attempts.max() > MAX_ATTEMPTS_A_PAYMENT:
        rows = np.flatnonzero(payments.codes == attempts.argmax())
        remedy = (
            f"has {len(rows):,} attempts, and the limit is {MAX_ATTEMPTS_A_PAYMENT:,}; "
            "the column must name one invoice, not a plan or a placeholder"
        )
        example = payments.categories[int(attempts.argmax())]
        raise InvalidLogError([problem(origins, rows, "payment_id", example, remedy)])
    if attempts.max() == 1 and (frame["status"] == "failed").any():
        return ["No payment has a second attempt. If there were retries, they cannot be linked"]
    return []


def _absent(frame: pd.DataFrame) -> list[str]:
    absent = [
        f"{' or '.join(names)} ({gain})"
        for names, gain in _HELPFUL.items()
        if not any(len(frame[name].cat.categories) for name in names)
    ]
    return [f"Absent, and of most help to the model: {'; '.join(absent)}"] if absent else []
