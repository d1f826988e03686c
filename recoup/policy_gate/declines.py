"""Reads a decline's codes into one verdict. Message text is never read."""

from collections.abc import Mapping
from typing import NamedTuple

from recoup.domain.records import BANK_DEBITS
from recoup.policy_gate.vocabulary import BUCKET_INDEX, SOFT, Bucket, Vocabulary, plain_code

_OWN_WORDS = "recoup"
_PROCESSORS = ("stripe", "adyen", "braintree", "checkout", "recurly")
_NOT_SENT = (Bucket.GATEWAY_ERROR, Bucket.COMMUNICATION_ERROR)
_NO_CODES = Vocabulary("")


class DeclineCodes(NamedTuple):
    """All that reading a decline depends on."""

    method: str
    network: str | None
    processor: str | None
    decline_code: str | None
    response_code: str | None
    advice_code: str | None


class DeclineClassification(NamedTuple):
    """`binding` marks a network's or rail's own rule, as against Recoup's caution."""

    bucket: Bucket
    read_from: str | None = None
    binding: bool = False
    wait_hours: float = 0
    wait_is_binding: bool = False
    reached_network: bool = True
    may_have_charged: bool = False

    @property
    def strictness(self) -> tuple[int, bool, float]:
        rank = 0 if self.bucket in SOFT else BUCKET_INDEX[self.bucket]
        return rank, self.binding, self.wait_hours


class _Signal(NamedTuple):
    """What one field says. `final` ends the reading; `vague` yields to the processor's refusal."""

    bucket: Bucket
    read_from: str
    final: bool = False
    binding: bool = False
    vague: bool = False
    wait_hours: float = 0
    unsent: bool = False


def classify_decline(
    codes: DeclineCodes, vocabularies: Mapping[str, Vocabulary]
) -> DeclineClassification:
    response = _response(codes, vocabularies)
    processor = _processor_code(codes, vocabularies)
    network_advice = _network_advice(codes, vocabularies)
    processor_advice = _processor_advice(codes, vocabularies)
    signals = [s for s in (network_advice, response, processor, processor_advice) if s]
    stops = [signal for signal in signals if signal.final]
    if stops:
        chosen = max(stops, key=lambda signal: (BUCKET_INDEX[signal.bucket], signal.binding))
    elif codes.method in BANK_DEBITS:
        chosen = response or _bank_debit_without_return(processor)
    else:
        usable_advice = network_advice if codes.network in ("mastercard", None) else None
        chosen = _by_rank(usable_advice, response, processor, processor_advice)
    wait_hours = max((signal.wait_hours for signal in signals), default=0)
    advised = bool(network_advice and network_advice.wait_hours)
    code = _response_or_code(response, processor)
    return DeclineClassification(
        chosen.bucket,
        chosen.read_from or None,
        chosen.binding,
        wait_hours,
        wait_is_binding=advised and codes.network == "mastercard",
        reached_network=bool(response) or not (processor and processor.unsent),
        may_have_charged=code is not None and code.bucket is Bucket.OUTCOME_UNKNOWN,
    )


def _by_rank(
    advice: _Signal | None,
    response: _Signal | None,
    processor: _Signal | None,
    processor_advice: _Signal | None,
) -> _Signal:
    """The network's advice, then its response, then the processor's code, then its advice."""
    code = _response_or_code(response, processor)
    # No advice to try later can say that money has not moved.
    if code and (code.bucket in SOFT or code.bucket is Bucket.OUTCOME_UNKNOWN):
        return code
    if advice:
        return advice
    undecided = code is None or (code.bucket is Bucket.NEEDS_ADVICE and code is not response)
    if processor_advice and (
        undecided or (code and code.vague and code.bucket is Bucket.NEEDS_ADVICE)
    ):
        return processor_advice
    return code or _Signal(Bucket.UNRECOGNISED, "")


def _response_or_code(response: _Signal | None, processor: _Signal | None) -> _Signal | None:
    if response is None or processor is None:
        return response or processor
    if not response.vague or processor.bucket is Bucket.NEEDS_ADVICE:
        return response
    if response.bucket is Bucket.NEEDS_ADVICE:
        return processor
    if response.bucket in SOFT and processor.bucket in SOFT:
        # Both allow a retry, and the processor may know why it failed.
        return response if processor.bucket is Bucket.GENERIC else processor
    return max(response, processor, key=lambda signal: BUCKET_INDEX[signal.bucket])


def _bank_debit_without_return(processor: _Signal | None) -> _Signal:
    """A rail allows only its lack-of-funds returns, and charges that were never presented."""
    if processor is None:
        return _Signal(Bucket.UNRECOGNISED, "")
    if processor.bucket in SOFT and processor.bucket is not Bucket.FUNDS and not processor.unsent:
        return processor._replace(bucket=Bucket.UNRECOGNISED)
    return processor


def _response(codes: DeclineCodes, vocabularies: Mapping[str, Vocabulary]) -> _Signal | None:
    code = plain_code(codes.response_code)
    if codes.method in BANK_DEBITS:
        return _return_code(code, plain_code(codes.decline_code), vocabularies[codes.method])
    # No network has one-digit codes, and a "4" may have been "04" before a spreadsheet saw it.
    if code is None or len(code) < 2 or codes.method != "card":
        return None
    own = _network_vocabulary(codes, vocabularies)
    vocabulary = own if own.bucket(code) or own.unlisted else vocabularies["any_card"]
    listed = vocabulary.bucket(code)
    bucket = listed or (vocabulary.unlisted if len(code) == 2 and code != "00" else None)
    if bucket is None:
        return None
    forbidden = code in vocabulary.never_retry
    return _Signal(
        bucket,
        "response_code",
        final=forbidden or bucket is Bucket.AUTHENTICATION,
        binding=forbidden,
        vague=listed is None or code in vocabulary.no_guidance,
        wait_hours=vocabulary.wait_hours.get(code, 0),
    )


def _return_code(code: str | None, decline_code: str | None, rail: Vocabulary) -> _Signal | None:
    if code is not None:
        bucket, field = rail.bucket(code) or rail.unlisted or Bucket.UNRECOGNISED, "response_code"
    # Adyen's numeric refusal codes would pass for Bacs's one-character returns.
    elif decline_code and len(decline_code) > 2 and (listed := rail.bucket(decline_code)):
        bucket, field = listed, "decline_code"
    else:
        return None
    return _Signal(bucket, field, binding=bucket not in SOFT)


def _processor_code(codes: DeclineCodes, vocabularies: Mapping[str, Vocabulary]) -> _Signal | None:
    code = plain_code(codes.decline_code)
    vocabulary = _processor_vocabulary(codes.processor, code, vocabularies)
    bucket, entry = vocabulary.bucket(code), vocabulary.entry(code)
    if bucket is None or entry is None:
        return None
    blocked = entry in vocabulary.own_blocks
    stands_for = plain_code(vocabulary.responses.get(entry))
    forbidden = stands_for in _network_vocabulary(codes, vocabularies).never_retry
    stop_advice = entry in vocabulary.stops
    return _Signal(
        Bucket.HARD if forbidden else bucket,
        "decline_code",
        final=(blocked and bucket not in SOFT) or stop_advice or bucket is Bucket.AUTHENTICATION,
        binding=forbidden,
        wait_hours=vocabulary.wait_hours.get(entry, 0),
        unsent=blocked or bucket in _NOT_SENT,
    )


def _network_vocabulary(codes: DeclineCodes, vocabularies: Mapping[str, Vocabulary]) -> Vocabulary:
    is_network = codes.method == "card" and codes.network not in (*_PROCESSORS, *BANK_DEBITS)
    return vocabularies.get(codes.network or "", _NO_CODES) if is_network else _NO_CODES


def _processor_vocabulary(
    processor: str | None, code: str | None, vocabularies: Mapping[str, Vocabulary]
) -> Vocabulary:
    """Recoup's own errors hold for any processor that does not use the same word."""
    own, theirs = vocabularies[_OWN_WORDS], vocabularies.get(processor or "")
    is_error = own.bucket(code) in (*_NOT_SENT, Bucket.MERCHANT_FIX)
    if theirs is None or (theirs.bucket(code) is None and is_error):
        return own
    return theirs


def _network_advice(codes: DeclineCodes, vocabularies: Mapping[str, Vocabulary]) -> _Signal | None:
    """Mastercard's advice. On another network, only its stops and waits are heeded."""
    code, vocabulary = plain_code(codes.advice_code), vocabularies["mastercard_advice"]
    if code and len(code) == 1:
        code = f"0{code}"
    bucket = vocabulary.bucket(code)
    if code is None or bucket is None:
        return None
    return _Signal(
        bucket,
        "advice_code",
        final=bucket not in SOFT,
        binding=code in vocabulary.never_retry and codes.network == "mastercard",
        wait_hours=vocabulary.wait_hours.get(code, 0),
    )


def _processor_advice(
    codes: DeclineCodes, vocabularies: Mapping[str, Vocabulary]
) -> _Signal | None:
    code = plain_code(codes.advice_code)
    # Stripe's advice is in words that cannot be mistaken, whoever passes them on.
    for name in (f"{codes.processor}_advice", "stripe_advice"):
        if bucket := vocabularies.get(name, _NO_CODES).bucket(code):
            return _Signal(bucket, "advice_code", final=bucket not in SOFT)
    vocabulary = vocabularies.get(codes.processor or "", _NO_CODES)
    if code in vocabulary.own_blocks and not code.isdigit() and (bucket := vocabulary.bucket(code)):
        return _Signal(bucket, "advice_code", final=bucket not in SOFT)
    return None
