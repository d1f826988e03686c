"""Estimates, from a log, what two timings would have recovered."""
