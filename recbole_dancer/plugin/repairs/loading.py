"""Repairs to how RecBole loads and splits a dataset."""

import copy
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from recbole.data.dataset import Dataset, KnowledgeBasedDataset, SequentialDataset
from recbole.data.dataset import dataset as dataset_module
from recbole.data.interaction import Interaction
from recbole.utils import FeatureType

from recbole_dancer.io.atomic import read_atomic
from recbole_dancer.plugin.patching import overlay, wrap

_PAD = "[PAD]"


def apply() -> None:
    dataset_module.pd = overlay(pd, read_csv=_read_csv)
    wrap(Dataset, "_load_feat", _load_plain_columns)
    for step in ("_remap", "_normalize", "_discretization"):
        wrap(Dataset, step, _with_old_agg)
    wrap(KnowledgeBasedDataset, "_reset_ent_remapID", _with_old_agg)
    wrap(SequentialDataset, "_benchmark_presets", _with_old_agg)
    Dataset._fill_nan = _fill_nan
    Dataset._filter_nan_user_or_item = _drop_rows_without_ids
    wrap(Dataset, "_remap", _keep_padding_apart)
    wrap(Dataset, "_set_label_by_threshold", _keep_thresholded_field)
    wrap(Dataset, "_dataframe_to_interaction", _keep_exact_times)
    wrap(Dataset, "build", _narrow_times_used_as_features)


class _Sequences(pd.Series):
    """On a column of arrays, RecBole expects `agg(len)` per row and `agg(concatenate)` whole."""

    def agg(self, function: Any) -> Any:
        return self.map(len).to_numpy() if function is len else function(self.to_list())


class _FrameOfSequences(pd.DataFrame):
    def __getitem__(self, key: Any) -> Any:
        found = super().__getitem__(key)
        return (
            _Sequences(found) if isinstance(found, pd.Series) and found.dtype == object else found
        )


def _with_old_agg(original: Callable[..., Any], dataset: Dataset, *args: Any) -> Any:
    frames = [value for value in vars(dataset).values() if type(value) is pd.DataFrame]
    for frame in frames:
        frame.__class__ = _FrameOfSequences
    try:
        return original(dataset, *args)
    finally:
        for frame in frames:
            frame.__class__ = pd.DataFrame


def _read_csv(path: str, *, delimiter: str, usecols: list[str], encoding: Any, **_: Any) -> Any:
    return read_atomic(Path(path), usecols, delimiter, encoding)


def _load_plain_columns(
    original: Callable[..., Any], dataset: Dataset, path: str, source: Any
) -> pd.DataFrame | None:
    """Ids come as categories, which only the plugin's dataset can keep."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.ChainedAssignmentError)
        frame = original(dataset, path, source)
    if frame is None or source in getattr(dataset, "coded_sources", ()):
        return frame
    return frame.astype(dict.fromkeys(frame.select_dtypes("category"), object))


def _fill_nan(dataset: Dataset) -> None:
    for name in dataset.feat_name_list:
        frame = getattr(dataset, name)
        for field in frame:
            column, kind = frame[field], dataset.field2type[field]
            if not column.isna().any():
                continue
            if kind == FeatureType.TOKEN:
                frame[field] = column.fillna(0).astype(np.int64)
            elif kind == FeatureType.FLOAT:
                frame[field] = column.fillna(column.mean())
            else:
                empty = np.array([], np.int64 if kind == FeatureType.TOKEN_SEQ else np.float64)
                frame[field] = [empty if isinstance(v, float) else v for v in column]


def _drop_rows_without_ids(dataset: Dataset) -> None:
    for name in ("inter_feat", "user_feat", "item_feat"):
        frame = getattr(dataset, name)
        if frame is not None:
            ids = [field for field in (dataset.uid_field, dataset.iid_field) if field in frame]
            lacking = frame.index[frame[ids].isna().any(axis=1)]
            if len(lacking):
                message = "In %s, %d rows lack an id and are removed; the first is on line %d."
                dataset.logger.warning(message, name, len(lacking), lacking[0] + 2)
                setattr(dataset, name, frame.drop(lacking))


def _keep_padding_apart(original: Callable[..., None], dataset: Dataset, fields: list) -> None:
    """Where `[PAD]` is somebody's id, the padding gets another name."""
    original(dataset, fields)
    for _, field, _ in fields:
        positions = dataset.field2token_id[field]
        if positions[_PAD] != 0 and dataset.field2id_token[field][0] == _PAD:
            name = _PAD
            while positions.get(name, 0) != 0:
                name = f"[{name}]"
            positions[name] = 0
            dataset.field2id_token[field] = np.array([name, *dataset.field2id_token[field][1:]])


def _keep_thresholded_field(original: Callable[..., None], dataset: Dataset) -> None:
    twin = copy.copy(dataset)  # it shares the frames, and the facts about their fields
    twin._del_col = lambda *_: None
    original(twin)


def _keep_exact_times(
    original: Callable[..., Interaction], dataset: Dataset, frame: pd.DataFrame
) -> Interaction:
    """float32 holds a recent Unix time only to the nearest two minutes, which misorders rows."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        interaction = original(dataset, frame)
    field = dataset.time_field
    if field in frame and dataset.field2type[field] == FeatureType.FLOAT:
        column = frame[field]
        exact = column.to_list() if column.dtype == object else column.to_numpy()
        interaction[field] = torch.tensor(exact, dtype=torch.float64)
    return interaction


def narrow_feature_times(dataset: Dataset) -> None:
    """Once the rows are split, a time that a model multiplies by its weights must be float32."""
    if dataset.time_field in dataset.config["numerical_features"]:
        for field in (dataset.time_field, dataset.time_field + dataset.config["LIST_SUFFIX"]):
            if field in dataset.inter_feat:
                dataset.inter_feat[field] = dataset.inter_feat[field].float()


def _narrow_times_used_as_features(original: Callable[..., list], dataset: Dataset) -> list:
    parts = original(dataset)
    for each in (dataset, *parts):
        narrow_feature_times(each)
    return parts
