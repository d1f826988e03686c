"""The merchant's own billing endpoint."""
