"""The decision service and what feeds it."""
