"""A model's files: JSON and plain arrays, none of which can run code when it is read."""

from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import msgspec
import numpy as np

from recoup.domain.errors import InvalidInputError
from recoup.features.observations import ISSUER_DOWN
from recoup.features.paydays import CALENDARS
from recoup.model.pay_cycle.parameters import (
    CALENDAR_LAYOUT,
    FUNDINGS,
    ISSUER_PARAM_COUNT,
    RISK_DECLINED,
    SHAPES,
    PayCycleParams,
)
from recoup.model.pay_cycle.population import Population
from recoup.model.pay_cycle.workspace import MODEL_FEATURES
from recoup.model.trees import no_trees
from recoup.numeric.arrays import Array

# Raise this when the meaning of any array or feature changes, and keep reading the older ones.
FORMAT = 1
_HEADER, _ARRAYS, _BOOSTER = "model.json", "arrays.npz", "booster.json"
# Each array of the parameters, and its key in the stored arrays.
_STORED_KEYS = {
    "paydays": "paydays",
    "calendar_layout": "rhythms",
    "funds_curves": "curves",
    "type_priors": "priors",
    "issuer_params": "dials",
    "emissions": "answers",
}


class Parts(NamedTuple):
    """`booster` is the trees in XGBoost's own format, for its tools. Serving reads `trees`."""

    population: Population
    pay_cycle: PayCycleParams
    trees: Array
    booster: bytes = b""
    calendars: tuple[str, ...] = ()

    @classmethod
    def empty(cls) -> "Parts":
        shapes = (0, SHAPES), (0, 0, SHAPES), (0, ISSUER_PARAM_COUNT), (0, RISK_DECLINED + 1, 0)
        tables = (np.zeros(shape, np.float32) for shape in shapes)
        pay_cycle = PayCycleParams(
            0, 0.0, np.zeros((0, 0, 0), np.uint16), np.zeros(0, CALENDAR_LAYOUT), *tables
        )
        return cls(Population(), pay_cycle, no_trees())


class _FormatHeader(msgspec.Struct):
    format: int


class _Header(_FormatHeader):
    population: Population
    first_day: int
    closing_rate: float
    calendars: tuple[str, ...]


def write_parts(parts: Parts, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    pay_cycle = parts.pay_cycle
    arrays = {key: getattr(pay_cycle, name) for name, key in _STORED_KEYS.items()}
    arrays["trees"] = parts.trees
    header = _Header(
        FORMAT, parts.population, pay_cycle.first_day, pay_cycle.closing_rate, parts.calendars
    )
    (folder / _HEADER).write_bytes(msgspec.json.encode(header))
    np.savez_compressed(folder / _ARRAYS, allow_pickle=False, **arrays)
    if parts.booster:
        (folder / _BOOSTER).write_bytes(parts.booster)


def read_parts(folder: Path) -> Parts:
    try:
        text = (folder / _HEADER).read_bytes()
        if (found := msgspec.json.decode(text, type=_FormatHeader).format) != FORMAT:
            raise InvalidInputError(
                f"the model has format {found}, and this release reads {FORMAT}: upgrade Recoup"
            )
        header = msgspec.json.decode(text, type=_Header)
        with np.load(folder / _ARRAYS, allow_pickle=False) as arrays:
            pay_cycle = PayCycleParams(
                header.first_day,
                header.closing_rate,
                **{name: arrays[key] for name, key in _STORED_KEYS.items()},
            )
            trees = arrays["trees"]
    except (OSError, ValueError, KeyError, EOFError, BadZipFile, msgspec.DecodeError) as error:
        raise InvalidInputError(f"the model in {folder} cannot be read: {error}") from error
    booster = (folder / _BOOSTER).read_bytes() if (folder / _BOOSTER).exists() else b""
    parts = Parts(header.population, pay_cycle, trees, booster, header.calendars)
    if parts.population.methods and not _fits_together(parts):
        raise InvalidInputError(f"the files in {folder} are not those of one model")
    return parts


def _fits_together(parts: Parts) -> bool:
    """Compiled code checks no index, so it must never meet a table of the wrong size."""
    pay_cycle, population, calendars = parts.pay_cycle, parts.population, len(parts.calendars)
    markets = max(population.markets.values(), default=0) + 1
    issuers = max(population.issuers.values(), default=0) + 1
    return bool(
        calendars == len(pay_cycle.calendar_layout) <= len(CALENDARS)
        and pay_cycle.paydays.shape[::2] == (markets, calendars + 1)
        and pay_cycle.type_priors.shape == (markets * len(FUNDINGS), calendars, SHAPES)
        and pay_cycle.issuer_params.shape == (issuers, ISSUER_PARAM_COUNT)
        and pay_cycle.emissions.shape == (issuers, RISK_DECLINED + 1, ISSUER_DOWN)
        and (parts.trees["feature"] < len(MODEL_FEATURES)).all()
    )
