"""A simulated merchant with a known ground truth, for testing retry strategies."""
