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
from recbole.utils import FeatureSource, FeatureType

from recbole_dancer.io.atomic import read_atomic
from recbole_dancer.plugin.patching import overlay, wrap

PADDING_TOKEN = "[PAD]"  # RecBole's name for index 0 of every token field.
FIRST_DATA_LINE = 2  # Of an atomic file, whose line 1 is the header.


def apply() -> None:
    """Install the repairs to RecBole's dataset classes."""
    dataset_module.pd = overlay(pd, read_csv=_read_atomic_file)
    wrap(Dataset, "_load_feat", _load_without_categories)
    for step in ("_remap", "_normalize", "_discretization"):
        wrap(Dataset, step, _run_with_old_agg)
    wrap(KnowledgeBasedDataset, "_reset_ent_remapID", _run_with_old_agg)
    wrap(SequentialDataset, "_benchmark_presets", _run_with_old_agg)
    Dataset._fill_nan = _fill_missing_values
    Dataset._filter_nan_user_or_item = _drop_rows_without_ids
    wrap(Dataset, "_remap", _remap_and_keep_padding_apart)
    wrap(Dataset, "_set_label_by_threshold", _label_and_keep_ratings)
    wrap(Dataset, "_dataframe_to_interaction", _convert_with_exact_times)
    wrap(Dataset, "build", _build_and_narrow_times)


def narrow_feature_times(dataset: Dataset) -> None:
    """Convert the times to float32, if they are a feature that a model multiplies by its weights.

    Call it only once the rows are split, as the split needs the exact times.
    """
    if dataset.time_field not in dataset.config["numerical_features"]:
        return
    for field in (dataset.time_field, dataset.time_field + dataset.config["LIST_SUFFIX"]):
        if field in dataset.inter_feat:
            dataset.inter_feat[field] = dataset.inter_feat[field].float()


class _SequenceColumn(pd.Series):
    """A column of arrays, whose `agg` behaves as it did in the pandas that RecBole expects."""

    def agg(self, function: Any) -> Any:
        """Apply `len` to each row, and any other function, such as `concatenate`, to all rows."""
        if function is len:
            return self.map(len).to_numpy()
        return function(self.to_list())


class _FrameWithSequenceColumns(pd.DataFrame):
    """A frame that hands out its columns of objects as `_SequenceColumn`."""

    def __getitem__(self, key: Any) -> Any:
        selected = super().__getitem__(key)
        if isinstance(selected, pd.Series) and selected.dtype == object:
            return _SequenceColumn(selected)
        return selected


def _run_with_old_agg(original: Callable[..., Any], dataset: Dataset, *args: Any) -> Any:
    """Run one of RecBole's steps while the dataset's frames have the old `Series.agg`."""
    frames = [value for value in vars(dataset).values() if type(value) is pd.DataFrame]
    for frame in frames:
        frame.__class__ = _FrameWithSequenceColumns
    try:
        return original(dataset, *args)
    finally:
        for frame in frames:
            frame.__class__ = pd.DataFrame


def _read_atomic_file(
    path: str, *, delimiter: str, usecols: list[str], encoding: str | None, **_: Any
) -> pd.DataFrame:
    """Read an atomic file in place of `pd.read_csv`, which is slower and drops ids like `NA`."""
    return read_atomic(Path(path), usecols, delimiter, encoding)


def _load_without_categories(
    original: Callable[..., Any], dataset: Dataset, path: str, source: FeatureSource
) -> pd.DataFrame | None:
    """Load an atomic file, and turn its categorical ids into the objects that RecBole expects.

    The plugin's dataset can work with categories, and keeps those of its `categorical_sources`.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.ChainedAssignmentError)
        frame = original(dataset, path, source)
    if frame is None or source in getattr(dataset, "categorical_sources", ()):
        return frame
    return frame.astype(dict.fromkeys(frame.select_dtypes("category"), object))


def _fill_missing_values(dataset: Dataset) -> None:
    """Fill missing tokens with the padding, numbers with their mean, and sequences with empty ones.

    RecBole's own step fills nothing under pandas 3.
    """
    for frame_name in dataset.feat_name_list:
        frame = getattr(dataset, frame_name)
        for field in frame:
            column = frame[field]
            if not column.isna().any():
                continue
            field_type = dataset.field2type[field]
            if field_type == FeatureType.TOKEN:
                frame[field] = column.fillna(0).astype(np.int64)
            elif field_type == FeatureType.FLOAT:
                frame[field] = column.fillna(column.mean())
            else:
                dtype = np.int64 if field_type == FeatureType.TOKEN_SEQ else np.float64
                empty = np.array([], dtype)
                frame[field] = [empty if isinstance(value, float) else value for value in column]


def _drop_rows_without_ids(dataset: Dataset) -> None:
    """Drop the rows that lack a user or an item. RecBole drops a wrong row if both are missing."""
    for frame_name in ("inter_feat", "user_feat", "item_feat"):
        frame = getattr(dataset, frame_name)
        if frame is None:
            continue
        id_fields = [field for field in (dataset.uid_field, dataset.iid_field) if field in frame]
        incomplete = frame.index[frame[id_fields].isna().any(axis=1)]
        if len(incomplete):
            dataset.logger.warning(
                "In %s, %d rows lack an id and are removed; the first is on line %d.",
                frame_name,
                len(incomplete),
                incomplete[0] + FIRST_DATA_LINE,
            )
            setattr(dataset, frame_name, frame.drop(incomplete))


def _remap_and_keep_padding_apart(
    original: Callable[..., None], dataset: Dataset, remap_list: list[tuple]
) -> None:
    """Number the tokens, and rename the padding in any field where `[PAD]` is a real id."""
    original(dataset, remap_list)
    for _, field, _ in remap_list:
        token_indices = dataset.field2token_id[field]
        tokens = dataset.field2id_token[field]
        if token_indices[PADDING_TOKEN] != 0 and tokens[0] == PADDING_TOKEN:
            padding_name = PADDING_TOKEN
            while token_indices.get(padding_name, 0) != 0:
                padding_name = f"[{padding_name}]"
            token_indices[padding_name] = 0
            dataset.field2id_token[field] = np.array([padding_name, *tokens[1:]])


def _label_and_keep_ratings(original: Callable[..., None], dataset: Dataset) -> None:
    """Add the labels that `threshold` defines, without deleting the column that they come from."""
    view = copy.copy(dataset)  # It shares the frames and the tables of their fields.
    view._del_col = lambda *_: None
    original(view)


def _convert_with_exact_times(
    original: Callable[..., Interaction], dataset: Dataset, frame: pd.DataFrame
) -> Interaction:
    """Convert a frame to tensors, with its times in float64.

    RecBole's float32 holds a recent Unix time only to about two minutes, which misorders rows.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        interaction = original(dataset, frame)
    field = dataset.time_field
    if field in frame and dataset.field2type[field] == FeatureType.FLOAT:
        column = frame[field]
        times = column.to_list() if column.dtype == object else column.to_numpy()
        interaction[field] = torch.tensor(times, dtype=torch.float64)
    return interaction


def _build_and_narrow_times(
    original: Callable[..., list[Dataset]], dataset: Dataset
) -> list[Dataset]:
    """Split the dataset, and then convert any times that are used as a feature to float32."""
    parts = original(dataset)
    narrow_feature_times(dataset)
    for part in parts:
        narrow_feature_times(part)
    return parts
