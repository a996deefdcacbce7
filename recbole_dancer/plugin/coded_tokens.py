"""Ids as codes into a table from file to tensor, where RecBole keeps a Python string per row."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from pandas.api.types import union_categoricals
from recbole.utils import FeatureSource

from recbole_dancer.arrays import Ints
from recbole_dancer.files.sources import check_line_count


class CodesTokens:
    """Two steps of RecBole's `Dataset._from_scratch`, with the same outcome in far less time."""

    def _load_feat(self, path: str, source: Any) -> pd.DataFrame | None:
        if source != FeatureSource.INTERACTION:
            return super()._load_feat(path, source)  # type: ignore[misc]
        check_line_count(Path(path))
        with patch.object(pd, "read_csv", partial(_read_csv, pd.read_csv)):
            return super()._load_feat(path, source)  # type: ignore[misc]

    def _concat_remaped_tokens(self, remap_list: list[tuple]) -> tuple[pd.Categorical, Ints]:
        columns = []
        for frame, field, kind in remap_list:
            tokens = frame[field].array
            if not isinstance(tokens, pd.Categorical):
                listed, _ = super()._concat_remaped_tokens([(frame, field, kind)])  # type: ignore[misc]
                tokens = categorical(*pd.factorize(listed))
            columns.append(tokens)
        return union_categoricals(columns), np.cumsum([len(tokens) for tokens in columns])[:-1]


def categorical(codes: Ints, tokens: Any) -> pd.Categorical:
    """A code of -1 is a missing token."""
    return pd.Categorical.from_codes(codes, pd.Index(tokens, dtype=object))


def _read_csv(by_pandas: Callable[..., pd.DataFrame], path: str, **options: Any) -> pd.DataFrame:
    try:
        return _by_arrow(path, **options)
    except (ValueError, TypeError):
        # RecBole also allows what Arrow does not: short rows, and a separator of several letters.
        return by_pandas(path, **options)


def _by_arrow(
    path: str,
    *,
    delimiter: str,
    dtype: dict[str, Any],
    encoding: str | None,
    na_values: dict[str, list[str]],
    **_: Any,
) -> pd.DataFrame:
    """Takes the options that the repaired `_load_feat` gives to pandas."""
    table = pyarrow.csv.read_csv(
        path,
        pyarrow.csv.ReadOptions(encoding=encoding or "utf8", use_threads=False),
        pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            include_columns=list(dtype),
            column_types={n: pa.float64() if n.endswith(":float") else pa.string() for n in dtype},
            null_values=sorted(set().union(*na_values.values())),  # applies to numbers only
        ),
    )
    columns = {}
    for name in dtype:
        columns[name] = _converted(name, table[name])
        table = table.drop_columns(name)
        pa.default_memory_pool().release_unused()  # NumPy cannot reuse what Arrow holds on to
    return pd.DataFrame(columns, copy=False)


def _converted(name: str, column: pa.ChunkedArray) -> Any:
    if not name.endswith(":token"):
        values = np.array(column)
        return pd.Series(values, dtype=values.dtype, copy=False)
    chunks = column.dictionary_encode().chunks  # they share one dictionary
    codes = np.concatenate([chunk.indices.to_numpy() for chunk in chunks])
    tokens = categorical(codes, chunks[-1].dictionary.to_pylist())
    return tokens.remove_categories("") if "" in tokens.categories else tokens
