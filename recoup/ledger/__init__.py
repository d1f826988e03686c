"""The durable record of attempts, events and decisions."""
