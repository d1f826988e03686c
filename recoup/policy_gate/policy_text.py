"""The policy in force, as a person reads it."""

import re
from collections import defaultdict
from datetime import date
from typing import Any

import msgspec
import tomli_w

from recoup.policy_gate.policy import Policy
from recoup.policy_gate.policy_file import load_policy


def as_tables(policy: Policy, codes: bool) -> dict[str, Any]:
    """In the shape of a policy file, with the code tables only if asked for."""
    header = {
        "version": policy.version,
        "owner": policy.owner,
        "effective_from": policy.effective_from,
    }
    whole = {"rollback": policy.rollback, "usd_rates": policy.usd_rates}
    own_segments = [one for one in policy.segments if one not in load_policy().segments]
    dated = {"segments": own_segments, "routes": policy.routes}
    tables: dict[str, Any] = _plain(header | msgspec.structs.asdict(policy.base) | whole | dated)
    for segment in tables["segments"]:
        segment.update(segment.pop("overrides", {}))
    for holder in (tables, *tables["segments"]):
        for vocabulary in holder.get("codes", {}).values():
            vocabulary.update(_by_bucket(vocabulary.pop("buckets", {})))
    return {name: table for name, table in tables.items() if table and (codes or name != "codes")}


def as_text(tables: dict[str, Any]) -> str:
    def on_one_line(array: re.Match[str]) -> str:
        line = f"[{' '.join(array[1].split()).removesuffix(',')}]"
        return line if len(line) < 80 and "{" not in line else array[0]

    return re.sub(r"\[\n((?:    \S+,\n)+)\]", on_one_line, tomli_w.dumps(tables))


def _plain(value: object) -> Any:
    return _present(msgspec.to_builtins(value, builtin_types=[date]))


def _present(value: Any) -> Any:
    """TOML has no null, and "always" needs no date."""
    if isinstance(value, dict):
        return {
            key: _present(item)
            for key, item in value.items()
            if item not in (None, {}, date.min, date.max)
        }
    return [_present(item) for item in value] if isinstance(value, list | tuple) else value


def _by_bucket(buckets: dict[str, str]) -> dict[str, list[str]]:
    codes = defaultdict(list)
    for code, bucket in buckets.items():
        codes[bucket].append(code)
    return codes
