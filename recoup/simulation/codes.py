"""The codes that each processor, card network and bank reports for each cause of a decline."""

from recoup.simulation.population import NETWORKS, PROCESSORS
from recoup.simulation.truth import FUNDS_ADVICE, Cause

# In the order of PROCESSORS.
_DECLINE_CODES = {
    Cause.INSUFFICIENT_FUNDS: ("insufficient_funds", "12", "2001", "20051"),
    Cause.DO_NOT_HONOUR: ("do_not_honor", "2", "2000", "20005"),
    Cause.DAILY_LIMIT: ("card_velocity_exceeded", "28", "2002", "20061"),
    Cause.ISSUER_OUTAGE: ("issuer_not_available", "9", "3000", "20091"),
    Cause.GATEWAY_OUTAGE: ("processing_error", "4", "3000", "20019"),
    Cause.EXPIRED: ("expired_card", "6", "2004", "20054"),
    Cause.STOLEN: ("stolen_card", "5", "2013", "30043"),
    Cause.CLOSED: ("invalid_account", "8", "2108", "30046"),
}
# In the order of NETWORKS.
_RESPONSE_CODES = {
    Cause.INSUFFICIENT_FUNDS: ("51", "51", "116"),
    Cause.DO_NOT_HONOUR: ("05", "05", "100"),
    Cause.DAILY_LIMIT: ("61", "61", "121"),
    Cause.ISSUER_OUTAGE: ("91", "91", "912"),
    Cause.GATEWAY_OUTAGE: (None, None, None),
    Cause.EXPIRED: ("54", "54", "101"),
    Cause.STOLEN: ("43", "43", "200"),
    Cause.CLOSED: ("46", "14", "111"),
}
_MASTERCARD_ADVICE = {Cause.EXPIRED: "01", Cause.STOLEN: "03", Cause.CLOSED: "03"}
_RETURN_CODES = {
    "ach": {Cause.INSUFFICIENT_FUNDS: "R01", Cause.CLOSED: "R02"},
    "sepa_debit": {Cause.INSUFFICIENT_FUNDS: "AM04", Cause.CLOSED: "AC04"},
    "bacs_debit": {Cause.INSUFFICIENT_FUNDS: "0", Cause.CLOSED: "B"},
}


def codes_for(
    cause: Cause, bank_debit: str | None, processor: int, network: int, funds_advice: int
) -> tuple[str | None, str | None, str | None]:
    """Return the decline code, the response code and the advice code.

    The last three arguments are indices into PROCESSORS, NETWORKS and FUNDS_ADVICE.
    """
    if cause is Cause.APPROVED:
        return None, None, None
    if bank_debit:
        return None, _RETURN_CODES[bank_debit].get(cause), None
    advice = (
        FUNDS_ADVICE[funds_advice].code
        if cause is Cause.INSUFFICIENT_FUNDS
        else _MASTERCARD_ADVICE.get(cause)
    )
    # Braintree's exports carry only its own code.
    response = None if PROCESSORS[processor] == "braintree" else _RESPONSE_CODES[cause][network]
    is_mastercard = NETWORKS[network] == "mastercard"
    return _DECLINE_CODES[cause][processor], response, advice if is_mastercard else None
