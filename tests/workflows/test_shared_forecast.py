"""A naive model stays naive when a forecast's power was meant for another model."""

import pandas as pd
import pytest

import recbole_dancer
from tests.planted import planted_log

BY_DATE = {"split": {"TS": [0.8, 0.1, 0.1]}}


@pytest.fixture(scope="module")
def log():
    return planted_log(rows=2000)


def test_a_power_for_all_models_leaves_the_naive_entry_alone(log):
    def ndcg_by_loss(**settings):
        result = recbole_dancer.compare(
            log=log,
            models=["EASE:naive", "EASE:dancer"],
            eval_args=BY_DATE,
            search_space={"reg_weight": [100.0]},
            threads=1,
            **settings,
        )
        models = [entry for entry in result.summary["models"] if entry["model"] == "EASE"]
        return {entry["debias"]: entry["test"]["ndcg@10"] for entry in models}

    plain = recbole_dancer.run("EASE", log=log, eval_args=BY_DATE, reg_weight=100.0)
    compared = ndcg_by_loss(forecast_power=8)
    assert compared["naive"] == plain.test["ndcg@10"]
    assert compared["dancer"] != compared["naive"]


def test_a_refit_under_the_naive_loss_drops_the_chosen_powers(log):
    corrected = recbole_dancer.fit("EASE", log=log, debias="dancer", out="live")
    assert corrected.summary["settings"]["forecast_power"] > 0
    refitted = recbole_dancer.fit(like="live", log=log, debias="naive")
    naive = recbole_dancer.fit("EASE", log=log)
    pd.testing.assert_frame_equal(refitted.model.recommend(), naive.model.recommend())
