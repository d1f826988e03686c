"""Providers' webhooks. Each is verified, stored and acknowledged first, and processed later."""
