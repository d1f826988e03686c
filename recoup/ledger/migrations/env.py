"""Alembic runs this with the connection, and the transaction, that `Ledger` hands it."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"], version_table="recoup_version"
)
context.run_migrations()
