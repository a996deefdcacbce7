"""Past a limit, a run is refused before the work starts."""

import logging

import numpy as np
import pytest

import recbole_dancer
from recbole_dancer.dancer.propensity import grid
from recbole_dancer.data.log import Log
from recbole_dancer.errors import SettingsError
from recbole_dancer.evaluation import evaluator
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.training import limits
from recbole_dancer.workflows.compare.lineup import choose_configs, parse_models, warn_if_slow


@pytest.mark.parametrize(
    ("model", "settings", "reason"),
    [
        ("TMF", {"age_bins": list(range(1_000_000))}, "1,000,000 bins and the limit is 100"),
        ("TMF", {"embedding_size": 10**6}, "embedding_size"),
        ("TMTF", {"embedding_size": 257}, "its limit is 256"),
        ("BayesTMTF", {"embedding_size": 257}, "its limit is 256"),
        ("BPR", {"topk": [10**9]}, "topk"),
        ("BPR", {"train_neg_sample_args": {"sample_num": 10**9}}, "1,000,000,000 negatives"),
        ("BPR", {"eval_args": {"mode": "uni1000000"}}, "1,000,000 negatives"),
    ],
)
def test_an_absurd_setting_is_refused_before_the_log_is_opened(
    model, settings, reason, unreadable_log
):
    with pytest.raises(SettingsError, match=reason):
        recbole_dancer.run(model, log=unreadable_log, **settings)


@pytest.mark.parametrize(
    ("module", "limit", "value", "model", "reason"),
    [
        (limits, "MAX_PARAMETERS", 1000, "TMF", "60 users and 120 items is past the limit"),
        (limits, "MAX_DENSE_ITEMS", 119, "EASE", "its limit is 119 items"),
        (limits, "MAX_LISTED_ITEMS", 119, "DancerRank", "its limit is 119 items"),
        (grid, "MAX_TABLE_SIZE", 600, "TMF", "120 items by 8 periods"),
    ],
)
def test_a_log_past_a_limit_is_refused_before_any_fit(
    ratings, monkeypatch, caplog, module, limit, value, model, reason
):
    monkeypatch.setattr(module, limit, value)
    with caplog.at_level(logging.INFO), pytest.raises(SettingsError, match=reason):
        recbole_dancer.run(model, log=ratings)
    assert "Loaded" in caplog.text and "Fitting" not in caplog.text


@pytest.mark.parametrize(
    ("rows", "asked", "warned"),
    [(10**7, [], True), (10**5, [], False), (10**7, ["TMF:naive", "TMF:dancer"], False)],
)
def test_a_long_comparison_says_so_unless_the_advice_is_taken(caplog, ratings, rows, asked, warned):
    zeros = np.broadcast_to(np.int32(0), rows)
    ids = np.array(["a"], dtype=object)
    configs = choose_configs(
        parse_models(asked), Experiment.open(DataSource(log=ratings), "TMF", {})
    )
    warn_if_slow(Log(zeros, zeros, ids, ids), "rating", configs)
    assert ("Expect hours" in caplog.text) == warned


def test_too_many_files_or_list_slots_to_evaluate(ratings, monkeypatch, unreadable_log):
    with pytest.raises(SettingsError, match="101 files to evaluate"):
        recbole_dancer.evaluate(lists=[ratings] * 101, log=unreadable_log)
    monkeypatch.setattr(evaluator, "MAX_LIST_SLOTS", 99)
    lists = ratings[["user", "item"]][:1].assign(rank=1)
    for more in ({}, {"windows": 1}):
        with pytest.raises(SettingsError, match="limit of 99 places"):
            recbole_dancer.evaluate(lists=lists, log=ratings, **more)
