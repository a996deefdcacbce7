"""A catalogue or users' features as RecBole's fields, which its context models then read."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from recbole.utils import FeatureSource, FeatureType

from recbole_dancer.data.features import Features

_MOST_TOKENS = 20  # of one id in one field


def add_feature_fields(dataset: Any, source: FeatureSource, features: Features) -> None:
    """Categories and ranges of numbers. Words would swamp a model's other fields."""
    id_field = dataset.iid_field if source == FeatureSource.ITEM else dataset.uid_field
    places = features.indices_of(dataset.field2id_token[id_field][1:])
    for name, column in features.learnable.items():
        if column.kind in ("text", "date"):
            continue
        tokens = column.tokens()
        lists = [[], *(tokens[place][:_MOST_TOKENS] if place >= 0 else [] for place in places)]
        codes, names = pd.factorize(np.array([token for own in lists for token in own], object))
        if not len(names):
            continue
        sizes = np.array([len(own) for own in lists])
        table = np.zeros((len(lists), sizes.max()), np.int64)
        table[np.arange(sizes.max()) < sizes[:, None]] = codes + 1
        field, is_single = f"{source.value}_feature_{name}", sizes.max() == 1
        values = torch.from_numpy(table[:, 0] if is_single else table)
        getattr(dataset, f"{source.value}_feat")[field] = values
        kind = FeatureType.TOKEN if is_single else FeatureType.TOKEN_SEQ
        dataset.set_field_property(field, kind, source, int(sizes.max()))
        dataset.field2id_token[field] = listed = np.array(["[PAD]", *names])
        dataset.field2token_id[field] = {token: n for n, token in enumerate(listed)}
