"""Maps a provider's fields to Recoup's records."""
