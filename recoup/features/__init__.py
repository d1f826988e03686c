"""Point-in-time features: what was known about a payment when its retry was scheduled."""
