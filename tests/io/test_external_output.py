"""The layout of another system's lists is decided by their header."""

import pandas as pd
import pytest

from recbole_dancer.errors import LogError
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.readers.external import read_lists


@pytest.fixture(params=["frame", "csv"])
def read(request, tmp_path):
    def read_columns(**columns):
        source = pd.DataFrame(columns)
        if request.param == "csv":
            source.to_csv(tmp_path / "lists.csv", index=False)
            source = tmp_path / "lists.csv"
        return read_lists(source, ReadOptions(), None)

    return read_columns


@pytest.mark.parametrize(
    ("columns", "missing"),
    [
        ({"item": ["a", "b"]}, "rank"),
        ({"item": ["a", "b"], "score": [0.9, 0.2]}, "rank"),
        ({"user": ["u", "u"], "item": ["a", "b"]}, "rank"),
        ({"rank": [1, 2], "colour": ["a", "b"]}, "item"),
    ],
)
def test_the_column_that_is_really_missing_is_named(read, columns, missing):
    with pytest.raises(LogError, match=f"has no {missing} column"):
        read(**columns)


def test_ranks_without_users_are_one_list_for_everyone(read):
    lists = read(rank=[1, 2], item=["a", "b"])
    assert lists.is_for_everyone
    assert lists.value.tolist() == [1, 2]


def test_a_policy_needs_no_ranks(read):
    policy = read(user=["u", "u"], item=["a", "b"], probability=[0.25, 0.75])
    assert not policy.is_for_everyone
    assert policy.value is None
    assert policy.probability.tolist() == [0.25, 0.75]


def test_a_file_without_a_header_has_user_rank_and_item(tmp_path):
    (tmp_path / "lists.csv").write_text("u,1,a\nu,2,b\n")
    lists = read_lists(tmp_path / "lists.csv", ReadOptions(), None)
    assert lists.pairs.item_ids.tolist() == ["a", "b"]
    assert lists.value.tolist() == [1, 2]
