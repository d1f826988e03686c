"""ISO 4217 minor units."""

_DECIMALS = {
    0: "BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX UYI VND VUV XAF XOF XPF",
    3: "BHD IQD JOD KWD LYD OMR TND",
    4: "CLF UYW",
}
_EXPONENTS = {code: places for places, codes in _DECIMALS.items() for code in codes.split()}


def currency_decimals(currency: str) -> int:
    """How many decimals the currency has."""
    return _EXPONENTS.get(currency, 2)


def format_money(amount_minor: int, currency: str) -> str:
    """As in `USD 1,234.50`."""
    places = currency_decimals(currency)
    whole, rest = divmod(amount_minor, 10**places)
    return f"{currency} {whole:,}" + (f".{rest:0{places}}" if places else "")
