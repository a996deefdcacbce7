"""A RecBole dataset with item ages, this package's split, and inverse-propensity weights."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from recbole.config import Config
from recbole.data.dataset import Dataset, SequentialDataset
from recbole.data.interaction import Interaction
from recbole.utils import FeatureSource, FeatureType, ModelType

from recbole_dancer.arrays import Array, Floats, Ints
from recbole_dancer.dancer.propensity.weighted_log import WeightedLog
from recbole_dancer.dancer.training_set import build_training_set
from recbole_dancer.data.ages import Timeline, latest_per_group
from recbole_dancer.data.features import Features
from recbole_dancer.data.log import Log
from recbole_dancer.data.rating_scale import RatingScale
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.data.splits import LEFT_OUT, Part, Split, is_split_by_time
from recbole_dancer.errors import SettingsError, unknown_name
from recbole_dancer.io.loading.cleaning import HeldOutBy
from recbole_dancer.io.loading.dividing import Loading
from recbole_dancer.io.readers.log import read_log
from recbole_dancer.models.description import ModelDescription
from recbole_dancer.models.training_set import TrainingSet
from recbole_dancer.plugin.config_keys import ONLY_ADDS_METRICS
from recbole_dancer.plugin.configuration import settings_of
from recbole_dancer.plugin.data import fields
from recbole_dancer.plugin.data.feature_fields import add_feature_fields
from recbole_dancer.plugin.models.descriptions import describe
from recbole_dancer.plugin.repairs.loading import narrow_feature_times
from recbole_dancer.settings import Settings
from recbole_dancer.training.fit import Fit
from recbole_dancer.training.limits import check_can_train

# RecBole's models pick their features by source, so none of them reads a field with this one.
_HIDDEN_SOURCE = "dancer"


class DancerDataset(Dataset):
    """The plugin's additions to whichever dataset class RecBole picks for the model.

    `creation.py` mixes it in. Users and items are numbered as in `log`, plus 1 for the padding.
    """

    feat_name_list: list[str]
    weighted_log: WeightedLog
    roles: Ints  # For each row of the log, its `Part` or `LEFT_OUT`.

    # Only the datasets that `build` returns have these two.
    part: Part
    all_rows: Interaction  # The interactions of all parts together.

    def __init__(self, config: Config, loading: Loading | None = None) -> None:
        loading = loading or _loading_from_config(config)
        self._loading = loading
        super().__init__(config)
        Dataset._change_feat_format(self)
        self.user_feat = self.get_user_feature()
        self.item_feat = Dataset.get_item_feature(self)
        supplied = loading.side_information
        usable = self.data.side_information
        self._add_features(FeatureSource.ITEM, usable.items, is_supplied=bool(supplied.items))
        self._add_features(FeatureSource.USER, usable.users, is_supplied=bool(supplied.users))
        self._hide_birth_field()
        self._check_period_is_free()
        self.roles = self.data.split.part
        self.add_age_fields()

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
    def has_labels(self) -> bool:
        """Whether the run predicts ratings that are all 0 or 1."""
        return self.config["task"] == "rating" and self.data.has_labels

    @property
    def rows(self) -> Ints:
        """The index in the log of each of this dataset's interactions."""
        return self.inter_feat[fields.ROW].numpy()

    @property
    def training_set(self) -> TrainingSet:
        """The weighted training interactions. It is valid only on the training part."""
        return build_training_set(self.weighted_log, settings_of(self.config), self.rows)

    @property
    def output_range(self) -> tuple[float, float]:
        """The ratings for which a model's outputs of 0 and 1 stand."""
        if self.config["task"] == "rating" and self.config["MODEL_TYPE"] == ModelType.CONTEXT:
            return self.scale.low, self.scale.high
        return 0, 1

    @property
    def is_in_session_format(self) -> bool:
        """Whether the files are split already, and list each row's earlier items with it."""
        if not (isinstance(self, SequentialDataset) and self.benchmark_filename_list):
            return False
        return self.iid_field + self.config["LIST_SUFFIX"] in self.inter_feat

    def build(self) -> list["DancerDataset"]:
        """Return the training, validation and test parts. The training part has the weights."""
        if self.config[ONLY_ADDS_METRICS]:
            return self._build_with_recbole_split()
        description = describe(self.config.model_class)
        settings = settings_of(self.config)
        check_can_train(description, settings, self.data)
        self._prepare_fields(settings)
        parts = self._split_into_parts(description, settings)
        parts[Part.TRAIN]._add_weights(description, settings)
        return parts

    def join(self, batch: Interaction) -> Interaction:
        """Add the users' and items' fields to a batch, and a query time if it has only users."""
        if self.uid_field in batch:
            batch.update(fields.select(self.user_feat, batch[self.uid_field].reshape(-1)))
        if self.iid_field in batch:
            batch.update(fields.select(self.item_feat, batch[self.iid_field].reshape(-1)))
        elif self.uid_field in batch and fields.QUERY_TIME not in batch:
            batch[fields.QUERY_TIME] = self._query_times()[batch[self.uid_field]]
        return batch

    def get_preload_weight(self, field: str) -> Floats:
        """Return pretrained weights in float32. RecBole's are float64, which KSR cannot use."""
        return super().get_preload_weight(field).astype(np.float32)

    def get_item_feature(self) -> Interaction:
        """Return the items' fields, with each item's bin for a new user at the end of the log."""
        birth = self.item_feat[fields.ITEM_BIRTH].numpy()
        bins = self.timeline.binning.bin_of(self.log.time_or_zero.max(), birth, first_seen=np.inf)
        period = torch.from_numpy(bins).long()
        period_fields = {fields.AGE_BIN: period, fields.PERIOD: period}
        return Interaction(self.item_feat.interaction | period_fields)

    def add_age_fields(self) -> None:
        """Add each row's log index and item age, items' births, and users' first and last times."""
        timeline = self.timeline
        for frame_name in ("user_feat", "item_feat"):
            if frame_name not in self.feat_name_list:
                self.feat_name_list = [*self.feat_name_list, frame_name]
        self._add_row_field(fields.ROW, np.arange(len(self.log), dtype=np.int32))
        self._add_row_field(fields.ITEM_AGE, timeline.age_in_units(self.log))
        period = self.data.period_bin.astype(np.int64)
        self._add_row_field(fields.AGE_BIN, period)
        if not self.config[ONLY_ADDS_METRICS]:  # A stock run may have its own field of this name.
            self._add_row_field(fields.PERIOD, period)
        self._add_time_field(self.item_feat, fields.ITEM_BIRTH, timeline.birth)
        self._add_time_field(self.user_feat, fields.USER_FIRST_SEEN, timeline.first_seen)
        self._add_time_field(self.user_feat, fields.USER_LAST_SEEN, timeline.last_seen)

    def _add_row_field(self, field: str, values: Array) -> None:
        self.inter_feat[field] = torch.from_numpy(values)
        self.set_field_property(field, FeatureType.FLOAT, FeatureSource.INTERACTION, 1)

    def _add_time_field(self, table: Interaction, field: str, times: Floats) -> None:
        """Add a time for each user or item, which is infinite for the padding."""
        table[field] = torch.from_numpy(np.concatenate([[np.inf], times]))
        # A model with two towers would otherwise take it for a feature.
        self.set_field_property(field, FeatureType.FLOAT, _HIDDEN_SOURCE, 1)

    def _add_features(
        self, source: FeatureSource, features: Features | None, is_supplied: bool
    ) -> None:
        """Offer the items' or users' features to RecBole's models, but for withheld columns.

        Features that the user supplied apart from the dataset are added as fields. Those from the
        dataset's own files are fields already.
        """
        if features is None:
            return
        if is_supplied:
            add_feature_fields(self, source, features)
        elif not self.config[ONLY_ADDS_METRICS]:
            self.field2source.update(dict.fromkeys(features.withheld, _HIDDEN_SOURCE))

    def _hide_birth_field(self) -> None:
        """Keep `birth_field` from the models' features, if it was loaded only for the ages."""
        field = self.config["birth_field"]
        load_col = self.config["load_col"]
        if field not in self.field2source or not load_col:
            return
        if not any(columns == "*" or field in columns for columns in load_col.values()):
            self.field2source[field] = _HIDDEN_SOURCE

    def _check_period_is_free(self) -> None:
        """Refuse a field of the user's that the plugin's `period` would overwrite."""
        if fields.PERIOD in self.field2type and not self.config[ONLY_ADDS_METRICS]:
            raise SettingsError(
                f"The dataset has a field {fields.PERIOD!r}, and the plugin adds one of that name. "
                "Rename it in the file's header, or leave it out of load_col."
            )

    def _query_times(self) -> torch.Tensor:
        """Return when each user asks for a list: at their last row here, else at the log's end."""
        part_log = self.log.take(self.rows)
        last_time = latest_per_group(part_log.user + 1, part_log.time_or_zero, self.user_num)
        last_time[~np.isfinite(last_time)] = self.log.time_or_zero.max()
        return torch.from_numpy(last_time)

    def _prepare_fields(self, settings: Settings) -> None:
        """Bring the fields into the form that the model reads, before the rows are split."""
        Dataset._change_feat_format(self)
        if isinstance(self, SequentialDataset):
            # A row that was merged into another is in no history either.
            self.inter_feat = fields.select(self.inter_feat, np.flatnonzero(self.roles != LEFT_OUT))
            if not self.is_in_session_format:
                self.data_augmentation()
        self._drop_unused_col()
        narrow_feature_times(self)
        if self.config["double_tower"]:  # Without features, the id is all that a tower has.
            self.field2source[self.uid_field] = FeatureSource.USER_ID
            self.field2source[self.iid_field] = FeatureSource.ITEM_ID
        if settings.task == "rating":
            self._make_period_a_token()
            self._set_rating_fields()

    def _make_period_a_token(self) -> None:
        """Declare the period a token field, so that RecBole's context models embed it."""
        names = [f"{edge:g}" for edge in self.timeline.bins]
        self.field2type[fields.PERIOD] = FeatureType.TOKEN
        self.field2id_token[fields.PERIOD] = np.array(names)
        self.field2token_id[fields.PERIOD] = {name: index for index, name in enumerate(names)}

    def _set_rating_fields(self) -> None:
        """Set the ratings from the log, and the label between 0 and 1 that RecBole's models fit."""
        assert self.log.rating is not None
        rating = self.log.rating[self.rows]
        low, high = self.output_range
        columns = {self.config["RATING_FIELD"]: rating}
        if self.data.has_labels or (low, high) != (0, 1):
            columns[self.label_field] = (rating - low) / (high - low or 1)
        for field, values in columns.items():
            if field not in self.config["numerical_features"]:
                self._add_row_field(field, values.astype(np.float32))

    def _split_into_parts(
        self, description: ModelDescription, settings: Settings
    ) -> list["DancerDataset"]:
        """Return a dataset for each part. The training part has only rows that the model uses."""
        training_rows = Fit(description, settings, self.weighted_log, self.roles).training_rows
        roles = np.where(self.roles == Part.TRAIN, LEFT_OUT, self.roles)
        roles[training_rows] = Part.TRAIN
        row_roles = roles[self.rows]
        parts = [
            self.copy(fields.select(self.inter_feat, np.flatnonzero(row_roles == part)))
            for part in Part
        ]
        self._link_parts(parts)
        return parts

    def _add_weights(self, description: ModelDescription, settings: Settings) -> None:
        """Add each training row's weight, and its propensity for a user's class that reads it."""
        if not len(self.inter_feat):
            raise SettingsError(f"No row is left to train {description.name} on.")
        data = self.training_set
        weights = data.weights(settings.weight_power)
        self.inter_feat[fields.WEIGHT] = torch.from_numpy(weights).float()
        if description.is_user_defined and description.applies_weights:
            self.inter_feat[fields.PROPENSITY] = torch.from_numpy(data.propensity).float()

    def _build_with_recbole_split(self) -> list["DancerDataset"]:
        """Let RecBole split the rows, and record its split for our metrics."""
        parts = super().build()
        # A row that opens a sequence is in none of RecBole's parts, and counts as a training row.
        self.roles = np.full(len(self.log), Part.TRAIN, dtype=np.int8)
        # If there is only one held-out part, it is the test part.
        for role, dataset in zip((Part.TEST, Part.VALID), reversed(parts[1:]), strict=False):
            self.roles[dataset.rows] = role
        if self.benchmark_filename_list:
            by_time = is_split_by_time(self.log, self.roles)
        else:
            by_time = self.config["eval_args"]["order"] == "TO" and self.log.time is not None
        self.weighted_log = WeightedLog(replace(self.data, split=Split(self.roles, by_time)))
        self._link_parts(parts)
        return parts

    def _link_parts(self, parts: list["DancerDataset"]) -> None:
        """Tell each part's dataset which part it is, and give it the whole log and its split."""
        for part, dataset in zip(Part, parts, strict=False):
            dataset.part = part
            dataset.weighted_log = self.weighted_log
            dataset.roles = self.roles
            dataset.all_rows = self.inter_feat

    # The rest are steps of RecBole's own loading.

    def _benchmark_presets(self) -> None:
        """Set up ready-made item lists only if the files have them. RecBole takes that as given."""
        if self.is_in_session_format:
            super()._benchmark_presets()

    def _dataframe_to_interaction(self, frame: Any) -> Interaction:
        """Convert a frame to tensors. Copy one that is converted, as RecBole sorts in place."""
        if isinstance(frame, Interaction):
            return Interaction(dict(frame.interaction))
        return super()._dataframe_to_interaction(frame)

    def _normalize(self) -> None:
        """Rescale fields as RecBole does, but not ratings and times unless they are features."""
        features = set(self.config["numerical_features"])
        for field in features - self.field2bucketnum.keys():
            raise unknown_name("field in numerical_features", field, self.field2bucketnum)
        protected = set()
        if not self.config[ONLY_ADDS_METRICS]:
            protected = {self.config["RATING_FIELD"], self.time_field} - features
        frame = self.inter_feat
        unscaled = {field: frame[field] for field in protected if field in frame}
        super()._normalize()
        if self.config["normalize_all"] or self.config["normalize_field"]:
            self.inter_feat = frame.assign(**unscaled)

    def _set_label_by_threshold(self) -> None:
        """Let RecBole apply `threshold` only in its own runs. In ours, the log has the labels."""
        if self.config[ONLY_ADDS_METRICS]:
            super()._set_label_by_threshold()


def _loading_from_config(config: Config) -> Loading:
    """Return how to load a dataset that RecBole's own `create_dataset` asks for."""
    settings = settings_of(config)
    held_out_by: HeldOutBy = "nothing" if config[ONLY_ADDS_METRICS] else "split"
    sample_source = config["unbiased_sample"]
    sample = read_log(sample_source) if sample_source else None
    return Loading(settings, held_out_by, sample=sample)
