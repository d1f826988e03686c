"""Computes the retry report, and renders results as HTML pages and terminal text."""
