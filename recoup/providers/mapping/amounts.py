"""Amounts as exact ISO 4217 minor units, however they are written."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

from recoup.domain.masking import holds_account_number
from recoup.domain.money import currency_decimals
from recoup.domain.records import MAX_AMOUNT_MINOR
from recoup.providers.mapping.layout import Layout, built_in_layouts

_UNIT = r"[A-Z]{3}|[A-Z]{0,2}[$€£¥₹₩₺₪₫฿₱₦]|kr\.?|zł|Kč"
_WRITTEN = re.compile(
    rf"(?P<before>{_UNIT})? ?(?P<number>[.,]?\d[\d.,' ]*?)(?P<power>[eE][+-]?\d\d?)?"
    rf" ?(?P<after>{_UNIT})?",
    re.ASCII,
)
_GROUPED = r"\d*|[1-9]\d{0,2}(?:[.,' ]\d{2,3})*[.,' ]\d{3}"
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# What a binary float adds to an amount such as 19.99 is far below this many minor units.
_FLOAT_NOISE = Decimal("0.001")


def to_provider_units(provider: str, amount_minor: int, currency: str) -> int:
    """The amount as the API of `stripe` or `adyen` counts it. ValueError if it cannot."""
    return _whole(Decimal(amount_minor).scaleb(-_shift(built_in_layouts()[provider], currency)))


def from_provider_units(provider: str, amount: int, currency: str) -> int:
    return _whole(Decimal(amount).scaleb(_shift(built_in_layouts()[provider], currency)))


def minor_units(
    layout: Layout, mark: str | None, minor: str | None, major: str | None, currency: str | None
) -> int | None:
    """The amount from whichever cell is filled. `mark` is the decimal mark, if it is known."""
    text = minor or major
    if currency is None:
        return None
    if text is None:
        raise ValueError("is empty; give every attempt its amount")
    places = _shift(layout, currency) if minor else currency_decimals(currency)
    amount = _whole(_number(text, mark, currency, places).scaleb(places))
    if amount > MAX_AMOUNT_MINOR or holds_account_number(text):
        raise ValueError("is too large to be an amount")
    return amount


def decimal_mark(texts: Iterable[str | None]) -> str | None:
    """The decimal mark that a column's numbers show beyond doubt, if they agree on one."""
    marks = set()
    for text in texts:
        found = _written(text) if text and not text.isdigit() else None
        if found and (found["power"] or not _EITHER_WAY.fullmatch(found["number"])):
            marks.add(_evident_mark(found["number"]))
    marks.discard(None)
    return marks.pop() if len(marks) == 1 else None


def _written(text: str) -> re.Match[str] | None:
    apostrophe = "\N{RIGHT SINGLE QUOTATION MARK}"
    return _WRITTEN.fullmatch(unicodedata.normalize("NFKC", text).replace(apostrophe, "'"))


def _evident_mark(number: str) -> str | None:
    marks = re.findall("[.,]", number)
    if not marks:
        return None
    last: str = marks[-1]
    return last if marks.count(last) == 1 else ",."[last == ","]


def _number(text: str, mark: str | None, currency: str, places: int) -> Decimal:
    found = _written(text)
    if found is None:
        raise ValueError("is not a number of zero or more, such as 1999 or 19.99")
    for unit in filter(None, (found["before"], found["after"])):
        if len(unit) == 3 and unit.isalpha() and unit != currency:
            raise ValueError("names another currency than its row does")
    number = found["number"]
    if mark is None and not found["power"] and _EITHER_WAY.fullmatch(number):
        mark = _likely_mark(number, places)
    mark = mark or _evident_mark(number) or "."
    whole, _, fraction = number.partition(mark)
    if not re.fullmatch(_GROUPED, whole) or not (fraction or "0").isdigit():
        raise ValueError(f"is not a number with {mark!r} as its decimal mark")
    return Decimal(f"{re.sub('[^0-9]', '', whole)}.{fraction or 0}{found['power'] or ''}")


def _likely_mark(number: str, places: int) -> str:
    """For `1,234` or `1.234`, in a column where no other number shows the decimal mark."""
    if places <= 0:
        return ",."["," in number]
    # Three decimals after a point are usual where the currency has them. Elsewhere, a comma before
    # three digits groups thousands. The other two cases are open.
    if ("." in number) != (places == 3):
        raise ValueError("could be thousands or decimals; pass --decimal-comma or --decimal-point")
    return "."


def _shift(layout: Layout, currency: str) -> int:
    """How many more decimals ISO 4217 gives the currency than the provider does."""
    iso = currency_decimals(currency.upper())
    return iso - layout.minor_unit_decimals.get(currency.upper(), iso)


def _whole(amount: Decimal) -> int:
    whole = amount.to_integral_value()
    if abs(amount - whole) > _FLOAT_NOISE:
        raise ValueError(
            "is not a whole number of the currency's minor units; "
            "`amount_minor` holds cents, and `amount` holds major units"
        )
    return int(whole)
