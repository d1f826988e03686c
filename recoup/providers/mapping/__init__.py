"""The engine that maps any provider's columns and JSON fields to Recoup's records."""
