"""Providers' webhooks: verify, store, answer, and then process."""
