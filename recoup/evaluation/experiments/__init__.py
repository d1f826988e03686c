"""Randomised experiments: starting and storing them, and analysing their outcomes."""
