"""Ids as codes into a table from file to tensor, where RecBole keeps a Python string per row."""

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals
from recbole.utils import FeatureSource

from recbole_dancer.arrays import Ints
from recbole_dancer.io.atomic import categorical


class CodesTokens:
    """A step of RecBole's `Dataset._from_scratch`, with the same outcome in far less time."""

    coded_sources = (FeatureSource.INTERACTION,)

    def _concat_remaped_tokens(self, remap_list: list[tuple]) -> tuple[pd.Categorical, Ints]:
        columns = []
        for frame, field, kind in remap_list:
            tokens = frame[field].array
            if not isinstance(tokens, pd.Categorical):
                listed, _ = super()._concat_remaped_tokens([(frame, field, kind)])  # type: ignore[misc]
                tokens = categorical(*pd.factorize(listed))
            columns.append(tokens)
        return union_categoricals(columns), np.cumsum([len(tokens) for tokens in columns])[:-1]
