"""A model's files: JSON and plain arrays, none of which can run code when it is read."""

from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import msgspec
import numpy as np

from recoup.domain.errors import InvalidInputError
from recoup.features.observations import ISSUER_DOWN
from recoup.features.paydays import CALENDARS
from recoup.model.habits import DIALS, FUNDINGS, REFUSED, RHYTHM, SHAPES, Habits
from recoup.model.pad import MODEL_FEATURES
from recoup.model.population import Population
from recoup.model.trees import no_trees
from recoup.numeric.arrays import Array

# Raise this when the meaning of any array or feature changes, and keep reading the older ones.
FORMAT = 1
_HEADER, _ARRAYS, _BOOSTER = "model.json", "arrays.npz", "booster.json"
_TABLES = Habits._fields[2:]


class Parts(NamedTuple):
    """`booster` is the trees in XGBoost's own format, for its tools. Serving reads `trees`."""

    population: Population
    habits: Habits
    trees: Array
    booster: bytes = b""
    calendars: tuple[str, ...] = ()

    @classmethod
    def empty(cls) -> "Parts":
        shapes = (0, SHAPES), (0, 0, SHAPES), (0, DIALS), (0, REFUSED + 1, 0)
        tables = (np.zeros(shape, np.float32) for shape in shapes)
        habits = Habits(0, 0.0, np.zeros((0, 0, 0), np.uint16), np.zeros(0, RHYTHM), *tables)
        return cls(Population(), habits, no_trees())


class _FormatHeader(msgspec.Struct):
    format: int


class _Header(_FormatHeader):
    population: Population
    first_day: int
    closing_rate: float
    calendars: tuple[str, ...]


def write_parts(parts: Parts, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    habits = parts.habits
    arrays = {name: getattr(habits, name) for name in _TABLES} | {"trees": parts.trees}
    header = _Header(
        FORMAT, parts.population, habits.first_day, habits.closing_rate, parts.calendars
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
            habits = Habits(
                header.first_day,
                header.closing_rate,
                *(arrays[name] for name in _TABLES),
            )
            trees = arrays["trees"]
    except (OSError, ValueError, KeyError, EOFError, BadZipFile, msgspec.DecodeError) as error:
        raise InvalidInputError(f"the model in {folder} cannot be read: {error}") from error
    booster = (folder / _BOOSTER).read_bytes() if (folder / _BOOSTER).exists() else b""
    parts = Parts(header.population, habits, trees, booster, header.calendars)
    if parts.population.methods and not _fits_together(parts):
        raise InvalidInputError(f"the files in {folder} are not those of one model")
    return parts


def _fits_together(parts: Parts) -> bool:
    """Compiled code checks no index, so it must never meet a table of the wrong size."""
    habits, population, calendars = parts.habits, parts.population, len(parts.calendars)
    markets = max(population.markets.values(), default=0) + 1
    issuers = max(population.issuers.values(), default=0) + 1
    return bool(
        calendars == len(habits.rhythms) <= len(CALENDARS)
        and habits.paydays.shape[::2] == (markets, calendars + 1)
        and habits.priors.shape == (markets * len(FUNDINGS), calendars, SHAPES)
        and habits.dials.shape == (issuers, DIALS)
        and habits.answers.shape == (issuers, REFUSED + 1, ISSUER_DOWN)
        and (parts.trees["feature"] < len(MODEL_FEATURES)).all()
    )
