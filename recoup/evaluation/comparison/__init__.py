"""Estimates from a log what two retry strategies would have recovered.

`estimate` is the entry point. It rolls each strategy out through the gate (`rollout`), builds
features for the logged and the planned retries (`features`), predicts their outcomes (`evaluator`),
and takes intervals from a bootstrap over customers (`bootstrap`).
"""
