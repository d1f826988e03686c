"""Recognises card numbers and IBANs, so that they can be refused or masked."""

import re

MASK = "[masked]"

# A quick filter. Every card number and IBAN matches it, and little other text does.
SUSPECT = r"(?:^|[^A-Za-z0-9])(?:(?:\d[ .-]?){14}|[A-Za-z]{2}\d\d(?: ?[A-Za-z0-9]){11})"

_IBAN_COUNTRIES = {
    15: "NO",
    16: "BE",
    18: "DK FI FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IS TR",
    27: "FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HU LB NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
_IBAN = "|".join(
    rf"(?:{names.replace(' ', '|')})\d\d(?: ?[A-Z0-9]){{{length - 4}}}"
    for length, names in _IBAN_COUNTRIES.items()
)
_CARD = r"\d{14,19}|\d{4}([ .-])(?:\d{4}\1\d{4}\1\d{4}|\d{6}\1\d{4,5})"
_CANDIDATE = re.compile(rf"(?<![A-Z0-9])(?:{_CARD}|{_IBAN})(?![A-Z0-9])", re.I | re.ASCII)
_CARD_PATTERNS = {
    "visa": re.compile(r"4(\d{15}|\d{18})"),
    "mastercard": re.compile(r"(5[1-5]|2[2-7])\d{14}"),
    "amex": re.compile(r"3[47]\d{13}"),
    "other": re.compile(r"3[0689]\d{12,17}|(35|5[06-8]|6\d)\d{14,17}"),
}
is_suspect = re.compile(SUSPECT).search


def mask(text: str) -> str:
    """Replace each card number and IBAN in `text` with MASK."""
    if len(text) < 14 or not is_suspect(text):
        return text
    return _CANDIDATE.sub(lambda found: MASK if _is_account(found[0]) else found[0], text)


def holds_account_number(text: str) -> bool:
    return mask(text) != text


def is_adyen_reference(text: str) -> bool:
    """Adyen's references and tokens can be 16 digits that pass the Luhn check."""
    return len(text) == 16 and text.isdigit()


def could_have_issued(network: str | None, number: str) -> bool:
    """Whether the number looks like one of the network's cards. True for an unknown network."""
    return network is None or bool(
        _CARD_PATTERNS.get(network, _CARD_PATTERNS["other"]).fullmatch(number)
    )


def _is_account(text: str) -> bool:
    compact = re.sub("[ .-]", "", text)
    return _is_card(compact) if compact.isdigit() else _is_iban(compact)


def _is_card(digits: str) -> bool:
    doubled = sum(sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    luhn = (doubled + sum(map(int, digits[::-2]))) % 10 == 0
    return luhn and any(pattern.fullmatch(digits) for pattern in _CARD_PATTERNS.values())


def _is_iban(text: str) -> bool:
    # One hexadecimal hash in 97 that starts like an IBAN would pass the checksum.
    if re.fullmatch("[0-9a-f]+", text, re.I) and not text[2:].isdigit():
        return False
    return int("".join(str(int(letter, 36)) for letter in text[4:] + text[:4])) % 97 == 1
