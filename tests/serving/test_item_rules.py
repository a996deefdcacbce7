"""`among` and `exclude` as ids in one text, and `where` with values that no item has."""

import difflib
import io
from pathlib import Path

import pandas as pd
import pytest

import recbole_dancer
from recbole_dancer.errors import DancerError
from tests.planted import planted_log

LOG = planted_log(rows=2000)
ITEMS = LOG["item"].unique()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    catalogue = pd.DataFrame({"item": ITEMS, "maker": [f"maker {item}" for item in ITEMS]})
    recbole_dancer.fit("BuyAgain", log=LOG, catalogue=catalogue, out=folder)
    return folder


@pytest.fixture
def listed(dancer, folder):
    def items_printed(*options):
        printed = dancer("recommend", folder, *options).stdout
        return pd.read_csv(io.StringIO(printed))["item"].tolist()

    return items_printed


def test_a_basket_page_is_one_command(listed):
    with_basket = listed("--history=a7,b9", "-k5")
    assert set(with_basket[:2]) == {"a7", "b9"}
    assert listed("--history=a7,b9", "--exclude=a7,b9", "-k3") == with_basket[2:]


@pytest.mark.parametrize("text", ["a7", "a7,b9", "a7, b9,", "a7\nb9", "a7,unheard.of"])
def test_among_takes_the_ids_that_a_history_takes(text, listed, folder):
    expected = {item for item in ("a7", "b9") if item in text}
    assert set(listed("--user=u1", "--among", text)) == expected
    assert set(listed("--all", "--among", text)) == expected
    assert set(recbole_dancer.load(folder).recommend("u1", among=text)["item"]) == expected


def test_an_unknown_id_is_named_and_excludes_nothing(dancer, folder):
    printed = dancer("recommend", folder, "--user=u1", "--exclude=z99")
    assert printed.stdout == dancer("recommend", folder, "--user=u1").stdout
    assert "'z99'" in printed.stderr


def test_a_file_is_still_read_unless_its_name_is_an_id(listed):
    for name in ("stock", "a7"):
        Path(name).write_text("b1\nb2\n")
    assert set(listed("--user=u1", "--among=stock")) == {"b1", "b2"}
    assert set(listed("--user=u1", "--among=./a7")) == {"b1", "b2"}
    assert listed("--user=u1", "--among=a7") == ["a7"]


@pytest.mark.parametrize("path", ["sold_out.csv", "exports/sold_out"])
def test_a_mistyped_file_is_not_taken_for_an_id(path, folder):
    with pytest.raises(DancerError, match="does not exist"):
        recbole_dancer.load(folder).recommend("u1", exclude=path)


def test_spellings_are_suggested_for_the_first_few_values_only(folder, monkeypatch, caplog):
    searches = []

    def counted_search(word, *arguments, **options):
        searches.append(word)
        return difflib.get_close_matches(word, *arguments, **options)

    monkeypatch.setattr("recbole_dancer.errors.get_close_matches", counted_search)
    makers = ["makker a12", *(f"nobody {number}" for number in range(300)), "maker b3"]
    top = recbole_dancer.load(folder).recommend("u1", where={"maker": makers})
    assert top["item"].tolist() == ["b3"]
    assert len(searches) == 3
    assert "Did you mean 'maker a12'?" in caplog.text
    assert "298 more" in caplog.text
