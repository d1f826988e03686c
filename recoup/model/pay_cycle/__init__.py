"""The pay-cycle model: a hidden Markov model of when a customer can pay. See docs/model.md."""
