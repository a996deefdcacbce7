"""How rows reach the plugin's dataset from a raw log or atomic files, through RecBole's filters."""

import logging
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from recbole.utils import FeatureSource, FeatureType

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.ages import Timeline, build_timeline
from recbole_dancer.data.features import Features
from recbole_dancer.data.log import Log, concatenate, is_binary
from recbole_dancer.data.oddities import warn_of_dominant_ids
from recbole_dancer.data.rating_scale import check_scale
from recbole_dancer.data.splits import Part
from recbole_dancer.data.strays import stray_times
from recbole_dancer.errors import DancerError, LogError, SettingsError, unknown_name
from recbole_dancer.evaluation.names import needs_labels
from recbole_dancer.io.atomic import categorical, check_dataset_folder, check_header
from recbole_dancer.io.data_source import Descriptions
from recbole_dancer.io.features import read_features
from recbole_dancer.io.fields import to_propensities
from recbole_dancer.io.options import SCREENING_KEYS, ReadOptions
from recbole_dancer.io.reading import RawLog
from recbole_dancer.io.screening import screen
from recbole_dancer.io.table import Column
from recbole_dancer.io.times import event_times, parse_releases
from recbole_dancer.plugin.coded_tokens import CodesTokens
from recbole_dancer.plugin.configuration import OBSERVES, settings_of

logger = logging.getLogger(__name__)

_PROPENSITY = "propensity"
# These ride along through the filters.
_FILE, _WEIGHT, _QUANTITY = "source_part", "source_weight", "source_quantity"
_SECONDS = "source_seconds"
_INTERVAL = re.compile(r"\s*[(\[][^,]+,[^,]+[)\]]\s*")
_FILE_PARTS = {2: (Part.TRAIN, Part.TEST), 3: tuple(Part)}


class LoadsLog(CodesTokens):
    """Steps of RecBole's `Dataset._from_scratch`. They leave the first five attributes."""

    log: Log
    timeline: Timeline
    given_part: Ints | None
    set_aside: Log  # rows that no model sees, under ids of their own; their items are not new
    descriptions: Descriptions
    _raw: RawLog | None
    _aside: list[Log]
    # RecBole's untyped attributes.
    config: Any
    inter_feat: Any
    item_feat: Any
    user_feat: Any
    feat_name_list: list[str]
    uid_field: str
    iid_field: str
    time_field: str
    label_field: str
    benchmark_filename_list: Any
    file_size_list: list[int]
    field2id_token: dict[str, Any]
    field2bucketnum: dict[str, int]
    set_field_property: Any
    _del_col: Any

    def _get_load_and_unload_col(self, source: Any) -> tuple[Any, Any]:
        """Ratings, times, propensities and births are loaded without being asked for."""
        load, unload = super()._get_load_and_unload_col(source)  # type: ignore[misc]
        birth = self.config["birth_field"]
        if load is not None and source == FeatureSource.INTERACTION:
            load |= {self.uid_field, self.iid_field, self.time_field, _PROPENSITY, birth}
            load |= {
                self.config["RATING_FIELD"],
                self.label_field,
                *(self.config["threshold"] or ()),
            }
            load |= {*(self.config["alias_of_item_id"] or ())}
        elif load is not None and source == FeatureSource.ITEM and birth:
            load |= {self.iid_field, birth}
        return load, unload

    def _load_data(self, name: str, folder: str) -> None:
        if self._raw is None:
            self._load_atomic_files(name, folder)
        else:
            self._load_raw_log(self._raw)
            self._raw = None
        self._keep_positives()
        for field in set(self.config["numerical_features"]) - self.field2bucketnum.keys():
            raise unknown_name("field in numerical_features", field, self.field2bucketnum)

    def _load_feat(self, path: str, source: Any) -> Any:
        if self._get_load_and_unload_col(source)[0] != set():
            layout = self.config["field_separator"], self.config["encoding"]
            is_own = source == FeatureSource.INTERACTION and not self.config[OBSERVES]
            needed = (self.config["RATING_FIELD"], self.time_field) if is_own else ()
            check_header(Path(path), *layout, needed)
        return super()._load_feat(path, source)  # type: ignore[misc]

    def _load_raw_log(self, raw: RawLog) -> None:
        log = raw.log
        columns: dict[str, Any] = {
            self.uid_field: categorical(log.user, log.user_ids),
            self.iid_field: categorical(log.item, log.item_ids),
            self.config["RATING_FIELD"]: log.rating,
            self.time_field: log.time,
            _PROPENSITY: log.propensity,
            _FILE: raw.part,
            _WEIGHT: log.weight,
            _QUANTITY: log.quantity,
        }
        self.inter_feat = pd.DataFrame({k: v for k, v in columns.items() if v is not None})
        self.user_feat = self.item_feat = None
        for field in self.inter_feat:
            kind = (
                FeatureType.TOKEN
                if field in (self.uid_field, self.iid_field)
                else FeatureType.FLOAT
            )
            self.set_field_property(field, kind, FeatureSource.INTERACTION, 1)
            if kind == FeatureType.FLOAT and field in self.config["numerical_features"]:
                self.field2bucketnum[field] = 2  # as RecBole does for a file's field
        self._left_out, self._aside = dict(log.left_out), list(raw.set_aside)
        self._drop_unrated_rows()
        self._releases = None if log.release is None else pd.Series(log.release, log.item_ids)

    def _load_atomic_files(self, name: str, folder: str) -> None:
        check_dataset_folder(Path(folder), name)
        try:
            super()._load_data(name, folder)  # type: ignore[misc]
        except DancerError:
            raise
        except ValueError as error:
            raise LogError(f"Cannot read the dataset in {folder}: {error}") from error
        for field in (self.uid_field, self.iid_field):
            if self.inter_feat is None or field not in self.inter_feat:
                raise LogError(
                    f"{name}.inter has no field {field}. Set USER_ID_FIELD and ITEM_ID_FIELD."
                )
        if self.benchmark_filename_list is not None:
            if len(self.file_size_list) not in _FILE_PARTS:
                raise SettingsError(
                    "benchmark_filename needs [train, test] or [train, valid, test]."
                )
            parts = _FILE_PARTS[len(self.file_size_list)]
            self.inter_feat[_FILE] = np.repeat(parts, self.file_size_list).astype(np.int8)
            self.set_field_property(_FILE, FeatureType.FLOAT, FeatureSource.INTERACTION, 1)
        self._left_out, self._aside = {}, []
        self._take_labels()
        self._screen_rows(f"{name}.inter")
        self._drop_unrated_rows()
        items, users = self.descriptions.items, self.descriptions.users
        is_dated = self.config["birth_field"] and not (items and items.release)
        self._releases = self._read_releases() if is_dated else None
        self.descriptions = Descriptions(
            items or self._loaded_features(Path(folder, f"{name}.item"), "item"),
            users or self._loaded_features(Path(folder, f"{name}.user"), "user"),
        )

    def _take_labels(self) -> None:
        """A column of labels stands in for ratings that are missing, or not what is scored."""
        frame, rating = self.inter_feat, self.config["RATING_FIELD"]
        if self.label_field not in frame or self.config["threshold"]:
            return
        is_scored = self.config[OBSERVES] or any(map(needs_labels, self.config["metrics"]))
        if self.config["task"] == "rating" and (is_scored or rating not in frame):
            frame[rating] = frame[self.label_field]
            self.set_field_property(rating, FeatureType.FLOAT, FeatureSource.INTERACTION, 1)

    def _threshold(self) -> tuple[str, float] | None:
        """The field, and its least value in a row that counts as a 1."""
        if (given := self.config["threshold"]) is None:
            return None
        (field, least), *others = given.items()
        if others or field not in self.inter_feat:
            raise SettingsError(
                f"threshold={given}: name one field of the log, as in "
                f"{{{self.config['RATING_FIELD']}: 4}}."
            )
        return field, least

    def _loaded_features(self, path: Path, of: str) -> Features | None:
        """The columns that `load_col` names. Only `birth_field` dates a dataset's items."""
        names = (self.config["load_col"] or {}).get(of)
        if not names or getattr(self, f"{of}_feat") is None:
            return None
        fields = {"item_column": self.iid_field, "user_column": self.uid_field}
        fields |= dict.fromkeys(
            ("catalogue_encoding", "user_features_encoding"), self.config["encoding"]
        )
        options = ReadOptions(**fields, birth_column=self.config["birth_field"])  # type: ignore[arg-type]
        try:
            whole = read_features(path, of, options)
        except LogError as error:  # RecBole itself is more lenient
            logger.warning("Only RecBole's own models get the features of %s. %s", path.name, error)
            return None
        kept = {key: own for key, own in whole.columns.items() if names == "*" or key in names}
        release = whole.release if self.config["birth_field"] else None
        return Features(whole.ids, kept, whole.title if whole.title in kept else None, release)

    def _drop_unrated_rows(self) -> None:
        """Empty the ratings that `missing_rating` names. To predict ratings, drop empty rows."""
        frame, field = self.inter_feat, self.config["RATING_FIELD"]
        if field not in frame:
            return
        if codes := self.config["missing_rating"]:
            frame[field] = frame[field].mask(frame[field].isin(codes))
        if self.config["task"] == "rating" and (empty := frame[field].isna()).any():
            self._left_out["empty_rating"] = int(empty.sum())
            logger.warning(
                "Left out %d rows with no rating. To use them, for lists, pass --task=ranking.",
                empty.sum(),
            )
            self._aside.append(self._pairs_in(frame[empty]))
            self.inter_feat = frame[~empty].reset_index(drop=True)

    def _keep_positives(self) -> None:
        """For lists, drop ratings under `threshold`, or else the 0s and -1s of a log of 1s."""
        frame, field = self.inter_feat, self.config["RATING_FIELD"]
        field, least = self._threshold() or (field if field in frame else self.label_field, None)
        if self.config["task"] != "ranking" or field not in frame or self.config[OBSERVES]:
            return
        rating = frame[field]
        if least is None and not is_binary(rating.dropna().abs().to_numpy()):
            logger.warning(
                "For lists, every rating counts as a click. To count only good ones, set "
                "threshold, as in {%s: 4}.", field,
            )  # fmt: skip
        elif (is_low := rating < (1 if least is None else least)).all():
            raise SettingsError(f"threshold: no rating is {least} or more.")
        elif is_low.any():
            self._left_out["not_positive"] = int(is_low.sum())
            if field == self.label_field:
                logger.warning(
                    "Lists leave out the 0s of %s. To predict it, set task=rating.", field
                )
            # What was shown and passed over is still new; what was rated is not.
            self._aside.append(self._pairs_in(frame[is_low if least is not None else rating < 0]))
            self.inter_feat = frame[~is_low].reset_index(drop=True)

    def _pairs_in(self, frame: pd.DataFrame) -> Log:
        (user, users), (item, items) = (
            pd.factorize(frame[f]) for f in (self.uid_field, self.iid_field)
        )
        time = frame[self.time_field].to_numpy() if self.time_field in frame else None
        return Log(user, item, np.asarray(users, object), np.asarray(items, object), time=time)

    def _screen_rows(self, name: str) -> None:
        """Hold a dataset's rows to the rules for those of a raw log."""
        frame, observes = self.inter_feat, self.config[OBSERVES]

        def locate(row: int) -> str:
            return f"{name}, line {row + 2}"

        seconds = self._checked_times(name, locate)
        options = ReadOptions(**{key: self.config[key] for key in SCREENING_KEYS})
        rows = replace(self._pairs_in(frame), time=seconds)
        screened = screen(rows, options, locate, {}, as_typed=observes)
        if seconds is not None:  # RecBole's filters get the times as they are written
            if observes and not options.keep_stray_times:  # RecBole's own run keeps every row
                sound = seconds[~stray_times(seconds)]
                seconds = seconds.clip(np.nanmin(sound), np.nanmax(sound))
            frame[_SECONDS] = seconds
            self.set_field_property(_SECONDS, FeatureType.FLOAT, FeatureSource.INTERACTION, 1)
        self._left_out |= screened.left_out
        self._aside.append(rows.take(screened.had).renumbered()[0])
        self.inter_feat = (frame[screened.keep] if screened.left_out else frame).reset_index(
            drop=True
        )

    def _checked_times(self, name: str, locate: Callable[[int], str]) -> Floats | None:
        """Check the columns of numbers, and return the times as Unix seconds."""
        frame, seconds = self.inter_feat, None
        for field in frame.columns.intersection(
            [self.config["RATING_FIELD"], self.time_field, _PROPENSITY]
        ):
            values = frame[field]
            if values.dtype != np.float64:
                raise LogError(f"{name}: the header must declare {field}:float.")
            column = Column(pa.chunked_array([pa.array(values, from_pandas=True)]), field, locate)
            column.refuse(np.isinf(values.to_numpy()), "is not finite.")
            if field == _PROPENSITY:
                to_propensities(column)
            elif field == self.time_field:
                seconds = event_times(column, None)
        return seconds

    def _read_releases(self) -> pd.Series:
        field = self.config["birth_field"]
        for frame in (self.item_feat, self.inter_feat):
            if frame is not None and field in frame:
                dates = frame.dropna(subset=[field]).drop_duplicates(self.iid_field)
                items = dates[self.iid_field].to_numpy(object)
                return pd.Series(parse_releases(dates[field].to_list()), items)
        raise SettingsError(f"birth_field={field}: neither the .item nor the .inter file has it.")

    def _data_filtering(self) -> None:
        before = self.inter_feat.copy(deep=False)
        try:
            super()._data_filtering()  # type: ignore[misc]
        except DancerError:
            raise
        except ValueError as error:
            raise SettingsError(f"RecBole's filters failed: {error}") from error
        if len(self.inter_feat) < len(before):
            self._left_out["filtered"] = len(before) - len(self.inter_feat)
            self._aside.append(self._pairs_in(before.drop(self._kept)))

    def _parse_intervals_str(self, text: Any) -> Any:
        """RecBole passes over what is malformed, and then filters nothing."""
        pieces = () if text is None or self.config[OBSERVES] else str(text).split(";")
        if not all(map(_INTERVAL.fullmatch, pieces)):
            raise SettingsError(f'{text!r} is no interval. Write it in quotes, as in "[5,inf)".')
        return super()._parse_intervals_str(text)  # type: ignore[misc]

    def _normalize(self) -> None:
        """Ratings and times are no features, unless they are declared so."""
        frame, own = self.inter_feat, {self.config["RATING_FIELD"], self.time_field}
        own -= own if self.config[OBSERVES] else {*self.config["numerical_features"]}
        as_given = {field: frame[field] for field in own if field in frame}
        super()._normalize()  # type: ignore[misc]
        if self.config["normalize_all"] or self.config["normalize_field"]:
            self.inter_feat = frame.assign(**as_given)

    def _reset_index(self) -> None:
        self._kept = self.inter_feat.index
        super()._reset_index()  # type: ignore[misc]

    def _filter_inter_by_user_or_item(self) -> None:
        if self.user_feat is not None or self.item_feat is not None:  # else it only copies the rows
            super()._filter_inter_by_user_or_item()  # type: ignore[misc]

    def _remap_ID_all(self) -> None:
        """The last step at which times and ratings are sure to be as the user gave them."""
        super()._remap_ID_all()  # type: ignore[misc]
        if self.inter_feat.empty:
            raise LogError("The dataset has no complete row.")
        log = replace(
            self._as_log(),
            weight=self._taken(_WEIGHT),
            quantity=self._taken(_QUANTITY),
            left_out=self._left_out,
        )
        if (seconds := self._taken(_SECONDS)) is not None:
            log = replace(log, time=seconds)
            if not self.config[OBSERVES]:
                self.inter_feat[self.time_field] = seconds
        if log.rating is not None and np.isnan(log.rating).any():
            logger.info("Not every row has a rating, so all are read as clicks.")
            log = replace(log, rating=None)
            self._taken(self.config["RATING_FIELD"])
        if log.rating is not None and self._needs_scale_check:
            check_scale(log.rating, self.config["missing_rating"] or ())
        if self.config["task"] == "rating" and (threshold := self._threshold()):
            log = replace(log, rating=self.inter_feat[threshold[0]].to_numpy()).labelled(
                threshold[1]
            )
        warn_of_dominant_ids(log)
        self.log, self.given_part = self._with_descriptions(log), self._taken(_FILE)
        self.timeline = build_timeline(self.log, settings_of(self.config))
        self.set_aside = concatenate(self._aside) if self._aside else log.take(slice(0))
        del self._aside
        vars(self).pop("_kept", None)

    @property
    def _needs_scale_check(self) -> bool:
        """Whether ratings are learned from, and the user has not said that all are true."""
        config = self.config
        is_used = config["RATING_FIELD"] in (config["threshold"] or [config["RATING_FIELD"]])
        is_open = config["missing_rating"] != () and not config[OBSERVES]
        return config["task"] == "rating" and is_used and is_open

    def _taken(self, field: str) -> Any:
        if field not in self.inter_feat:
            return None
        values = self.inter_feat[field].to_numpy()
        self._del_col(self.inter_feat, field)
        return values

    def _with_descriptions(self, log: Log) -> Log:
        """A catalogue dates the items, unless the log has a column for that."""
        items, users = self.descriptions.items, self.descriptions.users
        for features, of, ids in ((items, "item", log.item_ids), (users, "user", log.user_ids)):
            if features and (lacking := features.places(ids) < 0).any():
                example = (
                    f"the log's {ids[lacking][0]!r} is not among ids such as {features.ids[0]!r}"
                )
                spare = set(features.absent_from(ids))
                if stripped := next((i for i in ids[lacking] if i.lstrip("0") in spare), None):
                    raise LogError(
                        f"The log has the {of} {stripped!r}, and the file of {of}s has it without "
                        "its leading zeros, as a spreadsheet saves it. Export that column as text."
                    )
                if lacking.all():
                    raise LogError(f"The file of {of}s describes none of the log's: {example}.")
                logger.warning(
                    "%d %ss have no features: %s. Add them to that file.",
                    lacking.sum(),
                    of,
                    example,
                )
        if items and items.release and log.release is None:
            return replace(log, release=items.releases(log.item_ids))
        return log

    def _as_log(self) -> Log:
        """It shares the frame's columns of numbers."""
        frame = self.inter_feat

        def column(field: str) -> Floats | None:
            return frame[field].to_numpy() if field in frame else None

        user_ids, item_ids = (
            self.field2id_token[f][1:].astype(object) for f in (self.uid_field, self.iid_field)
        )
        return Log(
            user=frame[self.uid_field].to_numpy(np.int32) - 1,  # RecBole keeps 0 for padding
            item=frame[self.iid_field].to_numpy(np.int32) - 1,
            user_ids=user_ids,
            item_ids=item_ids,
            rating=column(self.config["RATING_FIELD"]),
            time=column(self.time_field),
            propensity=column(_PROPENSITY),
            release=None if self._releases is None else self._releases.reindex(item_ids).to_numpy(),
        )
