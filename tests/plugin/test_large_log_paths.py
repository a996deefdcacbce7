"""Each fast path for large logs gives the same result as the plain one that it replaces."""

import numpy as np
import pandas as pd
import pytest
import torch
from recbole.data import data_preparation
from recbole.data.interaction import Interaction
from recbole.sampler import Sampler

from recbole_dancer.data.splits import Part
from recbole_dancer.errors import LogError
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.io import table
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.plugin.data.creation import dataset_from_log
from recbole_dancer.plugin.fitting.fit import config_for
from tests.plugin.modules import trained_in_recbole


@pytest.fixture(scope="module")
def clicks(ratings):
    """A tenth of the pairs come back years later, so that parts share pairs."""
    again = ratings.iloc[::10].assign(timestamp=lambda rows: rows.timestamp + 10**8)
    log = pd.concat([ratings, again]).drop(columns="rating")
    return Experiment.open(DataSource(log=log), "TMF", {"epochs": 2, "learning_rate": 0.05})


@pytest.fixture(scope="module")
def loaders(clicks):
    config = config_for(describe_model("BPR"), clicks.settings("BPR"))
    return data_preparation(config, dataset_from_log(config, clicks.weighted_log))


def stock_sampler(loaders, phase):
    parts = [loader._dataset for loader in loaders]
    return Sampler(["train", "valid", "test"], parts).set_phase(phase)


@pytest.mark.parametrize("users", [np.arange(1, 61).repeat(5), np.full(40, 7)])
def test_negatives_are_those_of_recboles_sampler(loaders, users):
    def negatives_and_seen_items(sampler):
        np.random.seed(0)
        return sampler.sample_by_user_ids(users, None, 3), sampler.used_ids[7]

    negatives, seen_items = negatives_and_seen_items(loaders[0]._sampler)
    stock_negatives, stock_seen_items = negatives_and_seen_items(stock_sampler(loaders, "train"))
    assert torch.equal(negatives, stock_negatives)
    assert seen_items == stock_seen_items


@pytest.mark.parametrize("name", ["MF", "TMF", "TTF++", "TMTF"])
def test_one_product_scores_all_users_as_one_at_a_time_does(clicks, name):
    served = clicks.fit(name).scorer(Part.TEST).served
    # At a birth, on each bin's edge after it, and just before each of those.
    on_edges = served.facts.birth[5] + served.facts.binning.edges
    time = np.r_[on_edges, on_edges - 1]
    queries = served.queries(np.arange(1, len(time) + 1), time)
    expected = [served.model.score(queries.take([n]), served.store)[0] for n in range(len(queries))]
    np.testing.assert_allclose(served.model.score(queries, served.store), expected, atol=1e-5)


def test_item_knn_scores_are_history_times_similarity(clicks):
    model = trained_in_recbole(clicks, "ItemKNN", {"k": 10}).module
    expected = torch.from_numpy(model.interaction_matrix.toarray() @ model.w.toarray())
    user = torch.tensor([3, 9, 3, 60])
    item = torch.tensor([1, 1, 120, 44])
    batch = Interaction({"user_id": user, "item_id": item})
    torch.testing.assert_close(model.full_sort_predict(batch).view(4, -1), expected[user])
    torch.testing.assert_close(model.predict(batch), expected[user, item])
    assert not hasattr(model, "pred_mat")


def open_atomic_text(folder, text, **settings):
    (folder / "toy").mkdir()
    (folder / "toy" / "toy.inter").write_text(text, encoding=settings.get("encoding", "utf-8"))
    return Experiment.open(DataSource("toy"), "TMF", {"data_path": str(folder), **settings})


@pytest.mark.parametrize(
    ("separator", "last_line", "encoding"),
    [
        ("\t", "a|z|", "utf-8"),
        ("\t", "a|z", "utf-8"),
        ("::", "a|z|NA", "utf-8"),
        (",", "a|z|", "cp1252"),
    ],
)
def test_atomic_files_read_alike_however_they_are_written(tmp_path, separator, last_line, encoding):
    lines = ["user_id:token|item_id:token|rating:float", "a|007|1", "a|7|2.5", "NA|é|3", "|7|4"]
    text = "\n".join([*lines, "NA|7|5", last_line, ""]).replace("|", separator)
    log = open_atomic_text(tmp_path, text, field_separator=separator, encoding=encoding).data.log
    rows = list(zip(log.user_ids[log.user], log.item_ids[log.item], log.rating, strict=True))
    assert rows == [("a", "007", 1), ("a", "7", 2.5), ("NA", "é", 3), ("NA", "7", 5)]
    assert log.left_out == {"empty_user": 1, "empty_rating": 1}


def test_an_atomic_file_past_the_row_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "MAX_ROWS", 3)
    with pytest.raises(LogError, match="more than 3 rows"):
        open_atomic_text(tmp_path, "user_id:token\titem_id:token\n" + "a\tb\n" * 4)
