"""RecBole's datasets with item ages, exact splits and propensity weights."""

import copy
import functools
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from recbole.data import dataset as stock_datasets
from recbole.data.dataset import Dataset, SequentialDataset
from recbole.data.interaction import Interaction
from recbole.utils import FeatureSource, FeatureType, ModelType

from recbole_dancer.arrays import Array, Floats, Ints, Mask
from recbole_dancer.data.ages import bin_of, latest, times
from recbole_dancer.data.features import Described, Features
from recbole_dancer.data.log import Log
from recbole_dancer.data.oddities import check_ready_made
from recbole_dancer.data.popularity import moments_of, recent_popularity
from recbole_dancer.data.repeats import Repeats
from recbole_dancer.data.sample import align_sample
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.data.splits import LEFT_OUT, Part, Split, given_split, is_by_time, whole_split
from recbole_dancer.data.windows import default_horizon
from recbole_dancer.debiasing.training_set import TrainingSet
from recbole_dancer.durations import seconds_in
from recbole_dancer.errors import SettingsError
from recbole_dancer.evaluation.ratings import Scale
from recbole_dancer.io.data_source import Descriptions
from recbole_dancer.io.reading import RawLog, read_log
from recbole_dancer.plugin import fields
from recbole_dancer.plugin.configuration import OBSERVES, is_active, lists_repeats, settings_of
from recbole_dancer.plugin.eval_args import split_rows
from recbole_dancer.plugin.feature_fields import add_feature_fields
from recbole_dancer.plugin.observing import split_of
from recbole_dancer.plugin.repairs.loading import narrow_feature_times
from recbole_dancer.plugin.repairs.patching import specialise
from recbole_dancer.plugin.sources import LoadsLog
from recbole_dancer.plugin.specs import spec_of
from recbole_dancer.plugin.tasks import check_labels, learns_clicks
from recbole_dancer.propensity.selection import Selection

_OWN_SOURCE = "dancer"


class DancerDataset(LoadsLog, Dataset):
    """Mixed in ahead of whichever dataset class RecBole picks for the model."""

    roles: Ints | None = None  # a Part per row of the log, or LEFT_OUT; stands in for the split

    def __init__(
        self,
        config: Any,
        raw: RawLog | None = None,
        sample: Log | None = None,
        whole: bool = False,
        descriptions: Descriptions | None = None,
    ) -> None:
        self._raw, self.descriptions = raw, descriptions or Descriptions()
        self.reading, self.kinds = (raw.reading, raw.kinds) if raw else ({}, {})
        super().__init__(config)
        Dataset._change_feat_format(self)
        settings = settings_of(config)
        # Each row of RecBole's session format has a history of its own, so none repeats another.
        repeats = None if self.has_given_lists else Repeats.of(self.log, self.timeline)
        self.last_given_sequences = self._last_sequences() if self.has_given_lists else None
        is_whole = (whole and not settings.test_is_random) or config[OBSERVES]
        split = whole_split(self.log) if is_whole else self._asked_split(repeats)
        if settings.train_on_valid or whole:
            split = split.training_on(Part.VALID)
        if sample is None and settings.unbiased_sample:
            sample = read_log(settings.unbiased_sample)
        if sample is not None:
            if self.log.stars is not None and sample.rating is not None:
                sample = sample.labelled(*config["threshold"].values())
            # A log with times may be split again, so any of its rows may come to be tested.
            tested = self.log.take(split.rows(Part.TEST)) if self.log.time is None else self.log
            sample = align_sample(sample, self.log, tested)
        self._add_own_features(descriptions or Descriptions())
        birth, asked = config["birth_field"], (config["load_col"] or {"item": "*"}).values()
        if birth in self.field2source and not any(c == "*" or birth in c for c in asked):
            self.field2source[birth] = _OWN_SOURCE  # loaded for the ages, and no model's feature
        self.divide(SplitLog(
            self.log, self.timeline, split, settings.test_is_random, sample, repeats,
            has_test_file=self.given_part is not None and not is_whole, seed=settings.seed,
        ))  # fmt: skip

    def _asked_split(self, repeats: Repeats | None) -> Split:
        settings, files = settings_of(self.config), self.given_part
        if files is None:
            if settings.test_is_random:
                raise SettingsError(
                    "test_is_random is for a test file of randomly shown items: use --train and "
                    "--test. Rows split off a log were chosen by its users."
                )
            self._check_order(by_time=True)
            assert repeats is not None
            return split_rows(repeats, self.config["eval_args"], settings.seed)
        by_time = is_by_time(self.log, files)
        copies = np.False_ if self.has_given_lists else check_ready_made(self.log, files)

        def deal(rows: Mask | slice) -> Split:
            return given_split(self.log.take(rows), files[rows], by_time, settings.seed)

        split = repeats.split(deal, by_time, files) if repeats else deal(slice(None))
        return replace(split, part=np.where(copies, LEFT_OUT, split.part).astype(np.int8))

    @property
    def has_given_lists(self) -> bool:
        """Whether the files are in RecBole's session format, with each row's earlier items."""
        is_split = isinstance(self, SequentialDataset) and self.benchmark_filename_list
        return bool(is_split) and self.iid_field + self.config["LIST_SUFFIX"] in self.inter_feat

    def _last_sequences(self) -> Log:
        """Of given lists: each user's last row, as its items in order and then its target."""
        lists = self.inter_feat[self.iid_field + self.config["LIST_SUFFIX"]].numpy()
        last = len(self.log) - 1 - np.unique(self.log.user[::-1], return_index=True)[1]
        items = np.column_stack([lists[last] - 1, self.log.item[last]])
        line, place = np.nonzero(items >= 0)
        ids = self.log.user_ids, self.log.item_ids
        return Log(self.log.user[last][line], items[line, place], *ids)

    def _check_order(self, by_time: bool) -> None:
        if not isinstance(self, SequentialDataset) or self.has_given_lists:
            return
        needed = None
        if self.log.time is None:
            needed = "times, and this log has none. See --time-column, or choose another model"
        elif not by_time:
            needed = "a split by time: eval_args: {order: TO}, or a test file of later rows"
        if needed:
            raise SettingsError(
                f"{self.config['model']} learns from sequences, so it needs {needed}."
            )

    def _benchmark_presets(self) -> None:
        if self.has_given_lists:
            super()._benchmark_presets()

    def _add_own_features(self, given: Descriptions) -> None:
        """Those of a dataset's own files are fields already."""
        self.user_feat, self.item_feat = self.get_user_feature(), Dataset.get_item_feature(self)
        for source, features in (
            (FeatureSource.ITEM, given.items),
            (FeatureSource.USER, given.users),
        ):
            if features:
                add_feature_fields(self, source, features)

    def divide(self, data: SplitLog) -> None:
        """The last step of loading."""
        self.selection = Selection(data if self.config[OBSERVES] else data.under(data.split))
        self._add_age_fields()

    @property
    def data(self) -> SplitLog:
        return self.selection.data

    @property
    def rows(self) -> Ints:
        """The places in the log of this part's interactions."""
        return self.inter_feat[fields.ROW].numpy()

    def recast(self, config: Any, selection: Selection, roles: Ints | None) -> "DancerDataset":
        """The loaded rows, ready to be built for another model or other settings."""
        stock = stock_class(config)
        if hasattr(stock, "_load_kg") and not isinstance(self, stock):
            raise SettingsError(f"{config['model']} loads files of its own; run it by itself.")
        other = object.__new__(extended(stock))
        vars(other).update(
            {k: copy.copy(v) if isinstance(v, dict) else v for k, v in vars(self).items()}
        )
        other.config, other.selection, other.roles = config, selection, roles
        if isinstance(other, SequentialDataset):
            other.max_item_list_len = config["MAX_ITEM_LIST_LENGTH"]
            other.item_list_length_field = config["ITEM_LIST_LENGTH_FIELD"]
        return other

    def build(self) -> list["DancerDataset"]:
        """The training, validation and test parts."""
        settings = settings_of(self.config)
        if self.config[OBSERVES]:
            return self._built_by_recbole()
        self._check_order(self.data.split.by_time)
        if self.roles is None:
            self.roles = self.data.split.part
        if isinstance(self, SequentialDataset):  # a merged row is in no history either
            kept = np.flatnonzero(self.roles != LEFT_OUT)
            self.inter_feat = fields.select(self.inter_feat, torch.from_numpy(kept))
        Dataset._change_feat_format(self)
        if isinstance(self, SequentialDataset) and not self.has_given_lists:
            self.data_augmentation()
        self._drop_unused_col()
        narrow_feature_times(self)
        if self.config[
            "double_tower"
        ]:  # without files of features, each id is its tower's only one
            ids = {self.uid_field: FeatureSource.USER_ID, self.iid_field: FeatureSource.ITEM_ID}
            self.field2source.update(ids)
        if settings.task == "rating":
            self._prepare_ratings()
        role = self.roles[self.rows]
        if settings.task == "rating" and learns_clicks(self.config):
            role = np.where(
                (role == Part.TRAIN) & (self.inter_feat[self.label_field].numpy() == 0),
                LEFT_OUT,
                role,
            )
        parts = [
            self.copy(
                fields.select(self.inter_feat, torch.from_numpy(np.flatnonzero(role == part)))
            )
            for part in Part
        ]
        if not len(parts[Part.TRAIN]):
            raise SettingsError(f"No row is left to train {self.config['model']} on.")
        feat, data = parts[Part.TRAIN].inter_feat, parts[Part.TRAIN].training_set
        feat[fields.WEIGHT] = torch.from_numpy(data.weights(settings.weight_power)).float()
        if (spec := spec_of(self.config.model_class)).is_users and spec.declared.applies_weights:
            feat[fields.PROPENSITY] = torch.from_numpy(data.propensity).float()
        return parts

    def _built_by_recbole(self) -> list["DancerDataset"]:
        parts = super().build()
        by_time = self.config["eval_args"]["order"] == "TO" and self.log.time is not None
        split = split_of(parts, len(self.log), by_time)
        if self.given_part is not None:
            split = replace(split, by_time=is_by_time(self.log, split.part))
        selection = Selection(replace(self.data, split=split))
        scale: Any = None if self.log.rating is None else Scale.of(self.log.rating)
        for each in (self, *parts):
            each.selection, each.roles, each.scale = selection, split.part, scale
        return parts

    @property
    def training_set(self) -> TrainingSet:
        """Of a training part."""
        return TrainingSet(
            self.selection, settings_of(self.config), self.rows, lists_repeats(self.config),
            self.catalogue, self._described(self.descriptions.users, self.log.user_ids.tolist()),
        )  # fmt: skip

    @property
    def catalogue(self) -> Described | None:
        """With the items that have no row, after the log's; but not those that a filter removed."""
        items, ids = self.descriptions.items, self.log.item_ids.tolist()
        removed = self.set_aside.item_ids.tolist() if "filtered" in self.log.left_out else []
        return self._described(items, ids + items.absent_from(ids + removed) if items else ids)

    @staticmethod
    def _described(features: Features | None, ids: list[str]) -> Described | None:
        return Described(features, ids) if features else None

    def popularity(self) -> tuple[Floats, Floats]:
        """Return some dates, and as of each the items' shares of recent popularity.

        These make the list of a user without training rows.
        """
        events, spec = self.data.training_events, spec_of(self.config.model_class)
        half_life = self.config["half_life"] if spec.takes("half_life") else None
        horizon = settings_of(self.config).horizon_seconds or default_horizon(events)
        moments = moments_of(events)
        counts = recent_popularity(events, horizon, half_life and seconds_in(half_life), moments)
        totals = counts.sum(1, keepdims=True).clip(np.finfo(float).tiny)
        return events.clock.date(moments), counts / totals

    def tie_order(self) -> Ints:
        return self.data.tie_order

    def earlier_rows(self) -> Log:
        """Those of the parts before this one."""
        assert self.roles is not None
        own = self.roles[self.rows[0]] if len(self) else Part.TEST
        return self.log.take((self.roles != LEFT_OUT) & (self.roles < own))

    def query_times(self) -> Floats:
        """Per RecBole user id, their last time in this part, when all of its items exist."""
        if vars(self).get("_queries", (None,))[0] is not self.inter_feat:
            time = times(self.log)
            last = latest(self.log.user[self.rows] + 1, time[self.rows], self.user_num)
            self._queries = self.inter_feat, np.where(np.isfinite(last), last, time.max())
        return self._queries[1]

    def join(self, batch: Interaction) -> Interaction:
        for field, feat in ((self.uid_field, self.user_feat), (self.iid_field, self.item_feat)):
            if field in batch:
                batch.update(fields.select(feat, batch[field].reshape(-1)))
        if self.uid_field in batch and self.iid_field not in batch:  # a full-sort query
            batch[fields.QUERY_TIME] = torch.from_numpy(self.query_times())[batch[self.uid_field]]
        return batch

    def get_preload_weight(self, field: str) -> Floats:
        """RecBole's are in double precision, which KSR cannot multiply."""
        return super().get_preload_weight(field).astype(np.float32)

    def get_item_feature(self) -> Interaction:
        """With each item's age bin at the end of the log, for models that take it as a feature."""
        age = times(self.log).max() - self.item_feat[fields.ITEM_BIRTH].numpy()
        age_bin = torch.from_numpy(bin_of(age, self.timeline.edges)).long()
        return Interaction({**self.item_feat.interaction, fields.AGE_BIN: age_bin})

    def _dataframe_to_interaction(self, frame: Any) -> Interaction:
        if isinstance(frame, Interaction):  # converted at load; a copy, as RecBole sorts in place
            return Interaction(dict(frame.interaction))
        return super()._dataframe_to_interaction(frame)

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
        rating = self.log.rating
        check_labels(self.config, self.data.has_labels)
        if self.log.stars is not None and rating is not None and np.ptp(rating) == 0:
            raise SettingsError(f"threshold={self.config['threshold']} gives all rows one label.")
        if rating is None or np.ptp(rating) == 0:
            raise SettingsError("The log's ratings are missing or all equal. Use task=ranking.")
        self.scale = Scale.of(rating[self.roles == Part.TRAIN], rating)
        self.field2type[fields.AGE_BIN] = FeatureType.TOKEN
        names = [f"{edge:g}" for edge in self.timeline.bins]
        self.field2id_token[fields.AGE_BIN] = np.array(names)
        self.field2token_id[fields.AGE_BIN] = {name: k for k, name in enumerate(names)}
        if self.data.has_labels or self.label_is_scaled:
            label = (rating[self.rows] - self.scale.low) / (self.scale.high - self.scale.low or 1)
            self.inter_feat[self.label_field] = torch.from_numpy(label).float()
            self.set_field_property(
                self.label_field, FeatureType.FLOAT, FeatureSource.INTERACTION, 1
            )
        if self.log.stars is not None:
            self.inter_feat[self.config["RATING_FIELD"]] = self.inter_feat[self.label_field]

    @property
    def label_is_scaled(self) -> bool:
        return self.config["MODEL_TYPE"] == ModelType.CONTEXT and not self.data.has_labels


def stock_class(config: Any) -> type:
    """The dataset class that RecBole would pick."""
    by_type = {ModelType.SEQUENTIAL: "Sequential", ModelType.KNOWLEDGE: "KnowledgeBased"}
    default = getattr(stock_datasets, by_type.get(config["MODEL_TYPE"], "") + "Dataset")
    return getattr(stock_datasets, config["model"] + "Dataset", default)


@functools.cache
def extended(stock: type) -> Any:
    """It keeps the stock name, under which RecBole looks for a saved dataset."""
    bases = (DancerDataset,) if stock is Dataset else (DancerDataset, stock)
    members = {"__module__": __name__, "__qualname__": f"Extended{stock.__name__}"}
    return type(stock.__name__, bases, members)


def __getattr__(name: str) -> type:
    """Lets pickle find the classes that `extended` makes."""
    if not name.startswith("Extended"):
        raise AttributeError(name)
    return extended(getattr(stock_datasets, name.removeprefix("Extended")))


def attach() -> None:
    def choose(cls: Any, config: Any = None, *_: Any, **__: Any) -> type:
        return extended(cls) if is_active(config) and not issubclass(cls, DancerDataset) else cls

    specialise(Dataset, choose)
