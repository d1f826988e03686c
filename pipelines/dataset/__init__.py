"""From an attempt log to the timing dataset, and its file."""
