"""Choosing when to retry, among the times that the gate allows."""
