"""Loading RecBole's atomic files, with the core's rules for which rows count."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import union_categoricals
from recbole.data.dataset import Dataset
from recbole.utils import FeatureSource

from recbole_dancer.arrays import Floats, Ints, Texts
from recbole_dancer.dancer.propensity.weighted_log import WeightedLog
from recbole_dancer.data.features import Features, SideInformation
from recbole_dancer.data.log import Log, indices_of
from recbole_dancer.data.splits import Part, Split
from recbole_dancer.errors import DancerError, LogError, SettingsError
from recbole_dancer.evaluation.metrics.names import needs_labels
from recbole_dancer.io.atomic import categorical, check_dataset_folder, check_header
from recbole_dancer.io.loading.cleaning import clean
from recbole_dancer.io.loading.dividing import Loading
from recbole_dancer.io.loading.filters import within
from recbole_dancer.io.options import ROW_CHECK_KEYS, ReadOptions
from recbole_dancer.io.readers.features import read_features
from recbole_dancer.io.readers.log import RawLog
from recbole_dancer.io.readers.row_checks import check_rows, with_credible_times
from recbole_dancer.io.table import Column
from recbole_dancer.io.values.fields import to_propensities
from recbole_dancer.io.values.times import parse_event_times, parse_release_dates
from recbole_dancer.notices import logger
from recbole_dancer.plugin.config_keys import ONLY_ADDS_METRICS
from recbole_dancer.settings import Settings, Tag
from recbole_dancer.timezones import DEFAULT_TIMEZONE

_PROPENSITY = "propensity"
_FILE_PARTS = {2: (Part.TRAIN, Part.TEST), 3: tuple(Part)}


class LoadsAtomicFiles(Dataset):
    """These are steps of RecBole's `Dataset._from_scratch`. They leave `weighted_log`."""

    categorical_sources = (FeatureSource.INTERACTION,)
    _loading: Loading
    _split: Split | None
    inter_feat: pd.DataFrame

    def _get_load_and_unload_col(self, source: Any) -> tuple[Any, Any]:
        """Ratings, times, propensities and births are loaded without being asked for."""
        load, unload = super()._get_load_and_unload_col(source)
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

    def _load_feat(self, path: str, source: Any) -> Any:
        if self._get_load_and_unload_col(source)[0] != set():
            layout = self.config["field_separator"], self.config["encoding"]
            is_own = source == FeatureSource.INTERACTION and not self.config[ONLY_ADDS_METRICS]
            needed = (self.config["RATING_FIELD"], self.time_field) if is_own else ()
            check_header(Path(path), *layout, needed)
        return super()._load_feat(path, source)

    def _load_data(self, name: str, folder: str) -> None:
        check_dataset_folder(Path(folder), name)
        try:
            super()._load_data(name, folder)
        except DancerError:
            raise
        except ValueError as error:
            raise LogError(f"Cannot read the dataset in {folder}: {error}") from error
        for field in (self.uid_field, self.iid_field):
            if self.inter_feat is None or field not in self.inter_feat:
                raise LogError(
                    f"{name}.inter has no field {field}. Set USER_ID_FIELD and ITEM_ID_FIELD."
                )
        given = self._loading.side_information
        side_information = SideInformation(
            given.items or self._loaded_features(Path(folder, f"{name}.item"), "item"),
            given.users or self._loaded_features(Path(folder, f"{name}.user"), "user"),
        )
        settings, field = self._loading.settings, self._rating_field()
        if self.config[ONLY_ADDS_METRICS] or field != self.config["RATING_FIELD"]:
            settings = settings.model_copy(update={"missing_rating": ()})
        if self.benchmark_filename_list:  # RecBole filters no ready-made files
            settings = settings.model_copy(update=dict.fromkeys(Settings.tagged(Tag.FILTER)))
        self._loading = replace(self._loading, settings=settings, side_information=side_information)
        self._raw, self._split = self._screened(f"{name}.inter", field), None
        if self.config["birth_field"] and not (given.items and given.items.release):
            log = self._raw.log
            self._raw = replace(self._raw, log=replace(log, release=self._releases(log.item_ids)))

    def _data_processing(self) -> None:
        if not self.config[ONLY_ADDS_METRICS]:
            self.feat_name_list = self._build_feat_name_list()
            frame = self.inter_feat.copy(deep=False)
            if not self.benchmark_filename_list:
                self._filter_by_field_value()
                self._filter_inter_by_user_or_item()
            loading, passes = self._loading, frame.index.isin(self.inter_feat.index)
            self._raw, self._split = clean(self._raw, loading.settings, loading.held_out_by, passes)
            self.inter_feat = frame.iloc[self._raw.log.row].reset_index(drop=True)
        super()._data_processing()
        del self._raw, self._split, self._loading

    def _filter_by_field_value(self) -> None:
        try:
            super()._filter_by_field_value()
        except ValueError as error:
            raise SettingsError(f"RecBole's filters failed: {error}") from error

    def _parse_intervals_str(self, text: Any) -> Any:
        """RecBole passes over what is malformed, and then filters nothing."""
        if text is not None and not self.config[ONLY_ADDS_METRICS]:
            within(np.zeros(0), text)
        return super()._parse_intervals_str(text)

    def _remove_duplication(self) -> None:
        if self.config[ONLY_ADDS_METRICS]:
            super()._remove_duplication()

    def _filter_by_inter_num(self) -> None:
        """The rows are filtered already. Ids that have lost theirs lose their features too."""
        if self.config[ONLY_ADDS_METRICS]:
            return super()._filter_by_inter_num()
        for of, field in (("user", self.uid_field), ("item", self.iid_field)):
            feat = getattr(self, f"{of}_feat")
            if feat is not None and self.config[f"{of}_inter_num_interval"] is not None:
                setattr(self, f"{of}_feat", feat[feat[field].isin(self.inter_feat[field])])
        return None

    def _reset_index(self) -> None:
        if self.config[ONLY_ADDS_METRICS]:  # follow RecBole's own filters, which may also sort
            kept, raw = self.inter_feat.index.to_numpy(), self._raw
            self._raw = replace(raw, log=raw.log.take(kept), part=None)
        super()._reset_index()

    def _remap_ID_all(self) -> None:
        """This is the last step at which times and ratings are as the user gave them."""
        super()._remap_ID_all()
        ids = (self.field2id_token[f][1:].astype(object) for f in (self.uid_field, self.iid_field))
        log = self._raw.log.with_ids(*ids)
        if self.config[ONLY_ADDS_METRICS]:
            log = replace(log, row=np.arange(len(log), dtype=np.int32))
        elif log.time is not None:
            self.inter_feat[self.time_field] = log.time
        if self.config["task"] == "ranking" and self._rating_field() != self.config["RATING_FIELD"]:
            log = replace(log, rating=None)
        sequences = self._last_sequences(log) if self.has_given_lists else None
        data = self._loading.divide(replace(self._raw, log=log), self._split, sequences)
        self.weighted_log = WeightedLog(data)

    def _concat_remaped_tokens(self, remap_list: list[tuple]) -> tuple[pd.Categorical, Ints]:
        """Give RecBole's outcome, without a Python string for each row."""
        columns = []
        for frame, field, kind in remap_list:
            tokens = frame[field].array
            if not isinstance(tokens, pd.Categorical):
                listed, _ = super()._concat_remaped_tokens([(frame, field, kind)])
                tokens = categorical(*pd.factorize(listed))
            columns.append(tokens)
        return union_categoricals(columns), np.cumsum([len(tokens) for tokens in columns])[:-1]

    def _rating_field(self) -> str:
        """Return the field that the run predicts, or by which rows count as positive."""
        config, frame = self.config, self.inter_feat
        if threshold := config["threshold"]:
            if len(threshold) > 1 or not {*threshold} <= {*frame}:
                raise SettingsError(
                    f"threshold={threshold}: name one field of the log, as in "
                    f"{{{config['RATING_FIELD']}: 4}}."
                )
            return next(iter(threshold))
        is_scored = config["task"] == "rating" and (
            config[ONLY_ADDS_METRICS] or any(map(needs_labels, config["metrics"]))
        )
        takes_labels = self.label_field in frame and (
            is_scored or config["RATING_FIELD"] not in frame
        )
        return self.label_field if takes_labels else config["RATING_FIELD"]

    def _screened(self, name: str, rating_field: str) -> RawLog:
        """Return the rows as a raw log, held to the rules for one. The frame keeps in step."""
        frame, observes = self.inter_feat, self.config[ONLY_ADDS_METRICS]

        def locate(row: int) -> str:
            return f"{name}, line {row + 2}"

        def column(field: str) -> Column | None:
            if field not in frame:
                return None
            if frame[field].dtype != np.float64:
                raise LogError(f"{name}: the header must declare {field}:float.")
            own = Column(
                pa.chunked_array([pa.array(frame[field], from_pandas=True)]), field, locate
            )
            own.refuse(np.isinf(frame[field].to_numpy()), "is not finite.")
            return own

        rating, time, propensity = map(column, (rating_field, self.time_field, _PROPENSITY))
        (user, users), (item, items) = (
            pd.factorize(frame[f]) for f in (self.uid_field, self.iid_field)
        )
        log = Log(
            user=user.astype(np.int32),
            item=item.astype(np.int32),
            user_ids=np.asarray(users, object),
            item_ids=np.asarray(items, object),
            rating=None if rating is None else frame[rating_field].to_numpy(),
            time=None if time is None else parse_event_times(time, None, timezone=self._timezone),
            timezone=self._timezone,
            propensity=None if propensity is None else to_propensities(propensity),
        )
        options = ReadOptions(**{key: self.config[key] for key in ROW_CHECK_KEYS})
        files = self._files() if self.benchmark_filename_list else None
        held_out = False if files is None else files != Part.TRAIN
        screened = check_rows(log, options, locate, {}, trust_values=observes, held_out=held_out)
        log = screened.log
        if observes and not options.keep_stray_times:  # RecBole's own run keeps every row.
            log, _ = with_credible_times(log, locate, held_out=True)
        if not screened.is_kept.any():
            raise LogError("The dataset has no complete row.")
        self.inter_feat = frame[screened.is_kept].reset_index(drop=True)
        return RawLog(
            replace(log.take(screened.is_kept), left_out=screened.left_out),
            [log.take(screened.is_seen).renumbered()],
            part=None if files is None else files[screened.is_kept],
        )

    @property
    def _timezone(self) -> str:
        return self.config["timezone"] or DEFAULT_TIMEZONE

    def _files(self) -> Ints:
        """Return the part that each row's file stands for."""
        if len(self.file_size_list) not in _FILE_PARTS:
            raise SettingsError("benchmark_filename needs [train, test] or [train, valid, test].")
        return np.repeat(_FILE_PARTS[len(self.file_size_list)], self.file_size_list).astype(np.int8)

    def _releases(self, item_ids: Texts) -> Floats:
        field = self.config["birth_field"]
        for frame in (self.item_feat, self.inter_feat):
            if frame is not None and field in frame:
                dates = frame.dropna(subset=[field]).drop_duplicates(self.iid_field)
                places = indices_of(item_ids, dates[self.iid_field].to_numpy(object))
                return np.r_[parse_release_dates(dates[field].to_list(), self._timezone), np.nan][
                    places
                ]
        raise SettingsError(f"birth_field={field}: neither the .item nor the .inter file has it.")

    def _loaded_features(self, path: Path, of: str) -> Features | None:
        """The columns that `load_col` names. Only `birth_field` dates a dataset's items."""
        names = (self.config["load_col"] or {}).get(of)
        if not names or getattr(self, f"{of}_feat") is None:
            return None
        fields = {"item_column": self.iid_field, "user_column": self.uid_field}
        fields |= dict.fromkeys(
            ("catalogue_encoding", "user_features_encoding"), self.config["encoding"]
        )
        options = ReadOptions(
            **fields, birth_column=self.config["birth_field"], timezone=self._timezone
        )
        try:
            whole = read_features(path, of, options)
        except LogError as error:  # RecBole itself is more lenient
            logger.warning("Only RecBole's own models get the features of %s. %s", path.name, error)
            return None
        kept = {key: own for key, own in whole.columns.items() if names == "*" or key in names}
        release = whole.release if self.config["birth_field"] else None
        return Features(whole.ids, kept, whole.title if whole.title in kept else None, release)

    def _last_sequences(self, log: Log) -> Log:
        """Return each user's last row in the session format: its items, then its target."""
        last = len(log) - 1 - np.unique(log.user[::-1], return_index=True)[1]
        lists = self.inter_feat[self.iid_field + self.config["LIST_SUFFIX"]].iloc[last]
        items = [np.r_[own - 1, target] for own, target in zip(lists, log.item[last], strict=True)]
        user = log.user[last].repeat([len(own) for own in items])
        return Log(user, np.concatenate(items), log.user_ids, log.item_ids)
