"""Offline comparisons, experiments and promotion."""
