"""The policy, and the rules that decide whether and when a payment may be retried."""
