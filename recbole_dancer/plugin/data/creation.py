"""Creates the plugin's datasets: from atomic files, from a loaded log, or from another dataset."""

import copy
import functools
from typing import Any

import numpy as np
import pandas as pd
import torch
from recbole.config import Config
from recbole.data import dataset as stock_datasets
from recbole.data.dataset import Dataset, SequentialDataset
from recbole.data.interaction import Interaction
from recbole.utils import FeatureSource, FeatureType, ModelType

from recbole_dancer.arrays import Texts
from recbole_dancer.dancer.propensity.weighted_log import WeightedLog
from recbole_dancer.data.log import indices_of
from recbole_dancer.errors import SettingsError
from recbole_dancer.io.loading.dividing import Loading
from recbole_dancer.plugin.configuration import is_active, settings_of
from recbole_dancer.plugin.data import fields
from recbole_dancer.plugin.data.atomic_files import PROPENSITY_FIELD, LoadsAtomicFiles
from recbole_dancer.plugin.data.dataset import DancerDataset
from recbole_dancer.plugin.patching import specialise

_DATASET_BY_MODEL_TYPE = {
    ModelType.SEQUENTIAL: stock_datasets.SequentialDataset,
    ModelType.KNOWLEDGE: stock_datasets.KnowledgeBasedDataset,
}
_EXTENDED_PREFIX = "Extended"
_DEFAULT_BUCKETS = 2  # What RecBole gives a float field of a file.


def attach() -> None:
    specialise(Dataset, _choose_dataset_class)


def _choose_dataset_class(called: Any, config: Config | None = None, *_: Any, **__: Any) -> type:
    """Return the dataset class to instantiate in place of the one that RecBole has `called`."""
    if is_active(config) and not issubclass(called, DancerDataset):
        return _extended_class(called)
    return called


def stock_dataset_class(config: Config) -> Any:
    """Return the dataset class that RecBole would pick for the config's model."""
    usual_class = _DATASET_BY_MODEL_TYPE.get(config["MODEL_TYPE"], Dataset)
    return getattr(stock_datasets, config["model"] + "Dataset", usual_class)


def needs_knowledge_graph(config: Config) -> bool:
    return hasattr(stock_dataset_class(config), "_load_kg")


def dataset_from_files(config: Config, loading: Loading) -> DancerDataset:
    """Load the atomic files that the config names."""
    return _extended_class(stock_dataset_class(config))(config, loading)


def dataset_from_log(config: Config, weighted_log: WeightedLog) -> DancerDataset:
    """Return a log that is loaded already as the dataset that the config's model needs."""
    dataset = object.__new__(_extended_class(stock_dataset_class(config), _LoadsLog))
    dataset.weighted_log = weighted_log  # RecBole's constructor loads, so this must come first.
    loading = Loading(settings_of(config), side_information=weighted_log.data.side_information)
    dataset.__init__(config, loading)
    return dataset


def dataset_from_loaded(
    loaded: DancerDataset, config: Config, weighted_log: WeightedLog
) -> DancerDataset:
    """Reuse the fields of a loaded dataset for another model, on all or some of its rows.

    `weighted_log` has those rows, and its numbering of users and items is the new dataset's.
    """
    stock_class = stock_dataset_class(config)
    log = weighted_log.data.log
    has_same_graph = isinstance(loaded, stock_class) and log.item_ids is loaded.log.item_ids
    if needs_knowledge_graph(config) and not has_same_graph:
        raise SettingsError(
            f"{config['model']} loads files of its own; run it by itself, on a split."
        )
    dataset = object.__new__(_extended_class(stock_class))
    for name, value in vars(loaded).items():
        vars(dataset)[name] = copy.copy(value) if isinstance(value, dict) else value
    dataset.config = config
    dataset.weighted_log = weighted_log
    if isinstance(dataset, SequentialDataset):
        dataset.max_item_list_len = config["MAX_ITEM_LIST_LENGTH"]
        dataset.item_list_length_field = config["ITEM_LIST_LENGTH_FIELD"]

    kept_rows = pd.Index(loaded.log.row).get_indexer(log.row)
    dataset.inter_feat = fields.select(loaded.inter_feat, kept_rows)
    dataset.inter_feat[loaded.uid_field] = torch.from_numpy(log.user + 1).long()
    dataset.inter_feat[loaded.iid_field] = torch.from_numpy(log.item + 1).long()
    dataset.user_feat = _renumbered_features(
        loaded.user_feat, loaded.uid_field, loaded.log.user_ids, log.user_ids
    )
    dataset.item_feat = _renumbered_features(
        loaded.item_feat, loaded.iid_field, loaded.log.item_ids, log.item_ids
    )
    fields.set_tokens(dataset, loaded.uid_field, log.user_ids)
    fields.set_tokens(dataset, loaded.iid_field, log.item_ids)
    dataset.add_age_fields()
    return dataset


def _renumbered_features(
    table: Interaction, id_field: str, old_ids: Texts, new_ids: Texts
) -> Interaction:
    """Return a table of users or items with the padding's row, and then a row for each new id."""
    old_rows = np.concatenate([[0], indices_of(new_ids, old_ids) + 1])
    renumbered = fields.select(table, old_rows)
    renumbered[id_field] = torch.arange(len(old_rows))
    return renumbered


class _LoadsLog(Dataset):
    """Replaces the steps of RecBole's loading by which it would read, filter and number rows."""

    def _load_data(self, name: str, folder: str) -> None:
        """Make the frame of interactions from the log's arrays."""
        log = self.log
        id_columns = {self.uid_field: log.user + 1, self.iid_field: log.item + 1}
        optional_columns = {
            self.config["RATING_FIELD"]: log.rating,
            self.time_field: log.time,
            PROPENSITY_FIELD: log.propensity,
        }
        float_columns = {
            field: values for field, values in optional_columns.items() if values is not None
        }
        self.inter_feat = pd.DataFrame(id_columns | float_columns)
        self.user_feat = None
        self.item_feat = None
        for field in id_columns:
            self.set_field_property(field, FeatureType.TOKEN, FeatureSource.INTERACTION, 1)
        for field in float_columns:
            self.set_field_property(field, FeatureType.FLOAT, FeatureSource.INTERACTION, 1)
            if field in self.config["numerical_features"]:
                self.field2bucketnum[field] = _DEFAULT_BUCKETS

    def _data_filtering(self) -> None:
        """Do nothing, as the log's rows are filtered already."""

    def _remap_ID_all(self) -> None:
        fields.set_tokens(self, self.uid_field, self.log.user_ids)
        fields.set_tokens(self, self.iid_field, self.log.item_ids)


@functools.cache
def _extended_class(stock_class: Any, loading_steps: Any = LoadsAtomicFiles) -> Any:
    """Return one of RecBole's dataset classes with the plugin's methods mixed in ahead of it.

    It keeps the stock `__name__`, under which RecBole looks for a cached dataset.
    """
    members = {"__module__": __name__, "__qualname__": _EXTENDED_PREFIX + stock_class.__name__}
    return type(stock_class.__name__, (DancerDataset, loading_steps, stock_class), members)


def __getattr__(name: str) -> type:
    """Let pickle find the classes that `_extended_class` makes, as attributes of this module."""
    if not name.startswith(_EXTENDED_PREFIX):
        raise AttributeError(name)
    return _extended_class(getattr(stock_datasets, name.removeprefix(_EXTENDED_PREFIX)))
