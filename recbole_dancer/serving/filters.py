"""Which of a catalogue's items a `where` allows."""

import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import reduce

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.features import Feature, Features
from recbole_dancer.durations import DAY
from recbole_dancer.errors import SettingsError, unknown_name
from recbole_dancer.io.headers import plain_name
from recbole_dancer.io.ids import as_id
from recbole_dancer.io.times import parse_date
from recbole_dancer.notices import logger
from recbole_dancer.serving.queries import is_several

_RANGE = ".."


class CatalogueFilter:
    """It indexes a column when that is first asked about."""

    def __init__(self, catalogue: Features, item_ids: Iterable[str]) -> None:
        self._catalogue, self._places = catalogue, np.r_[-1, catalogue.places(item_ids)]
        self._holders: dict[str, dict[str, list[int]]] = {}
        self._numbers: dict[str, Floats] = {}

    def allowed(self, where: Mapping[str, object]) -> Mask:
        """By position: the items that meet every key, by any of its values."""
        if not isinstance(where, Mapping):
            raise SettingsError('where takes a mapping, such as {"category": "toys"}.')
        allowed = np.ones(len(self._places), bool)
        for key, wanted in where.items():
            name, meets = self._column_named(str(key)), np.zeros(len(self._catalogue.ids) + 1, bool)
            for value in wanted if is_several(wanted) else [wanted]:  # type: ignore[attr-defined]
                meets[self._matching(name, as_id(value))] = True
            allowed &= meets[self._places]
        return allowed

    def _column_named(self, key: str) -> str:
        names = self._catalogue.columns
        found = (
            key
            if key in names
            else next((n for n in names if plain_name(n) == plain_name(key)), None)
        )
        if found is None:
            raise unknown_name("column of the catalogue", key, names)
        return found

    def _matching(self, name: str, value: str) -> Ints:
        column = self._catalogue.columns[name]
        if column.is_numeric:
            if name not in self._numbers:
                self._numbers[name] = np.array(column.values, float)
            low, high = _ends(name, column, value)
            return np.flatnonzero((low <= self._numbers[name]) & (self._numbers[name] <= high))
        if name not in self._holders:
            self._holders[name] = _holders_by_value(column)
        holders, wanted = self._holders[name], _folded(value)
        if wanted in holders:
            return np.array(holders[wanted], int)
        if _RANGE in value:
            raise SettingsError(f"where: {name} is not a column of numbers, so it takes no range.")
        # A cell such as "toys, sale" was split when it was read, and may be asked for as typed.
        parts = [part.strip() for part in wanted.split(",")]
        if all(part in holders for part in parts):
            return reduce(np.intersect1d, [np.array(holders[part]) for part in parts])
        logger.warning("No item has it. %s", unknown_name(name, value, list(holders)[:1000]))
        return np.zeros(0, int)


def _folded(text: str) -> str:
    """Neither case nor the way in which an accent is stored makes a difference."""
    return unicodedata.normalize("NFC", text).casefold()


def _holders_by_value(column: Feature) -> dict[str, list[int]]:
    holders: dict[str, list[int]] = {}
    for place, own in enumerate(column.values):
        for value in own if column.kind == "category" else [own]:
            holders.setdefault(_folded(value), []).append(place)
    return holders


def _ends(name: str, column: Feature, value: str) -> tuple[float, float]:
    """Of `low..high`, which may lack either, or of one value."""

    def end(text: str, is_upper: bool) -> float:
        if not (text := text.strip()):
            return np.inf if is_upper else -np.inf
        if column.kind == "number":
            return float({"true": "1", "false": "0"}.get(text.lower(), text))
        time = parse_date(text, name)
        return time + _length_of(text, time) if is_upper else time

    texts = value.split(_RANGE, 1) if _RANGE in value else (value or "?",) * 2
    with suppress(ValueError):
        if (low := end(texts[0], False)) <= (high := end(texts[1], True)):
            return low, high
    raise SettingsError(
        f"where: {name}={value} is no {column.kind}. Give one, or a range that includes its ends: "
        "low..high, low.. or ..high."
    )


def _length_of(text: str, start: float) -> float:
    """Return how long a year, a month or a day lasts, to just before the next begins."""
    if start % DAY:
        return 0.0
    with suppress(ValueError, OverflowError):
        return ((period := pd.Period(text)).end_time - period.start_time).total_seconds() - 1e-3
    return DAY - 1e-3
