"""What was known about a payment when its retry was timed."""
