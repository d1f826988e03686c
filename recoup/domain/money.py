"""Currencies' minor units, as ISO 4217 defines them."""

# The currencies that do not have two decimals. Stored amounts depend on these numbers, so they are
# fixed here, where upgrading a library cannot change them.
_CURRENCIES_BY_DECIMALS = {
    0: "BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX UYI VND VUV XAF XOF XPF",
    3: "BHD IQD JOD KWD LYD OMR TND",
    4: "CLF UYW",
}
_DECIMALS = {
    code: places for places, codes in _CURRENCIES_BY_DECIMALS.items() for code in codes.split()
}


def currency_decimals(currency: str) -> int:
    """The number of decimals in an amount: 2 for USD, 0 for JPY."""
    return _DECIMALS.get(currency, 2)


def format_money(amount_minor: int, currency: str) -> str:
    """Format an amount as in `USD 1,234.50`."""
    places = currency_decimals(currency)
    whole, fraction = divmod(amount_minor, 10**places)
    return f"{currency} {whole:,}" + (f".{fraction:0{places}}" if places else "")
