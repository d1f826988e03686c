"""Fits the pay-cycle model's parameters to a log of attempts."""
