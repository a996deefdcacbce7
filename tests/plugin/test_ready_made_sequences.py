"""RecBole's `benchmark_filename` for sequence models, and models with two towers."""

from pathlib import Path

import pandas as pd
import pytest

import recbole_dancer

FILES = {"dataset": "toy", "data_path": ".", "benchmark_filename": ["train", "test"]}
QUICK = {"epochs": 25, "learning_rate": 0.03, "hidden_size": 16, "embedding_size": 16}


def write(rows, **headers):
    """Write the columns in `headers` as atomic files. Each user's last step is the test."""
    Path("toy").mkdir()
    rows = rows[list(headers)].rename(columns=headers)
    for name, part in (("train", rows[rows.index % 8 < 7]), ("test", rows[rows.index % 8 == 7])):
        part.to_csv(f"toy/toy.{name}.inter", sep="\t", index=False)


@pytest.fixture
def walks():
    """Each user takes eight steps round a ring of twelve items."""
    return pd.DataFrame(
        (user, (user + step) % 12, 1e9 + step, " ".join(str((user + n) % 12) for n in range(step)))
        for user in range(36)
        for step in range(1, 9)
    ).set_axis(["user", "item", "time", "earlier"], axis=1)


@pytest.mark.parametrize(
    "third", [{"time": "timestamp:float"}, {"earlier": "item_id_list:token_seq"}]
)
def test_a_sequence_model_takes_ready_made_files(walks, third):
    write(walks, user="user_id:token", item="item_id:token", **third)
    result = recbole_dancer.run("GRU4Rec", **FILES, **QUICK, eval_step=0)
    assert result.summary["data"]["test_rows"] == 36
    assert result.test["mrr@10"] > 0.9
    assert result.model.recommend("1", k=1).item.tolist() == ["9" if "time" in third else "10"]


@pytest.mark.parametrize("order", [{}, {"eval_args": {"order": "RO"}}])
def test_a_sequence_model_without_times_is_refused(walks, order):
    with pytest.raises(recbole_dancer.DancerError, match="needs times, and this log has none"):
        recbole_dancer.run("GRU4Rec", log=walks[["user", "item"]], **order)


def test_two_towers_read_no_field_of_the_plugin(ratings):
    result = recbole_dancer.run("DSSM", log=ratings, epochs=1)
    served = result.model.predict(result.predictions).prediction
    assert served.tolist() == pytest.approx(result.predictions.prediction, abs=1e-5)
