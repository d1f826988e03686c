"""Fitting, registering and comparing timing models."""
