"""Reads a policy file, lays it over the built-in one and checks all of it."""

import re
import tomllib
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec

from recoup.domain.errors import InvalidInputError
from recoup.domain.records import network_name, processor_name
from recoup.domain.toml_tables import overlay
from recoup.policy_gate.policy import SETTINGS, Policy
from recoup.policy_gate.vocabulary import BUCKETS

MAX_POLICY_BYTES = 1_000_000

_NETWORKS = (
    "visa mastercard amex discover diners jcb unionpay elo hipercard rupay mir troy verve "
    "cartes_bancaires interac eftpos_au girocard other"
)
_CODE_LISTS = ("never_retry", "no_guidance", "stops", "own_blocks")
_KEYWORDS = ("timing", "kind")
_UPPER_CASE_TABLES = ("usd_rates", "max_declines_24h_by_country")
_MATCHERS: dict[str, Any] = {
    "processor": processor_name,
    "network": network_name,
    "country": str.upper,
    "currency": str.upper,
    "method": str.lower,
    "bucket": str.lower,
    "three_ds": str.lower,
    "merchant_account": str,
}


def load_policy(path: Policy | str | Path | None = None) -> Policy:
    """The policy in a file, or the built-in one. One that is already loaded is passed on."""
    if path is None or isinstance(path, Policy):
        return path or _built_in()
    try:
        if Path(path).stat().st_size > MAX_POLICY_BYTES:
            raise InvalidInputError(f"{path}: a policy file may have {MAX_POLICY_BYTES:,} bytes")
        text = Path(path).read_text("utf-8-sig")
    except OSError as error:
        raise InvalidInputError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise InvalidInputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    return parse_policy(text, str(path))


def parse_policy(text: str, name: str = "policy") -> Policy:
    try:
        own = _document(text)
        if "version" not in own:
            raise ValueError('`version` is missing; decisions cite it, as in version = "2027-01"')
        defaults = _built_in().document
        own["segments"] = [*defaults["segments"], *own.get("segments", [])]
        policy = Policy(overlay(defaults | {"owner": ""}, own), text)
        _check_segments(policy)
    except (ValueError, msgspec.ValidationError) as error:
        cause = str(error).replace("Object contains unknown field", "unknown key")
        raise InvalidInputError(f"{name}: {cause.replace('`$.', '`')}") from None
    return policy


def policy_warnings(policy: Policy) -> list[str]:
    """Settings that are valid, and may not do what their author hopes."""
    schedule, ceiling, notes = policy.base.schedule, policy.base.ceiling, []
    if schedule.max_retries >= ceiling.max_attempts or schedule.window_days > ceiling.window_days:
        notes.append("the ceiling cuts the schedule short")
    if schedule.fixed_days and schedule.fixed_days[-1] > schedule.window_days:
        notes.append("some of schedule.fixed_days lie past schedule.window_days")
    for name, published in _built_in().base.networks.items():
        if policy.base.networks[name].max_declines_30d > published.max_declines_30d:
            notes.append(f"networks.{name}.max_declines_30d is raised: check with your processor")
    return notes


@cache
def _built_in() -> Policy:
    folder = files(__package__)
    parts = [folder.joinpath(name).read_text("utf-8") for name in ("defaults.toml", "codes.toml")]
    return Policy(_document(parts[0]) | _document(parts[1]))


def _check_segments(policy: Policy) -> None:
    for index, segment in enumerate(policy.segments):
        try:
            policy.settings((index,))
            if segment.bucket and "codes" in segment.overrides:
                raise ValueError("it cannot both match a `bucket` and change `codes`")
        except (ValueError, msgspec.ValidationError) as error:
            raise ValueError(f"segment {segment.name!r}: {error}") from None


def _document(text: str) -> dict[str, Any]:
    document = _settings(_plain_keys(tomllib.loads(text)))
    if "segments" in document:
        document["segments"] = [_segment(table) for table in _array(document, "segments")]
    if "routes" in document:
        document["routes"] = [_matchers(table) for table in _array(document, "routes")]
    return document


def _plain_keys(value: Any, upper: bool = False) -> Any:
    """`Max-Retries` can only mean `max_retries`."""
    if isinstance(value, list):
        return [_plain_keys(item) for item in value]
    if not isinstance(value, dict):
        return value
    table = {}
    for key, item in value.items():
        plain = key.upper() if upper else re.sub("[ -]", "_", key.strip().lower())
        if plain in table:
            raise ValueError(f"the key `{plain}` is given twice")
        if plain in _KEYWORDS and isinstance(item, str):
            item = item.lower()
        table[plain] = _plain_keys(item, plain in _UPPER_CASE_TABLES)
    return table


def _array(document: dict[str, Any], name: str) -> list[dict[str, Any]]:
    tables = document[name]
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise ValueError(f"write each of `{name}` as [[{name}]]")
    return tables


def _segment(table: dict[str, Any]) -> dict[str, Any]:
    overrides = _settings({name: table[name] for name in SETTINGS if name in table})
    rest = {name: value for name, value in table.items() if name not in SETTINGS}
    return _matchers(rest) | {"overrides": overrides}


def _matchers(table: dict[str, Any]) -> dict[str, Any]:
    """A matcher is one value or a list, spelt in any case."""
    table = dict(table)
    for name in _MATCHERS.keys() & table.keys():
        values = table[name] if isinstance(table[name], list) else [table[name]]
        table[name] = [_MATCHERS[name](v) if isinstance(v, str) else v for v in values]
    for name in {"from_processor", "to_processor"} & table.keys():
        table[name] = processor_name(str(table[name]))
    return table


def _settings(document: dict[str, Any]) -> dict[str, Any]:
    for name in ("networks", "codes"):
        tables = document.get(name, {})
        if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
            raise ValueError(f"`{name}` must hold a table for each name, as in [{name}.visa]")
    if unknown := document.get("networks", {}).keys() - set(_NETWORKS.split()):
        raise ValueError(f"unknown key `networks.{min(unknown)}`; the networks are: {_NETWORKS}")
    if "codes" in document:
        document["codes"] = {name: _vocabulary(t) for name, t in document["codes"].items()}
    return document


def _vocabulary(table: dict[str, Any]) -> dict[str, Any]:
    """Lists of codes by bucket become one table by code, so that overlaying moves a code."""
    result = {name: value for name, value in table.items() if name not in BUCKETS}
    result["buckets"] = {
        code: bucket.value for bucket in BUCKETS for code in _codes(table.get(bucket, []), bucket)
    }
    return result | {name: _codes(table[name], name) for name in _CODE_LISTS if name in table}


def _codes(codes: object, name: str) -> list[str]:
    if not isinstance(codes, list) or not all(isinstance(code, str) for code in codes):
        raise ValueError(f'`{name}` must be a list of quoted codes, such as ["05"]')
    return [code.strip().lower() for code in codes]
