"""RecBole's datasets with item ages, the core's split and propensity weights."""

import copy
import functools
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from recbole.data import dataset as stock_datasets
from recbole.data.dataset import Dataset, SequentialDataset
from recbole.data.interaction import Interaction
from recbole.utils import FeatureSource, FeatureType, ModelType

from recbole_dancer.arrays import Array, Floats, Ints, Texts
from recbole_dancer.dancer.propensity.weighted_log import WeightedLog
from recbole_dancer.dancer.training_set import build_training_set
from recbole_dancer.data.ages import Timeline, bin_of, latest_per_group
from recbole_dancer.data.log import Log, indices_of
from recbole_dancer.data.rating_scale import RatingScale
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.data.splits import LEFT_OUT, Part, Split, is_split_by_time
from recbole_dancer.errors import SettingsError, unknown_name
from recbole_dancer.io.loading.cleaning import HeldOutBy
from recbole_dancer.io.loading.dividing import Loading
from recbole_dancer.io.readers.log import read_log
from recbole_dancer.models.training_set import TrainingSet
from recbole_dancer.plugin.config_keys import ONLY_ADDS_METRICS
from recbole_dancer.plugin.configuration import is_active, settings_of
from recbole_dancer.plugin.data import fields
from recbole_dancer.plugin.data.atomic_files import LoadsAtomicFiles
from recbole_dancer.plugin.data.feature_fields import add_feature_fields
from recbole_dancer.plugin.models.descriptions import describe
from recbole_dancer.plugin.patching import specialise
from recbole_dancer.plugin.repairs.loading import narrow_feature_times
from recbole_dancer.training.fit import Fit
from recbole_dancer.training.limits import check_can_train

_OWN_SOURCE = "dancer"


class DancerDataset(Dataset):
    """It is mixed in ahead of whichever dataset class RecBole picks for the model."""

    feat_name_list: list[str]
    weighted_log: WeightedLog
    roles: Ints  # a Part or LEFT_OUT for each row of the log
    part: Part  # this and the next are of the parts that `build` returns
    all_rows: Interaction

    def __init__(self, config: Any, loading: Loading | None = None) -> None:
        self._loading = loading = loading or _loading_in_recbole(config)
        super().__init__(config)
        Dataset._change_feat_format(self)
        self.user_feat, self.item_feat = self.get_user_feature(), Dataset.get_item_feature(self)
        for source in (FeatureSource.ITEM, FeatureSource.USER):
            features = getattr(self.data.side_information, f"{source.value}s")
            if getattr(loading.side_information, f"{source.value}s"):
                add_feature_fields(self, source, features)
            elif (
                features and not config[ONLY_ADDS_METRICS]
            ):  # a dataset's own files are fields already
                self.field2source.update(dict.fromkeys(features.withheld, _OWN_SOURCE))
        birth, asked = config["birth_field"], (config["load_col"] or {"item": "*"}).values()
        if birth in self.field2source and not any(c == "*" or birth in c for c in asked):
            self.field2source[birth] = _OWN_SOURCE  # loaded for the ages, and no model's feature
        self.roles = self.data.split.part
        self._add_age_fields()

    @property
    def data(self) -> SplitLog:
        return self.weighted_log.data

    @property
    def log(self) -> Log:
        return self.data.log

    @property
    def timeline(self) -> Timeline:
        return self.data.timeline

    @property
    def scale(self) -> RatingScale:
        return self.data.scale

    @property
    def rows(self) -> Ints:
        """The places in the log of this part's interactions."""
        return self.inter_feat[fields.ROW].numpy()

    @property
    def training_set(self) -> TrainingSet:
        """The weighted training interactions. It is valid only on the training part."""
        return build_training_set(self.weighted_log, settings_of(self.config), self.rows)

    @property
    def output_range(self) -> tuple[float, float]:
        """The ratings for which a model's outputs of 0 and 1 stand."""
        config = self.config
        is_scaled = config["task"] == "rating" and config["MODEL_TYPE"] == ModelType.CONTEXT
        return (self.scale.low, self.scale.high) if is_scaled else (0, 1)

    @property
    def has_given_lists(self) -> bool:
        """Whether the files are in RecBole's session format, with each row's earlier items."""
        is_split = isinstance(self, SequentialDataset) and self.benchmark_filename_list
        return bool(is_split) and self.iid_field + self.config["LIST_SUFFIX"] in self.inter_feat

    def recast(self, config: Any, weighted_log: WeightedLog) -> "DancerDataset":
        """Return the loaded fields for another model, on these rows or some of them."""
        stock, log = stock_class(config), weighted_log.data.log
        has_graph = hasattr(stock, "_load_kg")
        if has_graph and not (isinstance(self, stock) and log.item_ids is self.log.item_ids):
            raise SettingsError(
                f"{config['model']} loads files of its own; run it by itself, on a split."
            )
        other = object.__new__(extended(stock))
        vars(other).update(
            {k: copy.copy(v) if isinstance(v, dict) else v for k, v in vars(self).items()}
        )
        other.config, other.weighted_log = config, weighted_log
        if isinstance(other, SequentialDataset):
            other.max_item_list_len = config["MAX_ITEM_LIST_LENGTH"]
            other.item_list_length_field = config["ITEM_LIST_LENGTH_FIELD"]
        other.inter_feat = fields.select(
            self.inter_feat, pd.Index(self.log.row).get_indexer(log.row)
        )
        for of, field in (("user", self.uid_field), ("item", self.iid_field)):
            ids = getattr(log, f"{of}_ids")
            kept = np.r_[0, indices_of(ids, getattr(self.log, f"{of}_ids")) + 1]
            features = fields.select(getattr(self, f"{of}_feat"), kept)
            features[field] = torch.arange(len(kept))
            setattr(other, f"{of}_feat", features)
            other.inter_feat[field] = torch.from_numpy(getattr(log, of) + 1).long()
            other._set_tokens(field, ids)
        other._add_age_fields()
        return other

    def build(self) -> list["DancerDataset"]:
        """Return the training, validation and test parts."""
        if self.config[ONLY_ADDS_METRICS]:
            return self._built_by_recbole()
        spec, settings = describe(self.config.model_class), settings_of(self.config)
        check_can_train(spec, settings, self.data)
        Dataset._change_feat_format(self)
        if isinstance(self, SequentialDataset):  # a merged row is in no history either
            self.inter_feat = fields.select(self.inter_feat, np.flatnonzero(self.roles != LEFT_OUT))
            if not self.has_given_lists:
                self.data_augmentation()
        self._drop_unused_col()
        narrow_feature_times(self)
        if self.config["double_tower"]:  # without features, each id is its tower's only one
            ids = {self.uid_field: FeatureSource.USER_ID, self.iid_field: FeatureSource.ITEM_ID}
            self.field2source.update(ids)
        if settings.task == "rating":
            self._prepare_ratings()
        roles = np.where(self.roles == Part.TRAIN, LEFT_OUT, self.roles)
        roles[Fit(spec, settings, self.weighted_log, self.roles).training_rows] = Part.TRAIN
        chosen = (np.flatnonzero(roles[self.rows] == part) for part in Part)
        parts = self._as_parts([self.copy(fields.select(self.inter_feat, own)) for own in chosen])
        feat, data = parts[Part.TRAIN].inter_feat, parts[Part.TRAIN].training_set
        if not len(feat):
            raise SettingsError(f"No row is left to train {spec.name} on.")
        feat[fields.WEIGHT] = torch.from_numpy(data.weights(settings.weight_power)).float()
        if spec.is_user_defined and spec.applies_weights:
            feat[fields.PROPENSITY] = torch.from_numpy(data.propensity).float()
        return parts

    def _built_by_recbole(self) -> list["DancerDataset"]:
        """A row that opens a sequence is in none of RecBole's parts, and counts as trained."""
        parts, self.roles = super().build(), np.full(len(self.log), Part.TRAIN, np.int8)
        for role, dataset in zip((Part.TEST, Part.VALID), reversed(parts[1:]), strict=False):
            self.roles[dataset.rows] = role
        by_time = self.config["eval_args"]["order"] == "TO" and self.log.time is not None
        if self.benchmark_filename_list:
            by_time = is_split_by_time(self.log, self.roles)
        self.weighted_log = WeightedLog(replace(self.data, split=Split(self.roles, by_time)))
        return self._as_parts(parts)

    def _as_parts(self, parts: list["DancerDataset"]) -> list["DancerDataset"]:
        for part, own in zip(Part, parts, strict=False):
            own.weighted_log, own.roles = self.weighted_log, self.roles
            own.part, own.all_rows = part, self.inter_feat
        return parts

    def join(self, batch: Interaction) -> Interaction:
        for field, feat in ((self.uid_field, self.user_feat), (self.iid_field, self.item_feat)):
            if field in batch:
                batch.update(fields.select(feat, batch[field].reshape(-1)))
        if self.uid_field in batch and not {self.iid_field, fields.QUERY_TIME} & {*batch.columns}:
            log = self.log.take(self.rows)  # a user asks at the time of their last row in the part
            last = latest_per_group(log.user + 1, log.time_or_zero, self.user_num)
            last[~np.isfinite(last)] = self.log.time_or_zero.max()
            batch[fields.QUERY_TIME] = torch.from_numpy(last)[batch[self.uid_field]]
        return batch

    def get_preload_weight(self, field: str) -> Floats:
        """RecBole's are in double precision, which KSR cannot multiply."""
        return super().get_preload_weight(field).astype(np.float32)

    def get_item_feature(self) -> Interaction:
        """With each item's age bin at the end of the log, for models that take it as a feature."""
        age = self.log.time_or_zero.max() - self.item_feat[fields.ITEM_BIRTH].numpy()
        age_bin = torch.from_numpy(bin_of(age, self.timeline.edges)).long()
        return Interaction({**self.item_feat.interaction, fields.AGE_BIN: age_bin})

    def _benchmark_presets(self) -> None:
        if self.has_given_lists:
            super()._benchmark_presets()

    def _dataframe_to_interaction(self, frame: Any) -> Interaction:
        if isinstance(frame, Interaction):  # converted at load; a copy, as RecBole sorts in place
            return Interaction(dict(frame.interaction))
        return super()._dataframe_to_interaction(frame)

    def _normalize(self) -> None:
        """Ratings and times are no features, unless they are declared so."""
        for field in set(self.config["numerical_features"]) - self.field2bucketnum.keys():
            raise unknown_name("field in numerical_features", field, self.field2bucketnum)
        frame, own = self.inter_feat, {self.config["RATING_FIELD"], self.time_field}
        own -= own if self.config[ONLY_ADDS_METRICS] else {*self.config["numerical_features"]}
        as_given = {field: frame[field] for field in own if field in frame}
        super()._normalize()
        if self.config["normalize_all"] or self.config["normalize_field"]:
            self.inter_feat = frame.assign(**as_given)

    def _set_label_by_threshold(self) -> None:
        if self.config[ONLY_ADDS_METRICS]:
            super()._set_label_by_threshold()

    def _set_tokens(self, field: str, ids: Texts) -> None:
        self.field2id_token[field] = tokens = np.array(["[PAD]", *ids])
        self.field2token_id[field] = {token: place for place, token in enumerate(tokens)}

    def _add_age_fields(self) -> None:
        timeline = self.timeline
        self.feat_name_list = list(dict.fromkeys([*self.feat_name_list, "user_feat", "item_feat"]))

        def add(source: FeatureSource, field: str, values: Array) -> None:
            if source != FeatureSource.INTERACTION:
                values = np.concatenate([[np.inf], values])
            getattr(self, f"{source.value}_feat")[field] = torch.from_numpy(values)
            # A model with two towers would take a user's or an item's for one of their features.
            is_row = source == FeatureSource.INTERACTION
            self.set_field_property(field, FeatureType.FLOAT, source if is_row else _OWN_SOURCE, 1)

        add(FeatureSource.INTERACTION, fields.ROW, np.arange(len(self.log), dtype=np.int32))
        add(FeatureSource.INTERACTION, fields.ITEM_AGE, timeline.age_in_units(self.log))
        add(FeatureSource.INTERACTION, fields.AGE_BIN, self.data.age_bin.astype(np.int64))
        add(FeatureSource.ITEM, fields.ITEM_BIRTH, timeline.birth)
        add(FeatureSource.USER, fields.USER_FIRST_SEEN, timeline.first_seen)
        add(FeatureSource.USER, fields.USER_LAST_SEEN, timeline.last_seen)

    def _prepare_ratings(self) -> None:
        """Stock models take the age bin as a feature, and fit a label between 0 and 1."""
        self.field2type[fields.AGE_BIN] = FeatureType.TOKEN
        names = [f"{edge:g}" for edge in self.timeline.bins]
        self.field2id_token[fields.AGE_BIN] = np.array(names)
        self.field2token_id[fields.AGE_BIN] = {name: k for k, name in enumerate(names)}
        assert self.log.rating is not None
        rating, (low, high) = self.log.rating[self.rows], self.output_range
        columns = {self.config["RATING_FIELD"]: rating}
        if self.data.has_labels or (low, high) != (0, 1):
            columns[self.label_field] = (rating - low) / (high - low or 1)
        for field, values in columns.items():
            if field not in self.config["numerical_features"]:
                self.inter_feat[field] = torch.from_numpy(values).float()
                self.set_field_property(field, FeatureType.FLOAT, FeatureSource.INTERACTION, 1)


class LoadsLog(Dataset):
    """These steps of RecBole's `Dataset._from_scratch` take a log that is loaded already."""

    def _load_data(self, name: str, folder: str) -> None:
        log, self.user_feat, self.item_feat = self.log, None, None
        ids = {self.uid_field: log.user + 1, self.iid_field: log.item + 1}
        numbers = {self.config["RATING_FIELD"]: log.rating, self.time_field: log.time}
        numbers = {
            k: v for k, v in (numbers | {"propensity": log.propensity}).items() if v is not None
        }
        self.inter_feat = pd.DataFrame(ids | numbers)
        for field in self.inter_feat:
            kind = FeatureType.TOKEN if field in ids else FeatureType.FLOAT
            self.set_field_property(field, kind, FeatureSource.INTERACTION, 1)
        for field in numbers.keys() & self.config["numerical_features"]:
            self.field2bucketnum[field] = 2  # as RecBole does for a file's field

    def _data_filtering(self) -> None:
        """The rows are filtered already."""

    def _remap_ID_all(self) -> None:
        self._set_tokens(self.uid_field, self.log.user_ids)
        self._set_tokens(self.iid_field, self.log.item_ids)


def dataset_of(config: Any, weighted_log: WeightedLog) -> DancerDataset:
    """Return a raw log as the dataset that this model needs."""
    dataset = object.__new__(extended(stock_class(config), LoadsLog))
    dataset.weighted_log = weighted_log
    dataset.__init__(
        config, Loading(settings_of(config), side_information=weighted_log.data.side_information)
    )
    return dataset


def _loading_in_recbole(config: Any) -> Loading:
    settings, sample = settings_of(config), config["unbiased_sample"]
    held_out_by: HeldOutBy = "nothing" if config[ONLY_ADDS_METRICS] else "split"
    return Loading(settings, held_out_by, sample=read_log(sample) if sample else None)


def stock_class(config: Any) -> type:
    """The dataset class that RecBole would pick."""
    by_type = {ModelType.SEQUENTIAL: "Sequential", ModelType.KNOWLEDGE: "KnowledgeBased"}
    default = getattr(stock_datasets, by_type.get(config["MODEL_TYPE"], "") + "Dataset")
    return getattr(stock_datasets, config["model"] + "Dataset", default)


@functools.cache
def extended(stock: type, loads: type = LoadsAtomicFiles) -> Any:
    """It keeps the stock name, under which RecBole looks for a saved dataset."""
    members = {"__module__": __name__, "__qualname__": f"Extended{stock.__name__}"}
    return type(stock.__name__, (DancerDataset, loads, stock), members)


def __getattr__(name: str) -> type:
    """Lets pickle find the classes that `extended` makes."""
    if not name.startswith("Extended"):
        raise AttributeError(name)
    return extended(getattr(stock_datasets, name.removeprefix("Extended")))


def attach() -> None:
    def choose(cls: Any, config: Any = None, *_: Any, **__: Any) -> type:
        return extended(cls) if is_active(config) and not issubclass(cls, DancerDataset) else cls

    specialise(Dataset, choose)
