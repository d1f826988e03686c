"""Where a payment and its card stand at a moment: all that the rules need from a history."""

from typing import Any, NamedTuple

import numpy as np


class PaymentState(NamedTuple):
    """Each field is one number for a request, or a column of them for a log.

    "Card" stands for any payment method. Places index the history's facts, and may be NONE.
    """

    # The question. It sees the first `seen` facts, and the outcomes that were known by `known_by`.
    now: Any
    known_by: Any
    seen: Any
    payment: Any
    token: Any
    profile: Any
    amount_due: Any
    dunning_ends_at: Any
    manual: Any
    # The payment.
    last: Any
    last_at: Any
    first_failed_at: Any
    attempts: Any
    retries: Any
    declines: Any
    communication_errors: Any
    unresolved: Any
    may_have_charged: Any
    paid: Any
    closed: Any
    provider_retry_at: Any
    since_provider_notice: Any
    just_updated: Any
    # The payment on this card. `decline` is the last one that no update has answered.
    decline: Any
    bucket: Any
    binding: Any
    succeeded_since: Any
    presented: Any
    first_presented_at: Any
    last_presented_at: Any
    last_known_at: Any
    # The card, over all payments.
    block: Any
    block_is_binding: Any
    wait_until: Any
    binding_wait_until: Any
    last_counted: Any
    # The rolling counters: places used, and the open interval in which none is free.
    used_24h: Any
    full_24h_from: Any
    full_24h_until: Any
    used_30d: Any
    full_30d_from: Any
    full_30d_until: Any


_FLAGS = (
    "manual unresolved may_have_charged paid closed just_updated binding succeeded_since "
    "block_is_binding"
)
_WIDE = ("now", "known_by", "amount_due", "_at", "_until", "_from", "_notice")
PAYMENT_STATE = np.dtype(
    [
        (name, "?" if name in _FLAGS.split() else "i8" if name.endswith(_WIDE) else "i4")
        for name in PaymentState._fields
    ]
)
QUESTION_FIELDS = PaymentState._fields[: PaymentState._fields.index("last")]
