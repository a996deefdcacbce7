"""Decimal and thousands marks: a number is read as it was meant, or refused."""

from pathlib import Path

import pandas as pd
import pytest

from recbole_dancer.errors import LogError
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.readers.features import read_features
from recbole_dancer.io.readers.log import read_log


def write_table(separator, name="table.csv", **columns):
    frame = pd.DataFrame(columns)
    frame.insert(0, "item", [f"i{n}" for n in frame.index])
    frame.insert(0, "user", "ann")
    frame.to_csv(name, sep=separator, index=False)
    return name


def quantities_in_log(source):
    return read_log(source).quantity.tolist()


def quantities_in_catalogue(source):
    return read_features(source, "item", ReadOptions()).columns["quantity"].values


@pytest.mark.parametrize("read", [quantities_in_log, quantities_in_catalogue])
@pytest.mark.parametrize(
    ("separator", "ratings", "quantities", "expected"),
    [
        (";", ["4,5", "3"], ["2.400", "7"], [2400, 7]),
        (";", ["4,5", "3"], ["2.400", "1.125"], [2400, 1125]),
        (";", ["4", "3"], ["2.400", "7"], [2400, 7]),
        ("\t", ["4,5", "3"], ["2.400", "7"], [2400, 7]),
        (",", ["4,5", "3"], ["2.400", "7"], [2400, 7]),
        (",", ["4", "3"], ["2.400", "1.200.000"], [2400, 1_200_000]),
        (",", ["4", "3"], ["2.400", "1.200,5"], [2400, 1200.5]),
        (",", ["4.5", "3"], ["2,400", "7"], [2400, 7]),
        (";", ["4.5", "3"], ["2,400", "7"], [2400, 7]),
        (",", ["4", "3"], ["2,400", "1,20,000"], [2400, 120_000]),
        (";", ["4", "3"], ["2 400,5", "1'200"], [2400.5, 1200]),
        (";", ["4.5", "3"], ["2.400", "7"], [2.4, 7]),
        (";", ["4", "3"], ["2.400", "0.125"], [2.4, 0.125]),
        (";", ["4", "3"], ["2,125", "7"], [2.125, 7]),
        (",", ["4", "3"], ["2.125", "7"], [2.125, 7]),
        (",", ["4", "3"], ["2.400", "7.000"], [2.4, 7]),
    ],
)
def test_the_file_shows_what_a_mark_means(read, separator, ratings, quantities, expected):
    assert read(write_table(separator, rating=ratings, quantity=quantities)) == expected


@pytest.mark.parametrize("read", [quantities_in_log, quantities_in_catalogue])
@pytest.mark.parametrize(
    ("separator", "quantities"),
    [(";", ["2.400", "1.125"]), (",", ["2.400", "7"]), (";", ["2,400", "7"])],
)
def test_a_mark_that_may_mean_either_is_refused(read, separator, quantities):
    with pytest.raises(LogError, match=r"line 2: .* may have a decimal or a thousands"):
        read(write_table(separator, quantity=quantities))


def test_each_part_of_a_log_keeps_its_marks():
    german = write_table(";", "german.csv", quantity=["2.400", "7"])
    english = write_table(",", "english.csv", quantity=["1.125", "0.5"])
    typed = pd.DataFrame({"user": "bob", "item": ["i0"], "quantity": 1.125})
    assert quantities_in_log([english, german]) == [1.125, 0.5, 2400, 7]
    assert quantities_in_log([german, typed]) == [2400, 7, 1.125]


def test_one_bad_cell_leaves_a_short_column_numeric(caplog):
    assert quantities_in_catalogue(write_table(",", quantity=["3", "#DIV/0!", "5"])) == [3, None, 5]
    assert "line 3" in caplog.text


def test_a_row_of_units_does_not_decide_a_columns_type():
    Path("items.csv").write_text("item,quantity\n,pieces\na,3\n")
    assert quantities_in_catalogue("items.csv") == [3]
