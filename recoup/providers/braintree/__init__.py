"""Braintree: exports only."""

from pathlib import Path

from recoup.providers.interface import Provider

PROVIDER = Provider(title="Braintree", mapping_file=Path(__file__).with_name("mapping.toml"))
