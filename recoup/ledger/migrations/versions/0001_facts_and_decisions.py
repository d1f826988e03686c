"""Facts, decisions, payments, policies and incidents."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

# A migration spells out its own tables, so that it does the same after the schema moves on.
_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_FACT_KEYS = (
    "payment_id token new_token fingerprint attempt_id provider_reference decision_id "
    "customer_id processor"
)


def upgrade() -> None:
    op.create_table(
        "facts",
        sa.Column("id", _SERIAL, primary_key=True),
        *_required(sa.Boolean(), "is_event"),
        *(sa.Column(name, sa.Text) for name in _FACT_KEYS.split()),
        *_required(sa.BigInteger(), "at recorded_at"),
        *_required(sa.Text(), "body"),
    )
    _sparse_indexes("facts", _FACT_KEYS)
    op.create_table(
        "decisions",
        sa.Column("id", _SERIAL, primary_key=True),
        *_required(sa.Text(), "decision_id payment_id"),
        *_required(sa.Boolean(), "aside"),
        *_required(sa.BigInteger(), "decided_at"),
        *_required(sa.Text(), "body"),
    )
    op.create_index("decisions_decision_id", "decisions", ["decision_id"], unique=True)
    op.create_index("decisions_payment_id", "decisions", ["payment_id"])
    op.create_table(
        "payments",
        *_required(sa.Text(), "payment_id decision_id"),
        sa.Column("other_token", sa.Text),
        *(
            sa.Column(n, sa.BigInteger)
            for n in ("retry_at", "lapses_at", "overdue_at", "contact_since")
        ),
        *_required(sa.Text(), "body"),
        sa.PrimaryKeyConstraint("payment_id"),
    )
    _sparse_indexes("payments", "other_token retry_at overdue_at contact_since")
    op.create_table(
        "policies",
        *_required(sa.Text(), "digest version"),
        *_required(sa.BigInteger(), "first_used_at"),
        *_required(sa.Text(), "text document"),
        sa.PrimaryKeyConstraint("digest"),
    )
    op.create_table(
        "incidents",
        *_required(sa.Text(), "payment_id kind"),
        *_required(sa.BigInteger(), "noticed_at"),
        *_required(sa.Text(), "detail"),
        sa.PrimaryKeyConstraint("payment_id", "kind"),
    )


def _required(kind: sa.types.TypeEngine, names: str) -> list[sa.Column]:  # type: ignore[type-arg]
    return [sa.Column(name, kind, nullable=False) for name in names.split()]


def _sparse_indexes(table: str, columns: str) -> None:
    for name in columns.split():
        present = sa.text(f"{name} IS NOT NULL")
        op.create_index(
            f"{table}_{name}", table, [name], sqlite_where=present, postgresql_where=present
        )
