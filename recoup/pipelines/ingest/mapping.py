"""Finds a sheet's layout: a built-in one or the user's. For any other, proposes a mapping file."""

import json
import tomllib
from collections.abc import Sequence
from pathlib import Path

import msgspec

from recoup.domain.errors import InvalidInputError
from recoup.domain.problems import masked_for_display
from recoup.domain.records import Attempt
from recoup.pipelines.ingest.sheet import Sheet
from recoup.providers.mapping.layout import OWN, Layout, built_in_layouts, layout_of, normalise_name

# What people call each field, likeliest first.
_USUAL_NAMES = {
    "attempt_id": "transaction_id txn_id charge_id attempt id transaction txn reference",
    "payment_id": "invoice_id invoice invoice_number order_id order bill_id order_number",
    "payment_method_id": "token card_token card_id payment_token payment_method instrument_id card",
    "attempted_at": "created_at created timestamp datetime transaction_date date time",
    "status": "result outcome state transaction_status",
    "amount_minor": "amount_cents amount_in_cents cents",
    "amount": "total value sum gross price",
    "currency": "currency_code ccy cur",
    "customer_id": "customer account_id user_id subscriber_id client_id member_id user client",
    "decline_code": "decline_reason failure_code error_code failure_reason reason error",
    "response_code": "network_response_code issuer_response_code return_code",
    "network": "brand card_brand card_type scheme",
    "country": "card_country issuer_country",
    "issuer": "bank issuer_name issuing_bank",
    "processor": "gateway psp provider",
}
_NEEDED = (
    ("attempt_id",),
    ("attempted_at",),
    ("status",),
    ("amount_minor", "amount"),
    ("currency",),
)


def layouts_for(mapping: str | Path | None) -> list[Layout]:
    """In the order in which they are tried."""
    return [*([_load(Path(mapping))] if mapping else []), *built_in_layouts().values()]


def guessed_columns(header: Sequence[str]) -> dict[str, str]:
    unused, guessed = {normalise_name(name): name for name in header}, {}
    for field in (*Attempt.__struct_fields__, "amount"):
        if normalise_name(field) in unused:
            guessed[field] = unused.pop(normalise_name(field))
    for field, names in _USUAL_NAMES.items():
        usual = next((name for name in map(normalise_name, names.split()) if name in unused), None)
        if usual and field not in guessed:
            guessed[field] = unused.pop(usual)
    return guessed


def may_hold_attempts(sheet: Sheet, layouts: Sequence[Layout]) -> bool:
    """Whether a sheet of no known layout is too like a log to be passed over."""
    guessed = guessed_columns(sheet.header)
    found = sum(any(field in guessed for field in fields) for fields in _NEEDED)
    return found >= len(_NEEDED) - 1 or _nearest(sheet, layouts) is not None


def unknown_layout(sheet: Sheet, layouts: Sequence[Layout]) -> InvalidInputError:
    if not sheet.keys:
        return InvalidInputError(f"{sheet.name} is empty; export it again")
    mapped = layouts[0] is not built_in_layouts()[OWN]
    nearest = layouts[0] if mapped else _nearest(sheet, layouts)
    cause = "its columns are not those of Recoup, Stripe, Adyen, Recurly or Braintree"
    if nearest:
        lacking = ", ".join(f"`{name}`" for name in nearest.lacks(sheet.keys))
        cause = f"to be read as {nearest.title}, it lacks {lacking}"
    columns = ", ".join(json.dumps(name, ensure_ascii=False) for name in sheet.header[:60] if name)
    proposal = "" if mapped else f"\n\n{_proposal(sheet.header)}"
    return InvalidInputError(
        f"{sheet.name}: {cause}. It has {masked_for_display(columns)}."
        f"{masked_for_display(proposal)}"
    )


def _nearest(sheet: Sheet, layouts: Sequence[Layout]) -> Layout | None:
    """A layout of attempts that the sheet would have with one more column."""
    near = (one for one in layouts if one.holds == "attempts" and len(one.known_by) > 3)
    return next((layout for layout in near if len(layout.lacks(sheet.keys)) == 1), None)


def _proposal(header: Sequence[str]) -> str:
    guessed = guessed_columns(header)
    lines = [f"{field} = {json.dumps(name, ensure_ascii=False)}" for field, name in guessed.items()]
    for fields in (*_NEEDED, ("payment_id",), ("payment_method_id",)):
        if not any(field in guessed for field in fields):
            lines.append(f'# {fields[-1]} = "which column?"')
    return "\n".join(
        [
            "Check this guess, save it as mapping.toml, and pass --mapping mapping.toml:",
            "",
            "[columns]",
            *lines,
            "",
            "[values.status]",
            'approved = "succeeded"',
            'declined = "failed"',
        ]
    )


def _load(path: Path) -> Layout:
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
        layout = layout_of({"title": f"the mapping in {path}"} | table)
        return _known_by_its_columns(layout, list(table.get("columns", ())))
    except OSError as error:
        raise InvalidInputError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        cause = str(error).replace("Object contains unknown field", "unknown key")
        raise InvalidInputError(f"{path}: {cause.replace('`$.', '`')}") from None


def _known_by_its_columns(layout: Layout, mapped: Sequence[str]) -> Layout:
    """Every field that the user maps must be there: a misspelt name would lose it silently."""
    for fields in _NEEDED if layout.holds == "attempts" else [("payment_method_id",)]:
        if not any(field in layout.sources or field in layout.defaults for field in fields):
            raise ValueError(f"[columns] needs `{'` or `'.join(fields)}`")
    needs = [tuple(source.column for source in layout.sources[name]) for name in mapped]
    skips = () if layout.known_by else (skip.column for skip in layout.skip)
    return msgspec.structs.replace(layout, known_by=(*layout.known_by, *needs, *skips))
