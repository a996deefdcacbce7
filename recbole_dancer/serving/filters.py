"""What `where`, `at_most` and `boost` ask of a catalogue's items."""

import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import reduce
from itertools import islice
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.features import Feature, Features
from recbole_dancer.durations import DAY
from recbole_dancer.errors import SettingsError, unknown_name
from recbole_dancer.io.columns.headers import normalized_name
from recbole_dancer.io.values.ids import as_id
from recbole_dancer.io.values.times import parse_date
from recbole_dancer.models.lists import check_count
from recbole_dancer.models.quotas import Quota
from recbole_dancer.notices import logger
from recbole_dancer.serving.queries import is_several
from recbole_dancer.timezones import unix_to_local

if TYPE_CHECKING:
    from scipy import sparse

_RANGE = ".."
_STRONGEST = 100
# A spelling suggestion compares the value with each candidate, so both numbers are limited.
_MAX_SUGGESTIONS = 3
_MAX_SPELLING_CANDIDATES = 1000


class CatalogueFilter:
    """It indexes a column when that is first asked about."""

    def __init__(self, catalogue: Features, item_ids: Iterable[str], timezone: str) -> None:
        self._timezone = timezone
        self._catalogue, self._places = catalogue, np.r_[-1, catalogue.indices_of(item_ids)]
        self._holders: dict[str, dict[str, list[int]]] = {}
        self._numbers: dict[str, Floats] = {}
        self._tables: dict[str, sparse.csr_array] = {}
        self._ranks: dict[str, Floats] = {}

    def allowed(self, where: Mapping[str, object]) -> Mask:
        """By position: the items that meet every key, by any of its values."""
        allowed = np.ones(len(self._places), bool)
        unknown_values: list[tuple[str, str]] = []
        for key, wanted in where.items():
            name = self._column_named(str(key))
            meets = np.zeros(len(self._catalogue.ids) + 1, bool)
            values = wanted if is_several(wanted) else [wanted]
            for value in dict.fromkeys(map(as_id, values)):  # type: ignore[call-overload]
                matching = self._matching(name, value)
                if matching is None:
                    unknown_values.append((name, value))
                else:
                    meets[matching] = True
            allowed &= meets[self._places]
        self._warn_of_unknown(unknown_values)
        return allowed

    def quota(self, at_most: Mapping[str, int]) -> Quota:
        """An item counts towards each of its categories, and one without a value towards none."""
        from scipy import sparse

        for key, count in at_most.items():
            check_count(f"at_most {key}", count, 1)
        tables = [self._table_of(self._column_named(str(key))) for key in at_most]
        most = np.repeat(
            [min(n, len(self._places)) for n in at_most.values()], [t.shape[1] for t in tables]
        )
        return Quota(tables[0] if len(tables) == 1 else sparse.hstack(tables, "csr"), most)

    def lean(self, boost: Mapping[str, float]) -> Floats:
        """Return each item's weighted ranks in these columns. A missing value is in the middle."""
        lean = np.zeros(len(self._places))
        for key, strength in boost.items():
            column = self._catalogue.columns[name := self._column_named(str(key))]
            if not column.is_numeric:
                raise SettingsError(f"boost needs a column of numbers or dates, and {name} is not.")
            if not (isinstance(strength, Real) and abs(strength) <= _STRONGEST):
                raise SettingsError(
                    f"boost: give {key} a strength from -{_STRONGEST} to {_STRONGEST}."
                )
            if name not in self._ranks:
                ranks = pd.Series([*column.values, None], dtype=float).rank()
                standard = ((ranks - ranks.mean()) / (ranks.std(ddof=0) or 1)).fillna(0)
                self._ranks[name] = standard.to_numpy()[self._places]
            lean += strength * self._ranks[name]
        return lean

    def _table_of(self, name: str) -> "sparse.csr_array":
        """Return (positions, values), with a 1 for each value that an item has in this column."""
        from scipy import sparse

        if name not in self._tables:
            holders = [*map(np.unique, _holders_by_value(self._catalogue.columns[name]).values())]
            item = np.concatenate([np.zeros(0, int), *holders])
            value = np.arange(len(holders)).repeat([*map(len, holders)])
            shape = len(self._catalogue.ids) + 1, len(holders)
            table = sparse.csr_array((np.ones(len(item), np.int32), (item, value)), shape)
            self._tables[name] = table[self._places]
        return self._tables[name]

    def _column_named(self, key: str) -> str:
        names = self._catalogue.columns
        found = (
            key
            if key in names
            else next((n for n in names if normalized_name(n) == normalized_name(key)), None)
        )
        if found is None:
            raise unknown_name("column of the catalogue", key, names)
        return found

    def _warn_of_unknown(self, unknown_values: list[tuple[str, str]]) -> None:
        """Suggest a spelling for the first few (column, value) pairs, and count the rest."""
        for name, value in unknown_values[:_MAX_SUGGESTIONS]:
            candidates = islice(self._holders[name], _MAX_SPELLING_CANDIDATES)
            logger.warning("No item has it. %s", unknown_name(name, value, candidates))
        n_others = len(unknown_values) - _MAX_SUGGESTIONS
        if n_others > 0:
            logger.warning("No item has %s more of the values in where.", f"{n_others:,}")

    def _matching(self, name: str, value: str) -> Ints | None:
        """Return the catalogue's rows that match, or None if the column never has this text."""
        column = self._catalogue.columns[name]
        if column.is_numeric:
            if name not in self._numbers:
                numbers = np.array(column.values, float)
                is_date = column.kind == "date"
                self._numbers[name] = unix_to_local(numbers, self._timezone) if is_date else numbers
            low, high = _ends(name, column, value, self._timezone)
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
        return None


def _folded(text: str) -> str:
    """Neither case nor the way in which an accent is stored makes a difference."""
    return unicodedata.normalize("NFC", text).casefold()


def _holders_by_value(column: Feature) -> dict[str, list[int]]:
    holders: dict[str, list[int]] = {}
    for place, own in enumerate(column.values):
        for value in own if column.kind == "category" else [own]:
            if value not in (None, ""):
                holders.setdefault(_folded(str(value)), []).append(place)
    return holders


def _ends(name: str, column: Feature, value: str, timezone: str) -> tuple[float, float]:
    """Return the ends of `low..high`, which may lack either, or of one value. Dates are local."""

    def end(text: str, is_upper: bool) -> float:
        if not (text := text.strip()):
            return np.inf if is_upper else -np.inf
        if column.kind == "number":
            return float({"true": "1", "false": "0"}.get(text.lower(), text))
        time = unix_to_local(np.array([parse_date(text, name, timezone)]), timezone).item()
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
