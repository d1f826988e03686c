"""Fitting timing models, and registering them in MLflow."""
