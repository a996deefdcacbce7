"""Where a run's rows come from: a RecBole dataset, a raw log, or raw logs already split."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from recbole_dancer.data.features import Features, SideInformation
from recbole_dancer.data.log import Log, concatenate
from recbole_dancer.data.splits import Part
from recbole_dancer.errors import LogError, SettingsError
from recbole_dancer.io.columns.headers import HEADERS, VAGUE_HEADERS, normalized_name
from recbole_dancer.io.options import SETTING_KEYS, ReadOptions
from recbole_dancer.io.output.serialization import to_plain_data
from recbole_dancer.io.readers.features import FeatureFile
from recbole_dancer.io.readers.log import RawLog, read_log, read_raw_log
from recbole_dancer.io.sources import (
    STANDARD_INPUT,
    Source,
    holds_tables,
    rereadable,
    source_name,
    source_parts,
)

DEFAULT_DATASET = "ml-100k"
FILE_KEYWORDS = ("log", "train", "valid", "test", "catalogue", "user_features")
_NO_KEYWORDS = ("birth_column", "usual_columns", "catalogue_in_log", "read_at", *SETTING_KEYS)

_FLAGS = (
    "missing_rating",
    "promotions",
    *SETTING_KEYS,
)  # settings that the command line has options for

File: TypeAlias = Source | Log


@dataclass(frozen=True)
class DataSource:
    dataset: str | None = None
    log: File | None = None
    train: File | None = None
    valid: File | None = None
    test: File | None = None
    options: ReadOptions = field(default_factory=ReadOptions)
    catalogue: Source | Features | None = None
    user_features: Source | Features | None = None

    def __post_init__(self) -> None:
        split = any(file is not None for file in (self.train, self.valid, self.test))
        if (self.dataset is not None) + (self.log is not None) + split > 1:
            raise SettingsError("Give one of --dataset, --log, or --train with --test.")
        if split and (self.train is None or self.test is None):
            raise SettingsError("--train and --test go together; --valid is optional.")
        given = [name for name, value in vars(self.options).items() if value is not None]
        for_datasets_too = ("encoding", "_query", "timezone")
        if not self.is_raw and not all(name.endswith(for_datasets_too) for name in given):
            raise SettingsError(
                "The column, event and date options are for raw logs. A dataset's fields are "
                "named by USER_ID_FIELD, ITEM_ID_FIELD, RATING_FIELD and TIME_FIELD."
            )

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> tuple["DataSource", dict[str, Any]]:
        """Split a call's keywords into its source and its settings."""
        # The command line passes None for a flag not given. It must not override a config file.
        rest = {k: v for k, v in keywords.items() if v is not None or k not in _FLAGS}

        def taken(names: list[str]) -> dict[str, Any]:
            values = {name: rest.pop(name, None) for name in names}
            return {name: value for name, value in values.items() if value is not None}

        options = taken([f.name for f in fields(ReadOptions) if f.name not in _NO_KEYWORDS])
        files = taken(["dataset", *FILE_KEYWORDS])
        source = cls(**{k: rereadable(v) for k, v in files.items()}, options=ReadOptions(**options))
        source._check_queries()
        return source, rest

    def _check_queries(self) -> None:
        """Refuse a query that would go unused, and a source that would be read in two roles."""
        logs = [
            p for file in (self.log, self.train, self.valid, self.test) for p in source_parts(file)
        ]
        described = source_parts(self.log if self.catalogue is None else self.catalogue)
        for option, parts in (("query", logs), ("catalogue_query", described)):
            if getattr(self.options, option) is not None and not any(map(holds_tables, parts)):
                raise SettingsError(
                    f"--{option.replace('_', '-')} is for a database, a workbook or a zip."
                )
        texts = [str(p) for p in logs if holds_tables(p)]
        if self.log is None and len(set(texts)) < len(texts):
            raise SettingsError(
                "--train and --test would get the same rows. Pass --log, or export the two parts."
            )
        everything = [*logs, self.catalogue, self.user_features]
        if sum(isinstance(p, str) and p == STANDARD_INPUT for p in everything) > 1:
            raise SettingsError("Only one source can be read from standard input.")

    @property
    def container(self) -> str | Path | None:
        """The log's database, workbook or zip, where a query may find the catalogue too."""
        return next(filter(holds_tables, source_parts(self.log)), None)

    @property
    def is_raw(self) -> bool:
        return self.log is not None or self.train is not None

    def describe(self) -> dict[str, str]:
        given = {name: getattr(self, name) for name in ("dataset", "log", "train", "valid", "test")}
        return {name: _name(file) for name, file in given.items() if file is not None}

    def with_settings(self, settings: Mapping[str, Any]) -> "DataSource":
        """Return this source with the options that a run's settings hold."""
        keys = SETTING_KEYS if self.is_raw else ("timezone",)  # A dataset may have a catalogue.
        options = {key: settings.get(key) for key in keys}
        return replace(self, options=replace(self.options, **options))

    def read_held_out(self, file: File, birth_field: str | None = None) -> Log:
        """Read a file of true or unbiased ratings, which loses no row for an outlying time."""
        options = replace(self.options, birth_column=birth_field)
        return file if isinstance(file, Log) else read_log(file, options, is_held_out=True)

    def read(self, birth_field: str | None = None) -> tuple[RawLog | None, SideInformation]:
        """Read the raw log, if there is one, and the files that describe its items and users."""
        options = replace(self.options, birth_column=birth_field, read_at=time.time())
        catalogue = self.catalogue
        if catalogue is None and options.catalogue_query and self.container:
            options, catalogue = replace(options, catalogue_in_log=True), self.container
        files = {
            of: file if isinstance(file, Features) else FeatureFile.read(file, of, options)
            for of, file in (("item", catalogue), ("user", self.user_features))
            if file is not None
        }
        raw = self._read_logs(_suited_to(files.get("item"), options)) if self.is_raw else None
        found = {}
        for of, file in files.items():
            ids = getattr(raw.log, f"{of}_ids") if raw else None
            found[of] = file if isinstance(file, Features) else file.features(ids)
        if raw and raw.is_order_guessed:
            _check_order(raw.log, found)
        return raw, SideInformation(found.get("item"), found.get("user"))

    def _read_logs(self, options: ReadOptions) -> RawLog:
        """Ratings that are all equal say no more than clicks, and are read as clicks."""
        files = {Part.TRAIN: self.train if self.log is None else self.log}
        files.update({Part.VALID: self.valid, Part.TEST: self.test})
        read = {
            part: RawLog(file)
            if isinstance(file, Log)
            else read_raw_log(file, options, keep_unrated=True, is_held_out=part != Part.TRAIN)
            for part, file in files.items()
            if file is not None
        }
        logs = {part: raw.log for part, raw in read.items()}
        if (test := logs.get(Part.TEST)) and (test.is_impression_log or test.is_random is not None):
            logs = _beside_shown_lists(logs)
        for column in ("rating", "time"):
            lacking = [part for part, log in logs.items() if getattr(log, column) is None]
            if 0 < len(lacking) < len(logs):
                raise LogError(
                    f"{_name(files[lacking[0]])} has no {column} column, though another of the "
                    "files has. Give them all the same columns."
                )
        log = logs[Part.TRAIN] if len(logs) == 1 else concatenate(list(logs.values()))
        if log.rating is not None and np.nanmin(log.rating) == np.nanmax(log.rating):
            log = replace(log, rating=None, is_impression_log=False)
        part = np.repeat(np.array(list(logs), np.int8), [len(each) for each in logs.values()])
        return replace(
            read[Part.TRAIN],
            log=log,
            set_aside=[rows for raw in read.values() for rows in raw.set_aside],
            part=part if self.log is None else None,
            reading=to_plain_data(read[Part.TRAIN].reading),
        )


def _beside_shown_lists(logs: dict[Part, Log]) -> dict[Part, Log]:
    """Fit together plain clicks and a test file of lists that were shown after them."""
    train, test = logs[Part.TRAIN], logs[Part.TEST]
    if train.time is not None and test.time is None:
        end = max(log.time_or_zero.max() for log in logs.values() if log is not test)
        test = replace(test, time=np.full(len(test), end + 1))
    elif train.time is None:
        test = replace(test, time=None)
    if test.is_impression_log:
        logs = {
            part: replace(log, rating=np.ones(len(log))) if log.rating is None else log
            for part, log in logs.items()
        }
    return {**logs, Part.TEST: test}


def _suited_to(items: FeatureFile | Features | None, options: ReadOptions) -> ReadOptions:
    """Return options that read a log by its catalogue's item column, and leave births to that."""
    header = items.table["item"].header if isinstance(items, FeatureFile) else None
    if header and normalized_name(header) in {*HEADERS["item"]} - VAGUE_HEADERS - {"item"}:
        options = replace(options, usual_columns={"item": header, **(options.usual_columns or {})})
    if items and options.birth_column:
        headers = items.headers if isinstance(items, FeatureFile) else items.columns
        if normalized_name(options.birth_column) in map(normalized_name, headers):
            return replace(options, birth_column=None)
    return options


def _check_order(log: Log, described: Mapping[str, Features]) -> None:
    """Refuse a log without a header whose first two columns seem to have changed places."""
    ids = {"user": set(log.user_ids), "item": set(log.item_ids)}
    for of, features in described.items():
        listed, other = set(features.ids), "user" if of == "item" else "item"
        likeness = {role: len(own & listed) / len(own | listed) for role, own in ids.items()}
        if len(ids[other] & listed) >= 0.9 * len(ids[other]) and likeness[other] > likeness[of]:
            raise LogError(
                f"The log has no header, and the file of {of}s matches the column that was read as "
                f"its {other}s. Name the log's columns, as in --columns item,user,rating,timestamp."
            )


def _name(file: Any) -> str:
    return "a log in memory" if isinstance(file, Log) else source_name(file)
