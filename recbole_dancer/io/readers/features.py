"""From a catalogue, or a file of users' features, to `Features`; see docs/reference/input.md."""

import re
import unicodedata
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints, Texts
from recbole_dancer.data.features import Feature, Features, FeatureType
from recbole_dancer.errors import LogError
from recbole_dancer.io.columns.headers import is_time, normalized_name
from recbole_dancer.io.columns.request import ColumnRequest
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.sources import Source, read_table, source_name
from recbole_dancer.io.table import OTHER, Column, Table
from recbole_dancer.io.values.feature_columns import (
    RECBOLE_TYPE,
    listed,
    merged,
    tidy_texts,
    to_feature,
)
from recbole_dancer.io.values.fields import to_release_dates
from recbole_dancer.io.values.ids import as_texts, encode_ids, integer_spelling
from recbole_dancer.io.values.numbers import is_empty
from recbole_dancer.io.values.times import parse_release_dates
from recbole_dancer.notices import logger
from recbole_dancer.timezones import unix_to_local

_YEAR_IN_TITLE = re.compile(r"\(((?:18|19|20)\d\d)(?:[-\N{EN DASH}]\d*)?\)\s*$")
_YEAR = re.compile(r"(?<!\d)\d{4}(?!\d)|^[3-5]\d{4}(\.\d+)?$")  # or a spreadsheet's count of days
_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum):?")


@dataclass(frozen=True)
class FeatureFile:
    """The columns of such a file, before the log has shown which of them holds the ids."""

    table: Table
    of: str  # "item" or "user", and the role of the column that the headers point to
    name: str
    options: ReadOptions

    @classmethod
    def read(cls, source: Source, of: str, options: ReadOptions) -> "FeatureFile":
        """The log's names for the columns of ids and of births hold here too."""
        preferred = {of: getattr(options, f"{of}_column"), "birth": options.birth_column}
        wanted = ColumnRequest(
            (of,), ("title", "birth") * (of == "item"), preferred=preferred, others=True
        )
        if of == "item":
            wanted = replace(
                wanted, query=options.catalogue_query, query_option="--catalogue-query"
            )
        key = "catalogue_encoding" if of == "item" else "user_features_encoding"
        table = read_table(source, wanted, getattr(options, key), "--" + key.replace("_", "-"))
        return cls(table, of, source_name(source), options)

    @property
    def headers(self) -> list[str]:
        return [column.header or "" for column in self.table.values()]

    def features(self, log_ids: Texts | None = None, like: Features | None = None) -> Features:
        """A column that `like` has too is of the same kind, which a few rows could not show."""
        table = dict(self.table if log_ids is None else self._keyed_by(set(log_ids)))
        id_column = table.pop(self.of)
        codes, ids = _rows_by_id(id_column)
        if log_ids is not None:
            ids = _spelled_as(log_ids, ids)
            self._refuse_lost_zeros(set(log_ids), ids)
        lacks_id = codes < 0  # Such a row, as one of units, must not decide a column's kind.
        codes = codes[~lacks_id]
        columns = {}
        title = None
        release = None
        kinds = {name: own.kind for name, own in like.columns.items()} if like else {}
        spellings = {normalized_name(name): name for name in kinds}
        for role, whole in table.items():
            column = whole.holding(whole.values[: len(lacks_id)]).without(lacks_id)
            name = RECBOLE_TYPE.sub("", (column.header or role.removeprefix(OTHER)).strip())
            name = name if name in kinds else spellings.get(normalized_name(name), name)
            columns[name] = own = merged(
                self._feature(role, column, kinds.get(name)), codes, len(ids)
            )
            title = name if role == "title" else title
            release = np.array(own.values, float) if own.kind == "date" else release
        if release is None and title:
            release = _years_in(columns[title].values, self.options.timezone)
        if release is not None and np.isnan(release).all():
            release = None
        if release is not None:
            columns |= _year_column(unix_to_local(release, self.options.timezone), columns)
        found = ", ".join(f"{name!r} ({column.kind})" for name, column in columns.items())
        count, header = f"{len(ids):,} {self.of}s", id_column.header or "the first column"
        logger.info("%s: %s by %r; %s.", self.name, count, header, found or "no other column")
        releases = None if release is None else listed(release)
        return Features(ids.tolist(), columns, title, releases, self.options.read_at)

    def _refuse_lost_zeros(self, log_ids: set[str], ids: Texts) -> None:
        """Refuse a log that has 42 for this file's 00042, and none of its ids that start with 0."""
        padded = [text for text in ids if text.startswith("0") and text.lstrip("0")]
        if not log_ids.isdisjoint(padded):
            return
        undescribed = log_ids.difference(ids)
        for text in padded:
            if text.lstrip("0") in undescribed:
                raise LogError(
                    f"{self.name} has the {self.of} {text!r}, and the log has it without its "
                    "leading zeros, as a spreadsheet saves it. Export that column as text."
                )

    def _keyed_by(self, log_ids: set[str]) -> Table:
        """Return the table, with another column for its ids if that has far more of the log's."""

        def found(role: str) -> int:
            cells = set(as_texts(self.table[role]))
            shared = len(log_ids.intersection(map(integer_spelling, cells)))
            # A price or a stock level may equal some ids by chance.
            is_key = 2 * shared >= min(len(log_ids), len(self.table[role]))
            return shared if is_key or role == self.of else 0

        own = found(self.of)
        if 2 * own >= len(log_ids) or 2 * own >= found(best := max(self.table, key=found)):
            return self.table
        others = {role: c for role, c in self.table.items() if role != best or role == "title"}
        displaced = others.pop(self.of)
        ids = replace(self.table[best], label=self.of)
        return {self.of: ids, OTHER + (displaced.header or "first column"): displaced, **others}

    def _feature(self, role: str, column: Column, kind: FeatureType | None) -> Feature:
        if role == "title" or kind == "text":
            return Feature("text", tidy_texts(column).tolist())
        if kind == "date" or (
            role == "birth" and (self.options.birth_column or _holds_dates(column))
        ):
            return Feature("date", listed(to_release_dates(column, self.options)))
        if role == "birth" and "date" in (column.header or "").lower():
            logger.warning(
                "%s holds no dates, so it gives no releases. Format it as dates.", column.header
            )
        return to_feature(column, kind)


def read_features(source: Source, of: str, options: ReadOptions) -> Features:
    """Read a file of "item" or "user" features whose header says which column holds the ids."""
    return FeatureFile.read(source, of, options).features()


def _spelled_as(log_ids: Texts, ids: Texts) -> Texts:
    """Return the ids as the log spells them, where they differ only in how accents are stored."""
    spellings = {unicodedata.normalize("NFC", text): text for text in log_ids if not text.isascii()}
    if not spellings:
        return ids
    return np.array(
        [spellings.get(unicodedata.normalize("NFC", text), text) for text in ids], object
    )


def _rows_by_id(column: Column) -> tuple[Ints, Texts]:
    """As `encode_ids`, without a last row of totals."""
    codes, ids = encode_ids(column)
    if len(ids) > 1 and codes[-1] == len(ids) - 1 and _TOTAL.fullmatch(ids[-1]):
        logger.info("%s is a row of totals, and is left out.", column.locate(len(codes) - 1))
        codes, ids = encode_ids(column.holding(column.values[:-1]))
    if (empty := codes < 0).all():
        raise LogError(f"{column.locate(0)}: no row has an id. Check the first column.")
    if empty.any():
        logger.warning(
            "%s: the %s is empty. Left out %d such rows. Fill it in to keep them.",
            *(column.locate(int(empty.argmax())), column.label, empty.sum()),
        )
    if variants := int((~empty).sum()) - len(ids):
        logger.info(
            "%d rows repeat an earlier row's %s, and are merged with it.", variants, column.label
        )
    return codes, ids


def _holds_dates(column: Column) -> bool:
    """A column called `published` may as well hold a flag."""
    filled = as_texts(column)[~is_empty(column)]
    return np.sum([is_time(text) or bool(_YEAR.search(text)) for text in filled]) >= len(filled) / 2


def _year_column(release: Floats, columns: dict[str, Feature]) -> dict[str, Feature]:
    """Return the releases' years as numbers, unless the file has other years of its own."""
    dated = [name for name, own in columns.items() if own.kind == "date" and "year" in name.lower()]
    if not dated and "year" in map(normalized_name, columns):
        return {}
    dates = pd.to_datetime(pd.Series(release).round().astype("Int64"), unit="s", errors="coerce")
    return {next(iter(dated), "year"): Feature("number", listed(dates.dt.year.to_numpy(float)))}


def _years_in(titles: list[str], timezone: str | None) -> Floats | None:
    """As MovieLens writes them, if most titles have one."""
    years = [match[1] if (match := _YEAR_IN_TITLE.search(title)) else None for title in titles]
    return parse_release_dates(years, timezone) if 2 * years.count(None) < len(years) else None


def read_titles(path: Source, encoding: str | None = None) -> dict[str, str]:
    """The title of each item that has one."""
    table = read_table(path, ColumnRequest(("item", "title")), encoding)
    (items, ids), (titles, texts) = encode_ids(table["item"]), encode_ids(table["title"])
    known = (items >= 0) & (titles >= 0)
    return dict(zip(ids[items[known]], texts[titles[known]], strict=True))
