"""Alembic runs this with the connection, and the transaction, that `Ledger` provides."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"], version_table="recoup_version"
)
context.run_migrations()
