"""Repairs to how RecBole loads and splits a dataset."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from recbole.data.dataset import Dataset, SequentialDataset
from recbole.data.interaction import Interaction
from recbole.utils import FeatureType

from recbole_dancer.plugin.repairs.patching import run_within, wrap

_PAD = "[PAD]"
_MISSING_NUMBERS = ["", "NA", "N/A", "NaN", "nan", "null", "NULL", "None"]


def apply() -> None:
    run_within(Dataset, "_from_scratch", _old_series_agg)
    run_within(SequentialDataset, "_benchmark_presets", _old_series_agg)
    run_within(Dataset, "_load_feat", _faithful_read_csv)
    Dataset._fill_nan = _fill_nan
    Dataset._filter_nan_user_or_item = _drop_rows_without_ids
    wrap(Dataset, "_remap", _keep_padding_apart)
    wrap(Dataset, "_set_label_by_threshold", _keep_thresholded_field)
    wrap(Dataset, "_dataframe_to_interaction", _keep_exact_times)
    wrap(Dataset, "build", _narrow_times_used_as_features)


@contextmanager
def _old_series_agg() -> Iterator[None]:
    """On a column of arrays, RecBole expects `agg(len)` per row and `agg(concatenate)` whole."""
    current = pd.Series.agg

    def agg(series: pd.Series, function: Any = None, *args: Any, **kwargs: Any) -> Any:
        if function is len:
            return series.map(len).to_numpy()
        if function is np.concatenate:
            return np.concatenate(series.to_list())
        return current(series, function, *args, **kwargs)

    with patch.object(pd.Series, "agg", agg):
        yield


@contextmanager
def _faithful_read_csv() -> Iterator[None]:
    """Only an empty id is missing: `NA` and `null` are ids. The C parser is also much faster."""
    current = pd.read_csv

    def read_csv(path: str, *, delimiter: str, dtype: dict[str, Any], **options: Any) -> Any:
        missing = {"float": _MISSING_NUMBERS, "token": [""]}
        options.update(
            engine="c" if len(delimiter) == 1 else "python",
            dtype={name: object if kind is str else kind for name, kind in dtype.items()},
            keep_default_na=False,
            na_values={name: missing.get(name.rpartition(":")[2], []) for name in dtype},
        )
        return current(path, delimiter=delimiter, **options)

    with patch.object(pd, "read_csv", read_csv), warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.ChainedAssignmentError)
        yield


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
                frame.drop(lacking, inplace=True)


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
    with patch.object(dataset, "_del_col", lambda *_: None):
        original(dataset)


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
