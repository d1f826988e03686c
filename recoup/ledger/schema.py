"""The ledger's tables. Times are microseconds since 1970, and each `body` is a record as JSON.

Facts, decisions and policies are only ever added to. `payments` says which decision is current.
"""

import sqlalchemy as sa

metadata = sa.MetaData()
# SQLite numbers rows by itself only for a key whose type is spelt INTEGER.
Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def sparse_index(table: str, column: str) -> sa.Index:
    """Rows that lack the value cost this index nothing."""
    present = sa.text(f"{column} IS NOT NULL")
    return sa.Index(f"{table}_{column}", column, sqlite_where=present, postgresql_where=present)


FACT_KEYS = (
    "payment_id",
    "token",
    "new_token",
    "fingerprint",
    "attempt_id",
    "provider_reference",
    "decision_id",
    "customer_id",
    "processor",
)

# Each distinct report of an attempt, and each event. Only outages name a `processor`.
facts = sa.Table(
    "facts",
    metadata,
    sa.Column("id", Serial, primary_key=True),
    sa.Column("is_event", sa.Boolean, nullable=False),
    *(sa.Column(name, sa.Text) for name in FACT_KEYS),
    sa.Column("at", sa.BigInteger, nullable=False),
    sa.Column("recorded_at", sa.BigInteger, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    *(sparse_index("facts", name) for name in FACT_KEYS),
)

# An `aside` answered a proposal with no, and left the payment's current decision as it was.
decisions = sa.Table(
    "decisions",
    metadata,
    sa.Column("id", Serial, primary_key=True),
    sa.Column("decision_id", sa.Text, nullable=False),
    sa.Column("payment_id", sa.Text, nullable=False),
    sa.Column("aside", sa.Boolean, nullable=False),
    sa.Column("decided_at", sa.BigInteger, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    sa.Index("decisions_decision_id", "decision_id", unique=True),
    sa.Index("decisions_payment_id", "payment_id"),
)

# The key makes "one live retry a payment" a property of the table. While `retry_at` is set, the
# row is the reservation. `other_token` is a method to charge that no fact links to the payment.
payments = sa.Table(
    "payments",
    metadata,
    sa.Column("payment_id", sa.Text, primary_key=True),
    sa.Column("decision_id", sa.Text, nullable=False),
    sa.Column("other_token", sa.Text),
    sa.Column("retry_at", sa.BigInteger),
    sa.Column("lapses_at", sa.BigInteger),
    sa.Column("overdue_at", sa.BigInteger),
    sa.Column("contact_since", sa.BigInteger),
    sa.Column("body", sa.Text, nullable=False),
    *(
        sparse_index("payments", n)
        for n in ("other_token", "retry_at", "overdue_at", "contact_since")
    ),
)

# `document` has every term, the built-in ones too, so it reads the same after they change.
policies = sa.Table(
    "policies",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("version", sa.Text, nullable=False),
    sa.Column("first_used_at", sa.BigInteger, nullable=False),
    sa.Column("text", sa.Text, nullable=False),
    sa.Column("document", sa.Text, nullable=False),
)

incidents = sa.Table(
    "incidents",
    metadata,
    sa.Column("payment_id", sa.Text, primary_key=True),
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("noticed_at", sa.BigInteger, nullable=False),
    sa.Column("detail", sa.Text, nullable=False),
)


# Written with the confirmation, and never changed. The key makes "one charge a key" a property of
# the table.
charges = sa.Table(
    "charges",
    metadata,
    sa.Column("idempotency_key", sa.Text, primary_key=True),
    sa.Column("payment_id", sa.Text, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    sa.Index("charges_payment_id", "payment_id"),
)

# A row is added before its call is made. One with no `result` is in flight, or its worker died.
sends = sa.Table(
    "sends",
    metadata,
    sa.Column("idempotency_key", sa.Text, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("sent_at", sa.BigInteger, nullable=False),
    sa.Column("result", sa.Text),
    sa.Column("latency_ms", sa.Float),
    sa.Column("detail", sa.Text),
)

# Charges that may need another call. Moving `next_at` ahead is how a worker takes one.
outbox = sa.Table(
    "outbox",
    metadata,
    sa.Column("idempotency_key", sa.Text, primary_key=True),
    sa.Column("sender", sa.Text, nullable=False),
    sa.Column("next_at", sa.BigInteger, nullable=False),
)

# Once a webhook is processed only its id is of use, to know a repeat by, so `body` is cleared.
webhooks = sa.Table(
    "webhooks",
    metadata,
    sa.Column("webhook_id", sa.Text, primary_key=True),
    sa.Column("provider", sa.Text, nullable=False),
    sa.Column("received_at", sa.BigInteger, nullable=False),
    sa.Column("next_at", sa.BigInteger),
    sa.Column("awaits", sa.Text),
    sa.Column("error", sa.Text),
    sa.Column("body", sa.Text),
    *(sparse_index("webhooks", name) for name in ("next_at", "awaits")),
)

# The payment that a Stripe PaymentIntent collects.
intents = sa.Table(
    "intents",
    metadata,
    sa.Column("intent_id", sa.Text, primary_key=True),
    sa.Column("payment_id", sa.Text, nullable=False),
)
