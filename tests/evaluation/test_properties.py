"""Properties that hold for any log."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

import recbole_dancer
from recbole_dancer.evaluation.metrics.names import RANKING_METRICS, RATING_METRICS

BY_DATE = {"split": {"TS": ["2018-06-01", "2019-06-01"]}}
SPLITS = [
    BY_DATE,
    {"order": "RO"},
    {"order": "TO"},
    {"order": "TO", "group_by": "none"},
    {"order": "RO", "split": {"LS": "valid_and_test"}},
]
seeds = st.integers(0, 2**16)


def examples(n):
    """Return Hypothesis settings for `n` examples. Shrinking is off, as no seed is simpler."""
    shared_folder = [HealthCheck.function_scoped_fixture]
    return settings(
        max_examples=n, phases=[Phase.explicit, Phase.generate], suppress_health_check=shared_folder
    )


def random_log(seed, n=400):
    """Return a log with repeated pairs, popular items, and baskets that share a timestamp."""
    rng = np.random.default_rng(seed)
    user = rng.integers(25, size=n)
    basket = rng.integers(12, size=n)
    time = rng.integers(1_450_000_000, 1_600_000_000, (25, 12))[user, basket]
    log = pd.DataFrame({"user": user, "item": rng.zipf(1.3, n) % 60, "timestamp": time})
    return log.assign(rating=1 + (log.user * log["item"] + basket) % 5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "config"),
    [
        *((name, {}) for name in ("Avg", "T-Avg", "Pop", "RecentPop", "EASE")),
        ("ItemKNN", {"k": 5}),
        ("BuyAgain", {"repeatable": True}),
    ],
)
@examples(4)
@given(seeds)
def test_order_spelling_and_unit_change_no_score(model, config, seed):
    log = random_log(seed).drop_duplicates()
    rng = np.random.default_rng(seed)
    other = log.sample(frac=1, random_state=seed).assign(
        timestamp=lambda rows: rows.timestamp * 1000
    )
    for name in ("user", "item"):
        other[name] = [f"é {n}" for n in rng.permutation(60)[other[name]]]
    first = recbole_dancer.run(model, log=log, eval_args=BY_DATE, **config)
    second = recbole_dancer.run(model, log=other, eval_args=BY_DATE, **config)
    assert second.test == pytest.approx(first.test)


@examples(15)
@given(seeds, st.sampled_from(SPLITS), st.sampled_from(["rating", "ranking"]))
def test_a_split_neither_loses_nor_doubles_a_row(seed, eval_args, task):
    log = random_log(seed)
    result = recbole_dancer.propensities(log=log, eval_args=eval_args, task=task, debias="naive")
    rows = result.rows
    data = result.summary["data"]
    key = ["user", "item", "timestamp"]
    assert rows[key].astype(int).equals(log[key])
    sizes = [data[f"{part}_rows"] for part in ("train", "valid", "test")]
    assert rows.part.value_counts()[["train", "valid", "test"]].tolist() == sizes
    assert sum(sizes) + sum(data["left_out"].values()) == len(log)
    kept = rows[rows.part != "merged"]
    assert not kept.duplicated(key).any()
    assert len(kept.drop_duplicates(key[:2])) == len(log.drop_duplicates(key[:2]))


@examples(12)
@given(seeds, st.sampled_from(SPLITS), st.sampled_from(["rating", "labels", "ranking"]))
@example(seed=3193, eval_args={"order": "RO"}, task="labels")
def test_every_metric_stays_within_its_range(seed, eval_args, task):
    """IPS and DR are left out: to be unbiased, they must be free to leave the range.

    On a random split the Reweighted metrics are not self-normalised either, so they may pass 1.
    """
    names = RANKING_METRICS if task == "ranking" else RATING_METRICS
    names = [name for name, (prefix, _) in names.items() if prefix not in ("IPS", "DR")]
    config = {"reference_date": "2018-01-01", "topk": [1, 100]} if task == "ranking" else {}
    if task == "labels":
        config = {"threshold": {"rating": 3}}
        eval_args = {**eval_args, "mode": "labeled"}
        names += ["ndcg", "snipsrecall"]
    else:
        names = [name for name in names if not name.endswith(("auc", "logloss", "error"))]
    result = recbole_dancer.run(
        "MF", log=random_log(seed), eval_args=eval_args, metrics=names, epochs=2, **config
    )
    highest = {"rmse": 4, "mse": 16, "mae": 4} if task == "rating" else {"logloss": 35}
    has_mixed_user = result.predictions.groupby("user").rating.nunique().max() > 1
    for name, value in result.test.items():
        if name.endswith("userauc") and not has_mixed_user:
            assert value is None  # It needs a user with both labels.
            continue
        limit = next((bound for suffix, bound in highest.items() if name.endswith(suffix)), 1)
        if name.startswith("reweighted") and eval_args.get("order") == "RO":
            limit = np.inf
        ends = result.summary["intervals"]["test"][name] or ()
        assert all(0 <= figure <= limit + 1e-9 for figure in (value, *ends)), name


@pytest.fixture(scope="module")
def saved(ratings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved") / "model"
    recbole_dancer.run(log=ratings[:300], embedding_size=2).model.save(folder)
    return folder


@pytest.mark.slow
@examples(200)
@given(st.sampled_from(["model.json", "arrays.npz"]), st.floats(0, 0.999), st.integers(0, 255))
def test_a_damaged_model_is_refused_or_answers_as_before(saved, name, share, flip):
    """A flip of 0 truncates the file at the offset."""
    shutil.copytree(saved, "model", dirs_exist_ok=True)
    data = bytearray((saved / name).read_bytes())
    offset = int(share * len(data))
    data[offset] ^= flip
    Path("model", name).write_bytes(data if flip else data[:offset])
    try:
        answers = recbole_dancer.load("model").recommend()
    except recbole_dancer.DancerError:
        return
    pd.testing.assert_frame_equal(answers, recbole_dancer.load(saved).recommend())
