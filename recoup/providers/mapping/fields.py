"""Reads one field's text into the value that `Attempt` keeps.

A webhook calls these once, and a file once for each distinct value. Each raises a ValueError that
finishes a sentence about the cell.
"""

import hashlib
import re
import unicodedata
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, get_args

import msgspec

from recoup.domain.records import Attempt, Method, Status, clean_text, network_name, processor_name
from recoup.domain.times import known_zone
from recoup.providers.mapping.layout import CARD_DIGITS, Layout, normalise_name

# How databases and spreadsheets write "nothing". `NA` is Namibia.
BLANKS = ("", "null", "NULL", "None", "nan", "NaN", "NaT", "N/A", "n/a", "#N/A", "\\N", "<NA>")

_TYPES = {field.name: field.type for field in msgspec.structs.fields(Attempt)}
_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0"), False
)


class FieldParser(NamedTuple):
    """`read` gets the field's text, and then the finished values of the fields it `needs`."""

    name: str
    read: Callable[..., Any]
    needs: tuple[str, ...] = ()


def cell_text(value: object) -> str | None:
    """A JSON or spreadsheet value as a CSV file would hold it."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    elif isinstance(value, float) and abs(value) >= 1e15:
        # A float this large has lost digits, and must not pass for an id.
        value = f"{value:E}"
    elif isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    elif isinstance(value, dict):
        value = msgspec.json.encode(value, enc_hook=str).decode()
    text = str(value).lower() if isinstance(value, bool) else str(value).strip()
    return None if text in BLANKS else text


def flag(text: str | None) -> bool:
    if text is not None and normalise_name(text) not in _FLAGS:
        raise ValueError("is neither true nor false")
    return text is not None and _FLAGS[normalise_name(text)]


def one_of(words: tuple[str, ...], default: str | None = None) -> Callable[[str | None], Any]:
    spelt = {normalise_name(word): word for word in words}

    def read(text: str | None) -> str | None:
        word = default if text is None else spelt.get(normalise_name(text))
        if word is None:
            raise ValueError(f"is not one of {', '.join(words)}")
        return word

    return read


def inferred_token(owner: str | None, network: str | None, last4: str | None) -> str:
    """For a report with no token. The `owner` is the customer, or else the payment."""
    card = f"{owner}\n{network}\n{last4}"
    return f"inferred_x{hashlib.sha256(card.encode()).hexdigest()[:20]}"


def parse_field(layout: Layout, step: FieldParser, text: str | None, *needed: Any) -> Any:
    # An export may give an approval a code, as Stripe does a payment that it sends to review.
    if step.name == "decline_code" and needed == ("succeeded",) and not layout.literal:
        return None
    return step.read(layout.translate(step.name, text), *needed)


def _text(text: str | None) -> Any:
    kept = clean_text(
        text and unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")
    )
    return _checked("issuer", kept, "has a line break, a control character or over 255 characters")


def _word(text: str | None) -> Any:
    """A name that rules look up, where `visa.` would escape them."""
    return _text(text and unicodedata.normalize("NFKC", text).rstrip("."))


def _checked(name: str, value: object, complaint: str) -> Any:
    try:
        return msgspec.convert(value, _TYPES[name], strict=False)
    except msgspec.ValidationError:
        raise ValueError(complaint) from None


def _currency(text: str | None) -> str:
    return str(
        _checked("currency", normalise_name(text or ""), "is not a currency code such as USD")
    ).upper()


def _country(text: str | None) -> str | None:
    name = normalise_name(text or "unknown")
    if name == "unknown":
        return None
    if len(name) == 2 and name.isascii() and name.isalpha():
        return "GB" if name == "uk" else name.upper()
    if name not in _countries():
        raise ValueError("is not a country code such as US")
    return _countries()[name]


@cache
def _countries() -> dict[str, str]:
    from holidays.registry import COUNTRIES

    names = {normalise_name(name): entry[1] for entry in COUNTRIES.values() for name in entry}
    return names | {"unitedstatesofamerica": "US"}


def _zone(text: str | None) -> str | None:
    if text is not None and not known_zone(text):
        raise ValueError("is not an IANA zone such as Europe/Berlin")
    return text and known_zone(text)


def _funding(text: str | None) -> Any:
    return None if normalise_name(text or "unknown") == "unknown" else _known_funding(text)


def _code(text: str | None, *_: object) -> Any:
    """A column with gaps passes through floats on its way out of pandas."""
    return _word(text and re.sub(r"^(\d+)\.0$", r"\1", text))


def _two_digit_code(text: str | None, method: str | None = "card") -> Any:
    """A spreadsheet makes `5` of `05`. Only Bacs has codes of one digit."""
    code = _code(text)
    return code.zfill(2) if code and code.isdigit() and method != "bacs_debit" else code


def _digits(text: str | None) -> str | None:
    """At most the last four, so that a whole card or account number goes no further."""
    return re.sub(r"\.0$|\D", "", text or "")[-4:].lstrip("0") or None


def _propensity(text: str | None) -> Any:
    return _checked("propensity", text and text.replace(",", "."), "is not a number from 0 to 1")


_known_funding = one_of(("credit", "debit", "prepaid"))

# Every field but the ids, the times and the amount.
FIELD_PARSERS = (
    FieldParser("status", one_of(get_args(Status))),
    FieldParser("currency", _currency),
    FieldParser("method", one_of(get_args(Method), "card")),
    FieldParser("network", lambda text: network_name(_word(text))),
    FieldParser("processor", lambda text: processor_name(_word(text))),
    FieldParser("country", _country),
    FieldParser("timezone", _zone),
    FieldParser("funding", _funding),
    FieldParser("decline_code", _code, ("status",)),
    FieldParser("response_code", _two_digit_code, ("method",)),
    FieldParser("advice_code", _two_digit_code),
    FieldParser("initiator", one_of(("merchant", "customer"), "merchant")),
    FieldParser("trigger", one_of(("scheduled", "manual"), "scheduled")),
    FieldParser("details_changed", flag),
    FieldParser("mandate_forbids_retry", flag),
    FieldParser("propensity", _propensity),
    FieldParser(
        "billing_period_days",
        lambda text: _checked("billing_period_days", text, "is not a whole number of days"),
    ),
    FieldParser("three_ds", lambda text: _text(text and text.lower())),
    *(FieldParser(name, _text) for name in ("issuer", "arm", "merchant_account")),
    *(FieldParser(name, _digits) for name in CARD_DIGITS),
    FieldParser("card_brand", network_name),
    FieldParser("voided", flag),
)
