"""The worker, which charges due retries through providers' senders."""
