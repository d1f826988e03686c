"""Runs over whole logs."""
