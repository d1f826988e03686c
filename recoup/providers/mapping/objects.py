"""One JSON object from a provider, such as a webhook's, as an attempt."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec

from recoup.domain.errors import InvalidInputError
from recoup.domain.records import ATTEMPT_IDS, Attempt
from recoup.providers.mapping.amounts import minor_units
from recoup.providers.mapping.fields import FIELD_PARSERS, cell_text, inferred_token, parse_field
from recoup.providers.mapping.layout import Layout, built_in_layouts, normalise_name


def attempt_from(provider: str, report: Mapping[str, Any], **known: Any) -> Attempt | None:
    """A Stripe Charge or an Adyen NotificationRequestItem; None if it reports no attempt.

    `known` fields, such as the ledger's `payment_id` for this charge, outrank the report's.
    """
    layout, cells = built_in_layouts()[provider], _flat(report)
    if any(skip.applies(cells.get(normalise_name(skip.column))) for skip in layout.skip):
        return None
    fields = _read(layout, cells) | {name: v for name, v in known.items() if v is not None}
    if fields.get("amount_minor") == 0:
        return None
    fields.setdefault("payment_id", fields.get("attempt_id"))
    owner = fields.get("customer_id", fields["payment_id"])
    stand_in = inferred_token(owner, fields.get("network"), fields.get("card_last4"))
    fields.setdefault("payment_method_id", fields.get("fingerprint", stand_in))
    try:
        return msgspec.convert(_of_attempt(fields), Attempt)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"{layout.title}: {error}") from None


def fields_from(provider: str, report: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of an attempt that `report` gives, with no stand-in for those it lacks."""
    return _of_attempt(_read(built_in_layouts()[provider], _flat(report)))


def _of_attempt(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: fields[name] for name in Attempt.__struct_fields__ if name in fields}


def _read(layout: Layout, cells: dict[str, str | None]) -> dict[str, Any]:
    texts = {
        name: next(
            filter(None, (s.read(cells.get(normalise_name(s.column))) for s in sources)), None
        )
        for name, sources in layout.sources.items()
    }
    fields: dict[str, Any] = {name: texts.get(name) for name in ATTEMPT_IDS}
    try:
        for step in FIELD_PARSERS:
            name, text = step.name, texts.get(step.name)
            if text or name in layout.defaults:
                fields[name] = parse_field(layout, step, text, *map(fields.get, step.needs))
        if text := texts.get(name := "amount_minor"):
            fields[name] = minor_units(layout, ".", text, None, fields.get("currency"))
        if text := texts.get(name := "attempted_at"):
            fields[name] = _moment(text)
    except ValueError as error:
        raise InvalidInputError(f"{layout.title}: `{name}` {error}") from None
    return {name: value for name, value in fields.items() if value is not None}


def _moment(text: str) -> datetime:
    try:
        is_unix = text.isdigit()
        return datetime.fromtimestamp(int(text), UTC) if is_unix else datetime.fromisoformat(text)
    except (ValueError, OverflowError, OSError):
        raise ValueError("is not a time") from None


def _flat(report: Mapping[str, Any], prefix: str = "") -> dict[str, str | None]:
    cells: dict[str, str | None] = {}
    for name, value in report.items():
        if isinstance(value, Mapping):
            cells |= _flat(value, prefix + normalise_name(name))
        elif value is not None and not isinstance(value, list):
            cells[prefix + normalise_name(name)] = cell_text(value)
    return cells
