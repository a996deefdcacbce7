"""How rows reach the plugin's dataset from a raw log or atomic files, through RecBole's filters."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from recbole.utils import FeatureSource, FeatureType

from recbole_dancer.arrays import Floats
from recbole_dancer.data.ages import build_timeline
from recbole_dancer.data.log import Log
from recbole_dancer.data.splits import Part
from recbole_dancer.errors import DancerError, LogError, SettingsError
from recbole_dancer.files.atomic import categorical
from recbole_dancer.files.data_source import RawLog
from recbole_dancer.files.times import parse_releases
from recbole_dancer.plugin.coded_tokens import CodesTokens
from recbole_dancer.plugin.configuration import settings_of

logger = logging.getLogger(__name__)

_PROPENSITY = "propensity"
_FILE = "source_part"  # rides along through the filters
_FILE_PARTS = {2: (Part.TRAIN, Part.TEST), 3: tuple(Part)}


class LoadsLog(CodesTokens):
    """Steps of RecBole's `Dataset._from_scratch`. They leave `log`, `timeline` and `given_part`."""

    _raw: RawLog | None
    # RecBole's untyped attributes.
    config: Any
    inter_feat: Any
    item_feat: Any
    user_feat: Any
    feat_name_list: list[str]
    uid_field: str
    iid_field: str
    time_field: str
    benchmark_filename_list: Any
    file_size_list: list[int]
    field2id_token: dict[str, Any]
    set_field_property: Any
    _del_col: Any

    def _get_load_and_unload_col(self, source: Any) -> tuple[Any, Any]:
        """Ratings, times, propensities and births are loaded without being asked for."""
        load, unload = super()._get_load_and_unload_col(source)  # type: ignore[misc]
        birth = self.config["birth_field"]
        if load is not None and source == FeatureSource.INTERACTION:
            load |= {self.uid_field, self.iid_field, self.time_field, _PROPENSITY, birth}
            load.add(self.config["RATING_FIELD"])
        elif load is not None and source == FeatureSource.ITEM and birth:
            load |= {self.iid_field, birth}
        return load, unload

    def _load_data(self, name: str, folder: str) -> None:
        if self._raw is None:
            self._load_atomic_files(name, folder)
        else:
            self._load_raw_log(self._raw)
            self._raw = None

    def _load_raw_log(self, raw: RawLog) -> None:
        log = raw.log
        columns: dict[str, Any] = {
            self.uid_field: categorical(log.user, log.user_ids),
            self.iid_field: categorical(log.item, log.item_ids),
            self.config["RATING_FIELD"]: log.rating,
            self.time_field: log.time,
            _PROPENSITY: log.propensity,
            _FILE: raw.part,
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
        self._left_out = dict(log.left_out)
        self._releases = None if log.release is None else pd.Series(log.release, log.item_ids)

    def _load_atomic_files(self, name: str, folder: str) -> None:
        if not Path(folder).is_dir():
            raise LogError(
                f"There is no dataset folder {folder}. Point data_path at the folder that holds "
                f"{name}/{name}.inter, or pass a raw log with --log."
            )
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
        self._left_out = {}
        self._drop_incomplete_rows(f"{name}.inter")
        self._releases = self._read_releases() if self.config["birth_field"] else None

    def _drop_incomplete_rows(self, name: str) -> None:
        roles = {"user": self.uid_field, "item": self.iid_field, "time": self.time_field}
        for role, field in {**roles, "rating": self.config["RATING_FIELD"]}.items():
            frame = self.inter_feat
            if field in frame and (empty := frame[field].isna()).any():
                self._left_out[f"empty_{role}"] = int(empty.sum())
                message = "%s, line %d: the %s is empty. Left out %d such rows."
                logger.warning(message, name, empty.idxmax() + 2, role, empty.sum())
                self.inter_feat = frame[~empty]
        frame = self.inter_feat
        for field in frame.columns.intersection(
            [self.config["RATING_FIELD"], self.time_field, _PROPENSITY]
        ):
            values = frame[field]
            if values.dtype != np.float64:
                raise LogError(f"{name}: the header must declare {field}:float.")
            bad = (values <= 0) | (values > 1) if field == _PROPENSITY else np.isinf(values)
            if bad.any():
                raise LogError(
                    f"{name}, line {bad.idxmax() + 2}: {values[bad.idxmax()]} is no {field}."
                )
        self.inter_feat = frame.reset_index(drop=True)

    def _read_releases(self) -> pd.Series:
        field = self.config["birth_field"]
        for frame in (self.item_feat, self.inter_feat):
            if frame is not None and field in frame:
                dates = frame.dropna(subset=[field]).drop_duplicates(self.iid_field)
                items = dates[self.iid_field].to_numpy(object)
                return pd.Series(parse_releases(dates[field].to_list()), items)
        raise SettingsError(f"birth_field={field}: neither the .item nor the .inter file has it.")

    def _data_filtering(self) -> None:
        before = len(self.inter_feat)
        try:
            super()._data_filtering()  # type: ignore[misc]
        except DancerError:
            raise
        except ValueError as error:
            raise SettingsError(f"RecBole's filters failed: {error}") from error
        if len(self.inter_feat) < before:
            self._left_out["filtered"] = before - len(self.inter_feat)

    def _filter_inter_by_user_or_item(self) -> None:
        if self.user_feat is not None or self.item_feat is not None:  # else it only copies the rows
            super()._filter_inter_by_user_or_item()  # type: ignore[misc]

    def _remap_ID_all(self) -> None:
        """The last step at which times and ratings are sure to be as the user gave them."""
        super()._remap_ID_all()  # type: ignore[misc]
        if self.inter_feat.empty:
            raise LogError("The dataset has no complete row.")
        part = self.inter_feat[_FILE].to_numpy() if _FILE in self.inter_feat else None
        if part is not None:
            self._del_col(self.inter_feat, _FILE)
        log = self._as_log()
        self.timeline = build_timeline(log, settings_of(self.config))
        self.log, self.given_part = replace(log, left_out=self._left_out), part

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
