"""Randomised experiments: the table of arms in the registry, and their statistics."""
