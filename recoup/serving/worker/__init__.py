"""Charges due retries. Each sender is a module of its own, so an SDK loads only if it is used."""
