"""Formats a loaded policy as a policy file."""

import re
from collections import defaultdict
from datetime import date
from typing import Any

import msgspec
import tomli_w

from recoup.policy_gate.policy import Policy
from recoup.policy_gate.policy_file import load_policy


def as_tables(policy: Policy, codes: bool) -> dict[str, Any]:
    """The policy in the structure of a policy file, with the code tables if `codes` is true."""
    header = {
        "version": policy.version,
        "owner": policy.owner,
        "effective_from": policy.effective_from,
    }
    global_tables = {"rollback": policy.rollback, "usd_rates": policy.usd_rates}
    own_segments = [one for one in policy.segments if one not in load_policy().segments]
    dated = {"segments": own_segments, "routes": policy.routes}
    tables: dict[str, Any] = _to_builtins(
        header | msgspec.structs.asdict(policy.base) | global_tables | dated
    )
    for segment in tables["segments"]:
        segment.update(segment.pop("overrides", {}))
    for table in (tables, *tables["segments"]):
        for vocabulary in table.get("codes", {}).values():
            vocabulary.update(_by_bucket(vocabulary.pop("buckets", {})))
    return {name: table for name, table in tables.items() if table and (codes or name != "codes")}


def as_text(tables: dict[str, Any]) -> str:
    """The tables as TOML, with short arrays on one line."""

    def on_one_line(array: re.Match[str]) -> str:
        line = f"[{' '.join(array[1].split()).removesuffix(',')}]"
        return line if len(line) < 80 and "{" not in line else array[0]

    return re.sub(r"\[\n((?:    \S+,\n)+)\]", on_one_line, tomli_w.dumps(tables))


def _to_builtins(value: object) -> Any:
    return _without_empty(msgspec.to_builtins(value, builtin_types=[date]))


def _without_empty(value: Any) -> Any:
    """Drop nulls, which TOML lacks, along with empty tables and open-ended dates."""
    if isinstance(value, dict):
        return {
            key: _without_empty(item)
            for key, item in value.items()
            if item not in (None, {}, date.min, date.max)
        }
    return [_without_empty(item) for item in value] if isinstance(value, list | tuple) else value


def _by_bucket(buckets: dict[str, str]) -> dict[str, list[str]]:
    codes = defaultdict(list)
    for code, bucket in buckets.items():
        codes[bucket].append(code)
    return codes
