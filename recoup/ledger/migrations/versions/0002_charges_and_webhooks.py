"""The worker's charges, sends and outbox; webhooks, and the intents that they name."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "charges",
        sa.Column("idempotency_key", sa.Text, primary_key=True),
        sa.Column("payment_id", sa.Text, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.create_index("charges_payment_id", "charges", ["payment_id"])
    op.create_table(
        "sends",
        sa.Column("idempotency_key", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("sent_at", sa.BigInteger, nullable=False),
        sa.Column("result", sa.Text),
        sa.Column("latency_ms", sa.Float),
        sa.Column("detail", sa.Text),
    )
    op.create_table(
        "outbox",
        sa.Column("idempotency_key", sa.Text, primary_key=True),
        sa.Column("sender", sa.Text, nullable=False),
        sa.Column("next_at", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "webhooks",
        sa.Column("webhook_id", sa.Text, primary_key=True),
        sa.Column("provider", sa.Text, nullable=False),
        sa.Column("received_at", sa.BigInteger, nullable=False),
        sa.Column("next_at", sa.BigInteger),
        *(sa.Column(name, sa.Text) for name in ("awaits", "error", "body")),
    )
    for name in ("next_at", "awaits"):
        present = sa.text(f"{name} IS NOT NULL")
        op.create_index(
            f"webhooks_{name}", "webhooks", [name], sqlite_where=present, postgresql_where=present
        )
    op.create_table(
        "intents",
        sa.Column("intent_id", sa.Text, primary_key=True),
        sa.Column("payment_id", sa.Text, nullable=False),
    )
