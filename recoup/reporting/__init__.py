"""Scorecards, HTML pages and terminal text."""
