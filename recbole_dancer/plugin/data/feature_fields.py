"""Adds a catalogue or users' features to a dataset as fields, for RecBole's context models."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from recbole.utils import FeatureSource, FeatureType

from recbole_dancer.data.features import Features
from recbole_dancer.plugin.data import fields

_MAX_TOKENS = 20  # For one user or item in one field.


def add_feature_fields(dataset: Any, source: FeatureSource, features: Features) -> None:
    """Add the categories and binned numbers of the items or the users as token fields.

    Free text and dates are left out. Words would swamp a model's other fields.
    """
    id_field = dataset.iid_field if source == FeatureSource.ITEM else dataset.uid_field
    feature_rows = features.indices_of(dataset.field2id_token[id_field][1:])
    for name, column in features.learnable.items():
        if column.kind in ("text", "date"):
            continue
        tokens = column.tokens()
        token_lists: list[list[str]] = [[]]  # The padding id has no tokens.
        token_lists += [tokens[row][:_MAX_TOKENS] if row >= 0 else [] for row in feature_rows]
        _add_token_field(dataset, source, f"{source.value}_feature_{name}", token_lists)


def _add_token_field(
    dataset: Any, source: FeatureSource, field: str, token_lists: list[list[str]]
) -> None:
    """Add a field with these tokens for each id, as a padded sequence if any id has several."""
    all_tokens = np.array([token for tokens in token_lists for token in tokens], dtype=object)
    codes, distinct_tokens = pd.factorize(all_tokens)
    if not len(distinct_tokens):
        return
    lengths = np.array([len(tokens) for tokens in token_lists])
    max_length = int(lengths.max())
    values = np.zeros((len(token_lists), max_length), dtype=np.int64)
    values[np.arange(max_length) < lengths[:, None]] = codes + 1
    field_type = FeatureType.TOKEN_SEQ
    if max_length == 1:
        field_type = FeatureType.TOKEN
        values = values[:, 0]
    getattr(dataset, f"{source.value}_feat")[field] = torch.from_numpy(values)
    dataset.set_field_property(field, field_type, source, max_length)
    fields.set_tokens(dataset, field, distinct_tokens)
