"""Reading a catalogue of items, or a file of users' features, into `Features`."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints, Texts
from recbole_dancer.data.features import Feature, Features, FeatureType
from recbole_dancer.errors import LogError
from recbole_dancer.io.columns.headers import looks_like_time, normalized_name
from recbole_dancer.io.columns.request import ColumnRequest
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.sources import Source, read_table, source_name
from recbole_dancer.io.table import EXTRA_PREFIX, Column, Table
from recbole_dancer.io.values.feature_columns import (
    RECBOLE_TYPE,
    merge_rows_by_id,
    nan_to_none,
    normalized_texts,
    to_feature,
)
from recbole_dancer.io.values.fields import to_release_dates
from recbole_dancer.io.values.ids import as_id, encode_ids, integer_spelling, trimmed_texts
from recbole_dancer.io.values.numbers import is_empty
from recbole_dancer.io.values.times import parse_release_dates
from recbole_dancer.notices import logger
from recbole_dancer.timezones import unix_to_local
from recbole_dancer.wording import format_count

# MovieLens ends a title with its year, as in "Heat (1995)".
_YEAR_IN_TITLE = re.compile(r"\(((?:18|19|20)\d\d)(?:[-\N{EN DASH}]\d*)?\)\s*$")
_YEAR_OR_DAY_COUNT = re.compile(r"(?<!\d)\d{4}(?!\d)|^[3-5]\d{4}(\.\d+)?$")
_CELLS_CHECKED_FOR_DATES = 50
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_TOTALS_LABEL = re.compile(r"(?i)(grand )?(totals?|sum):?")


def read_features(source: Source, id_role: str, options: ReadOptions) -> Features:
    """Read the features of each "item" or each "user". The header alone decides the id column."""
    return FeatureFile.read(source, id_role, options).features()


def read_catalogue_rows(
    rows: Sequence[Mapping[str, object]], like: Features | None, options: ReadOptions
) -> Features:
    """Return one or more dicts as features, whose names and types are those that `like` has."""
    rows = _with_own_title_key(rows, like)
    # As objects, long ids keep their digits beside an empty cell.
    file = FeatureFile.read(pd.DataFrame(rows, dtype=object), "item", options)
    return replace(file.features(like=like, is_announced=False), read_at=None)


def with_catalogue_rows(
    earlier: Features | None, rows: Sequence[Mapping[str, object]], options: ReadOptions
) -> Features:
    """Return a catalogue with one or more dicts merged in, in one pass over it.

    A column that a dict lacks stays as it is for that item, and one that is None is emptied.
    """
    rows = _with_own_title_key(rows, earlier)
    later = read_catalogue_rows(rows, earlier, options)
    if earlier is None:
        return later
    if any(row.keys() != rows[0].keys() for row in rows):
        later = _with_unstated_cells_from(earlier, later, rows)
    return earlier.updated_with(later)


def _own_column_name(name: str, catalogue: Features | None) -> str:
    """Map `title`, as answers call the titles, to the name that the catalogue has for them."""
    if name == "title" and catalogue and catalogue.title and name not in catalogue.columns:
        return catalogue.title
    return name


def _with_own_title_key(
    rows: Sequence[Mapping[str, object]], catalogue: Features | None
) -> list[dict[str, object]]:
    """Return the dicts with `title` renamed to the catalogue's own name for that column."""
    return [{_own_column_name(key, catalogue): cell for key, cell in row.items()} for row in rows]


def _with_unstated_cells_from(
    earlier: Features, later: Features, rows: Sequence[Mapping[str, object]]
) -> Features:
    """Fill the empty cells of `later` that its rows have no key for, from the earlier catalogue."""
    stated_by_id: dict[str, set[str]] = {}
    for row in rows:
        if "item" in row:
            stated = stated_by_id.setdefault(integer_spelling(as_id(row["item"])), set())
            stated.update(normalized_name(str(key)) for key in row)
    stated_names = [stated_by_id.get(integer_spelling(item), set()) for item in later.ids]
    earlier_rows = earlier.indices_of(later.ids).tolist()

    def fill(values: list[Any], earlier_values: list[Any], names: list[str]) -> list[Any]:
        source_names = set(map(normalized_name, names))
        return [
            earlier_values[row]
            if row >= 0 and value in (None, "", []) and stated.isdisjoint(source_names)
            else value
            for value, row, stated in zip(values, earlier_rows, stated_names, strict=True)
        ]

    columns = dict(later.columns)
    for name in columns.keys() & earlier.columns.keys():
        values = fill(columns[name].values, earlier.columns[name].values, [name])
        columns[name] = replace(columns[name], values=values)
    release = later.release
    if release and earlier.release:
        date_names = [name for name, column in columns.items() if column.kind == "date"]
        release = fill(release, earlier.release, date_names)
    return replace(later, columns=columns, release=release)


def read_titles(source: Source, encoding: str | None = None) -> dict[str, str]:
    """Return the title of each item that has one, by the item's id."""
    table = read_table(source, ColumnRequest(("item", "title")), encoding)
    item_codes, item_ids = encode_ids(table["item"])
    title_codes, titles = encode_ids(table["title"])
    has_both = (item_codes >= 0) & (title_codes >= 0)
    return dict(zip(item_ids[item_codes[has_both]], titles[title_codes[has_both]], strict=True))


@dataclass(frozen=True)
class FeatureFile:
    """The columns of a file of features, before the log has confirmed which one holds the ids."""

    table: Table
    id_role: str  # It is "item" or "user". The column with that role is chosen by its header.
    name: str
    options: ReadOptions

    @classmethod
    def read(cls, source: Source, id_role: str, options: ReadOptions) -> "FeatureFile":
        """Read all the columns. The headers that were named for the log are tried here too."""
        if id_role == "item":
            request = ColumnRequest(
                required=("item",),
                optional=("title", "birth"),
                reads_extra_columns=True,
                preferred_headers={"item": options.item_column, "birth": options.birth_column},
                query=options.catalogue_query,
                query_option="--catalogue-query",
            )
            table = read_table(source, request, options.catalogue_encoding, "--catalogue-encoding")
        else:
            request = ColumnRequest(
                required=("user",),
                reads_extra_columns=True,
                preferred_headers={"user": options.user_column, "birth": options.birth_column},
            )
            encoding = options.user_features_encoding
            table = read_table(source, request, encoding, "--user-features-encoding")
        return cls(table, id_role, source_name(source), options)

    @property
    def headers(self) -> list[str]:
        return [column.header or "" for column in self.table.values()]

    def features(
        self, log_ids: Texts | None = None, like: Features | None = None, is_announced: bool = True
    ) -> Features:
        """Parse the columns into one set of features for each id.

        `log_ids` are the log's ids, which show which column holds them here. A column that `like`
        has too gets the same name and type, which a few rows could not show.
        """
        table = dict(self.table if log_ids is None else self._with_best_id_column(set(log_ids)))
        id_column = table.pop(self.id_role)
        id_codes, ids = _encode_row_ids(id_column)
        if log_ids is not None:
            ids = _with_spellings_of_log(ids, log_ids)
            self._refuse_lost_zeros(set(log_ids), ids)

        earlier_types = (
            {name: feature.kind for name, feature in like.columns.items()} if like else {}
        )
        lacks_id = id_codes < 0  # Such a row, as one of units, must not decide a column's type.
        features: dict[str, Feature] = {}
        title_name = None
        release = None
        for role, whole_column in table.items():
            without_totals = whole_column.with_values(whole_column.values[: len(id_codes)])
            column = without_totals.without_rows(lacks_id)
            name = _feature_name(role, column, list(earlier_types))
            own_name = _own_column_name(name, like)
            if own_name not in self.headers:
                name = own_name
            by_row = self._parse_feature(role, column, earlier_types.get(name))
            features[name] = merge_rows_by_id(by_row, id_codes[~lacks_id], len(ids))
            if role == "title":
                title_name = name
            if by_row.kind == "date":
                release = np.array(features[name].values, float)

        if release is None and title_name:
            release = _releases_in_titles(features[title_name].values, self.options.timezone)
        release_list = None
        if release is not None and not np.isnan(release).all():
            features |= _year_feature(unix_to_local(release, self.options.timezone), features)
            release_list = nan_to_none(release)
        if is_announced:
            self._announce(id_column, len(ids), features)
            if self.id_role == "item" and release_list is None:
                _suggest_release_column(table.values())
        return Features(ids.tolist(), features, title_name, release_list, self.options.read_at)

    def _with_best_id_column(self, log_ids: set[str]) -> Table:
        """Return the table, with another column for its ids if that has far more of the log's."""
        n_in_chosen = _count_log_ids(self.table[self.id_role], log_ids)
        if 2 * n_in_chosen >= len(log_ids):
            return self.table

        def count_if_credible(role: str) -> int:
            if role == self.id_role:
                return n_in_chosen
            count = _count_log_ids(self.table[role], log_ids)
            # A price or a stock level may equal a few ids by chance.
            is_credible = 2 * count >= min(len(log_ids), len(self.table[role]))
            return count if is_credible else 0

        best_role = max(self.table, key=count_if_credible)
        if 2 * n_in_chosen >= count_if_credible(best_role):
            return self.table

        others = dict(self.table)
        former_ids = others.pop(self.id_role)
        if best_role != "title":  # A column of titles may serve as the ids too.
            del others[best_role]
        return {
            self.id_role: replace(self.table[best_role], label=self.id_role),
            EXTRA_PREFIX + (former_ids.header or "first column"): former_ids,
            **others,
        }

    def _refuse_lost_zeros(self, log_ids: set[str], ids: Texts) -> None:
        """Refuse a log whose ids have lost their leading zeros: 42 where this file has 00042."""
        zero_padded = [text for text in ids if text.startswith("0") and text.lstrip("0")]
        if not log_ids.isdisjoint(zero_padded):
            return
        only_in_log = log_ids.difference(ids)
        for text in zero_padded:
            if text.lstrip("0") in only_in_log:
                raise LogError(
                    f"{self.name} has the {self.id_role} {text!r}, and the log has it without its "
                    "leading zeros, as a spreadsheet saves it. Export that column as text."
                )

    def _parse_feature(self, role: str, column: Column, known_type: FeatureType | None) -> Feature:
        """Return a feature with a value for each row, of its known or inferred type."""
        if role == "title" or known_type == "text":
            return Feature("text", normalized_texts(column).tolist())
        is_release = role == "birth" and (self.options.birth_column or _mostly_holds_dates(column))
        if known_type == "date" or is_release:
            return Feature("date", nan_to_none(to_release_dates(column, self.options)))
        if role == "birth" and "date" in (column.header or "").lower():
            logger.warning(
                "%s holds no dates, so it gives no releases. Format it as dates.", column.header
            )
        return to_feature(column, known_type)

    def _announce(self, id_column: Column, n_ids: int, features: dict[str, Feature]) -> None:
        """Log how many ids the file has, and the type that each column was read as."""
        listed = ", ".join(f"{name!r} ({feature.kind})" for name, feature in features.items())
        logger.info(
            "%s describes %s, with their ids in %s. It has %s.",
            self.name,
            f"{n_ids:,} {self.id_role}s",
            repr(id_column.header) if id_column.header else "the first column",
            f"the features {listed}" if listed else "no other column",
        )


def _suggest_release_column(columns: Iterable[Column]) -> None:
    """Name the first column that begins with dates, as it may hold the releases."""
    for column in columns:
        first_cells = column.with_values(column.values[:_CELLS_CHECKED_FOR_DATES])
        filled = trimmed_texts(first_cells)[~is_empty(first_cells)]
        if column.header and len(filled) and all(map(_ISO_DATE.match, filled)):
            logger.info(
                "%r holds dates. If they are the items' release dates, call that column "
                "release_date, or set birth_field to its name.",
                column.header,
            )
            return


def _count_log_ids(column: Column, log_ids: set[str]) -> int:
    """Return how many of the log's ids are among the column's cells."""
    cells = set(trimmed_texts(column))
    return len(log_ids.intersection(map(integer_spelling, cells)))


def _feature_name(role: str, column: Column, earlier_names: list[str]) -> str:
    """Return the column's header without RecBole's type, or an earlier feature's spelling of it."""
    header = column.header or role.removeprefix(EXTRA_PREFIX)
    name = RECBOLE_TYPE.sub("", header.strip())
    if name in earlier_names:
        return name
    earlier_spellings = {normalized_name(earlier): earlier for earlier in earlier_names}
    return earlier_spellings.get(normalized_name(name), name)


def _with_spellings_of_log(ids: Texts, log_ids: Texts) -> Texts:
    """Return the ids as the log spells them, where they differ only in how accents are stored."""
    spellings = {unicodedata.normalize("NFC", text): text for text in log_ids if not text.isascii()}
    if not spellings:
        return ids
    return np.array(
        [spellings.get(unicodedata.normalize("NFC", text), text) for text in ids], object
    )


def _encode_row_ids(column: Column) -> tuple[Ints, Texts]:
    """Return each row's index into the distinct ids, and those ids. Report empty and repeated ids.

    A last row of totals is left out, so there may be one index fewer than there are rows.
    """
    codes, ids = encode_ids(column)
    has_totals = len(ids) > 1 and codes[-1] == len(ids) - 1 and _TOTALS_LABEL.fullmatch(ids[-1])
    if has_totals:
        logger.info("%s is a row of totals, and is left out.", column.locate(len(codes) - 1))
        codes, ids = encode_ids(column.with_values(column.values[:-1]))

    lacks_id = codes < 0
    if lacks_id.all():
        raise LogError(f"{column.locate(0)}: no row has an id. Check the first column.")
    if lacks_id.any():
        logger.warning(
            "%s: the %s is empty. Left out %d such rows. Fill it in to keep them.",
            column.locate(int(lacks_id.argmax())),
            column.label,
            lacks_id.sum(),
        )
    n_repeats = int((~lacks_id).sum()) - len(ids)
    if n_repeats:
        logger.info(
            "Merged %s with an earlier row of the same %s.",
            format_count(n_repeats, "row"),
            column.label,
        )
    return codes, ids


def _mostly_holds_dates(column: Column) -> bool:
    """Say whether at least half of the filled cells look like dates or years.

    A header is not enough, as a column called `published` may as well hold a flag.
    """
    filled = trimmed_texts(column)[~is_empty(column)]
    dates = [text for text in filled if looks_like_time(text) or _YEAR_OR_DAY_COUNT.search(text)]
    return len(dates) >= len(filled) / 2


def _year_feature(local_release: Floats, features: dict[str, Feature]) -> dict[str, Feature]:
    """Return the years of the releases as a numeric feature, by its name.

    It replaces a date feature that is named for years. The result is empty if the file has a
    column called `year` that holds other years.
    """
    replaceable = [
        name
        for name, feature in features.items()
        if feature.kind == "date" and "year" in name.lower()
    ]
    if not replaceable and "year" in map(normalized_name, features):
        return {}
    name = replaceable[0] if replaceable else "year"
    whole_seconds = pd.Series(local_release).round().astype("Int64")
    years = pd.to_datetime(whole_seconds, unit="s", errors="coerce").dt.year
    return {name: Feature("number", nan_to_none(years.to_numpy(float)))}


def _releases_in_titles(titles: list[str], timezone: str | None) -> Floats | None:
    """Return the years in titles such as "Heat (1995)" as Unix seconds, if most titles have one."""
    year_matches = map(_YEAR_IN_TITLE.search, titles)
    years = [match[1] if match else None for match in year_matches]
    if 2 * years.count(None) >= len(years):
        return None
    return parse_release_dates(years, timezone)
