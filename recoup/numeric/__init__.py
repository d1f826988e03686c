"""NumPy and Numba helpers, with no knowledge of payments."""
