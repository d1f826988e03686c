"""Reads a provider's metadata as attributes. It may hold personal data, so keys must be named."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

from msgspec.structs import replace

from recoup.domain.attributes import MAX_ATTRIBUTES, AttributeValue, attribute_name, clean_value
from recoup.domain.errors import InvalidInputError
from recoup.providers import environment
from recoup.providers.mapping.layout import Layout, built_in_layouts, normalise_name

KEYS_VARIABLE = "RECOUP_METADATA_KEYS"


def with_metadata(layout: Layout, keys: tuple[str, ...]) -> Layout:
    """The layout with an attribute for each of these keys, if its provider has metadata."""
    if not (keys and layout.metadata):
        return layout
    return replace(layout, attributes=_columns(layout.metadata, keys) | layout.attributes)


def metadata_paths(provider: str) -> frozenset[str]:
    """The paths in a provider's objects of the keys that KEYS_VARIABLE names."""
    columns = _named_columns(provider).values()
    return frozenset(normalise_name(path) for paths in columns for path in paths)


def metadata_attributes(
    provider: str, cells: Mapping[str, str | None]
) -> dict[str, AttributeValue]:
    """The named keys' values. An invalid one is left out, so that its charge is still recorded."""
    attributes = {}
    for name, paths in _named_columns(provider).items():
        text = next(filter(None, (cells.get(normalise_name(path)) for path in paths)), None)
        with suppress(ValueError):
            if (value := clean_value(text)) is not None:
                attributes[name] = value
    return attributes


def _named_columns(provider: str) -> dict[str, tuple[str, ...]]:
    keys = tuple(environment.comma_separated(KEYS_VARIABLE))
    return _columns(built_in_layouts()[provider].metadata, keys)


@lru_cache(maxsize=64)
def _columns(patterns: tuple[str, ...], keys: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    if len(keys) > MAX_ATTRIBUTES:
        raise InvalidInputError(f"at most {MAX_ATTRIBUTES} metadata keys may be named")
    try:
        return {attribute_name(k): tuple(one.replace("{}", k) for one in patterns) for k in keys}
    except ValueError as error:
        raise InvalidInputError(f"a metadata key is invalid: {error}") from None
