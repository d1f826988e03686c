"""The outcome of each payment in a log or the ledger."""
