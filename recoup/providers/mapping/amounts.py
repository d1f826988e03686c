"""Parses written amounts into exact ISO 4217 minor units, and converts to providers' units."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

from recoup.domain.masking import holds_account_number
from recoup.domain.money import currency_decimals
from recoup.domain.records import MAX_AMOUNT_MINOR
from recoup.providers.mapping.layout import Layout, built_in_layouts

_CURRENCY_SIGN = r"[A-Z]{3}|[A-Z]{0,2}[$€£¥₹₩₺₪₫฿₱₦]|kr\.?|zł|Kč"
_AMOUNT = re.compile(
    rf"(?P<before>{_CURRENCY_SIGN})? ?(?P<number>[.,]?\d[\d.,' ]*?)(?P<exponent>[eE][+-]?\d\d?)?"
    rf" ?(?P<after>{_CURRENCY_SIGN})?",
    re.ASCII,
)
# The part before the decimal mark, with or without thousands separators.
_INTEGER_PART = r"\d*|[1-9]\d{0,2}(?:[.,' ]\d{2,3})*[.,' ]\d{3}"
# A number such as 1,234, whose mark could be a thousands separator or a decimal mark.
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# In minor units. It allows for floating-point error, as in 19.990000000000002.
_ROUNDING_TOLERANCE = Decimal("0.001")


def to_provider_units(provider: str, amount_minor: int, currency: str) -> int:
    """Convert to the units of the provider's API. Raises ValueError if the result is not whole."""
    return _exact_integer(
        Decimal(amount_minor).scaleb(-_extra_decimals(built_in_layouts()[provider], currency))
    )


def from_provider_units(provider: str, amount: int, currency: str) -> int:
    """Convert an amount from the provider's API to ISO 4217 minor units."""
    return _exact_integer(
        Decimal(amount).scaleb(_extra_decimals(built_in_layouts()[provider], currency))
    )


def minor_units(
    layout: Layout, mark: str | None, minor: str | None, major: str | None, currency: str | None
) -> int | None:
    """Parse the cell in minor units if it is filled, or else the cell in major units.

    `mark` is the decimal mark, if it is known. Returns None if there is no currency.
    """
    text = minor or major
    if currency is None:
        return None
    if text is None:
        raise ValueError("is empty; give every attempt its amount")
    places = _extra_decimals(layout, currency) if minor else currency_decimals(currency)
    amount = _exact_integer(_parse_number(text, mark, currency, places).scaleb(places))
    if amount > MAX_AMOUNT_MINOR or holds_account_number(text):
        raise ValueError("is too large to be an amount")
    return amount


def infer_decimal_mark(texts: Iterable[str | None]) -> str | None:
    """The decimal mark of a column's unambiguous numbers, or None unless they agree on one."""
    marks = set()
    for text in texts:
        match = _match_amount(text) if text and not text.isdigit() else None
        if match and (match["exponent"] or not _AMBIGUOUS.fullmatch(match["number"])):
            marks.add(_decimal_mark_of(match["number"]))
    marks.discard(None)
    return marks.pop() if len(marks) == 1 else None


def _match_amount(text: str) -> re.Match[str] | None:
    apostrophe = "\N{RIGHT SINGLE QUOTATION MARK}"
    return _AMOUNT.fullmatch(unicodedata.normalize("NFKC", text).replace(apostrophe, "'"))


def _decimal_mark_of(number: str) -> str | None:
    """The last mark is the decimal mark, unless it repeats and so separates thousands."""
    marks = re.findall("[.,]", number)
    if not marks:
        return None
    last: str = marks[-1]
    return last if marks.count(last) == 1 else ",."[last == ","]


def _parse_number(text: str, mark: str | None, currency: str, places: int) -> Decimal:
    match = _match_amount(text)
    if match is None:
        raise ValueError("is not a number of zero or more, such as 1999 or 19.99")
    for unit in filter(None, (match["before"], match["after"])):
        if len(unit) == 3 and unit.isalpha() and unit != currency:
            raise ValueError("is written in another currency than the row's")
    number = match["number"]
    if mark is None and not match["exponent"] and _AMBIGUOUS.fullmatch(number):
        mark = _resolve_ambiguous_mark(number, places)
    mark = mark or _decimal_mark_of(number) or "."
    whole, _, fraction = number.partition(mark)
    if not re.fullmatch(_INTEGER_PART, whole) or not (fraction or "0").isdigit():
        raise ValueError(f"is not a number with {mark!r} as its decimal mark")
    return Decimal(f"{re.sub('[^0-9]', '', whole)}.{fraction or 0}{match['exponent'] or ''}")


def _resolve_ambiguous_mark(number: str, places: int) -> str:
    """Decide `1,234` or `1.234` by the currency's decimals, when no other number can."""
    if places <= 0:
        return ",."["," in number]
    # 1.234 is a decimal in a currency with three decimals, and 1,234 is thousands in any other.
    # The remaining two cases are ambiguous.
    if ("." in number) != (places == 3):
        raise ValueError("could be thousands or decimals; pass --decimal-comma or --decimal-point")
    return "."


def _extra_decimals(layout: Layout, currency: str) -> int:
    """How many more decimals ISO 4217 gives the currency than the provider does."""
    iso = currency_decimals(currency.upper())
    return iso - layout.minor_unit_decimals.get(currency.upper(), iso)


def _exact_integer(amount: Decimal) -> int:
    whole = amount.to_integral_value()
    if abs(amount - whole) > _ROUNDING_TOLERANCE:
        raise ValueError(
            "is not a whole number of the currency's minor units; "
            "`amount_minor` holds cents, and `amount` holds major units"
        )
    return int(whole)
