"""The records, the policy and the rules that decide whether a payment may be retried."""
