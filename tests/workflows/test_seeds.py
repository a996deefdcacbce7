import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import recbole_dancer
from recbole_dancer.evaluation.baselines import lift
from recbole_dancer.evaluation.intervals.estimates import Estimate
from recbole_dancer.evaluation.intervals.seeds import widen_for_seeds
from recbole_dancer.evaluation.intervals.significance import (
    holm_correction,
    is_tied_with_first,
    paired_p_value,
)
from recbole_dancer.workflows.compare.report.seed_tables import as_latex
from tests.planted import make_shop


def test_p_values_reduce_to_the_t_test_and_to_the_normal_one():
    gaps = np.array([0.3, 0.1, 0.25, -0.05])
    assert paired_p_value(gaps, None) == pytest.approx(stats.ttest_1samp(gaps, 0).pvalue)
    assert paired_p_value(np.full(3, 0.2), (0.0, 0.4)) == pytest.approx(0.05, abs=1e-4)
    assert paired_p_value(gaps, (0.1, 0.2)) < paired_p_value(gaps, (0.0, 0.3))


def test_holm_by_hand():
    assert holm_correction([0.04, None, 0.01, 0.03, 0.6]) == pytest.approx(
        [0.09, None, 0.04, 0.09, 0.6]
    )


@pytest.mark.slow
def test_the_table_has_each_models_mean_and_deviation(dancer, ratings):
    ratings[:2400].to_csv("train.csv", index=False)
    ratings[2400:2700].to_csv("valid.csv", index=False)
    ratings[2700:].to_csv("test.csv", index=False)
    files = {part: f"{part}.csv" for part in ("train", "valid", "test")}
    model_settings = "--model_settings={BayesTMTF: {epochs: 5}}"
    file_options = [f"--{part}={file}" for part, file in files.items()]
    dancer(
        "compare",
        *file_options,
        "--models=BayesTMTF:naive,Avg,T-Avg",
        model_settings,
        "--seeds",
        3,
        "--seed=7",
        "--out=o",
    )
    table = pd.read_csv("o/table.csv")
    assert list(table) == ["model", "metric", "mean", "std", "p_value", "p_value_against_naive"]
    table = table[table.metric == "mse"].set_index("model")
    alone = [
        recbole_dancer.run("BayesTMTF", **files, epochs=5, seed=seed).test["mse"]
        for seed in (7, 8, 9)
    ]
    assert table.loc["BayesTMTF (naive)", ["mean", "std"]].tolist() == pytest.approx(
        [np.mean(alone), np.std(alone, ddof=1)]
    )
    assert table["std"]["Avg (naive)"] == 0
    assert np.isnan(table.p_value.iloc[0]) and table.p_value["T-Avg (naive)"] < 0.05
    latex = Path("o/table.tex").read_text()
    without_bold = re.sub(r"\\textbf\{(.*?)\}", r"\1", latex)
    assert f"{np.mean(alone):.4f} ({np.std(alone, ddof=1):.4f})" in without_bold
    assert "Results for train.csv, valid.csv, test.csv on a ready-made split" in latex


def test_the_latex_table_names_its_data_and_has_each_best_value_in_bold(ratings):
    Path("data").mkdir()
    ratings.to_csv("data/my_log.csv", index=False)
    recbole_dancer.compare(
        log="data/my_log.csv", models=["Avg", "Offsets"], metrics=["MSE", "ACC"], out="o"
    )
    latex = Path("o/table.tex").read_text()
    assert r"Results for my\_log.csv on a time split: 273 test rows" in latex
    means = pd.read_csv("o/table.csv").groupby("metric")["mean"]
    assert rf"\textbf{{{means.min()['mse']:.4f}}}" in latex
    assert rf"\textbf{{{means.max()['acc']:.4f}}}" in latex
    assert latex.count(r"\textbf") == means.ngroups
    assert "simple baseline" not in latex


def test_a_table_of_rankers_comes_with_the_baseline_and_each_models_chosen_power():
    settings = {"log": make_shop(rows=3000), "eval_args": {"split": {"TS": [0.8, 0.1, 0.1]}}}
    result = recbole_dancer.compare(
        **settings, models=["ItemKNN"], debias="dancer", search_space={}, out="o"
    )
    baseline = recbole_dancer.run("RecentPop", **settings).test["ndcg@10"]
    latex = Path("o/table.tex").read_text()
    assert f"baseline RecentPop has NDCG@10 {baseline:.4f}" in latex
    assert "One seed. Under dancer, a tuned multiple" in latex

    models = {model["debias"]: model for model in result.summary["models"]}
    assert models["naive"]["forecast_power"] is None
    power = models["dancer"]["forecast_power"]
    assert power > 0
    again = recbole_dancer.run("ItemKNN", **settings, debias="dancer", forecast_power=power)
    assert again.test["ndcg@10"] == pytest.approx(models["dancer"]["test"]["ndcg@10"], abs=1e-6)


def test_settings_and_search_spaces_for_one_model(ratings):
    model_settings = {
        "MF:dancer": {"embedding_size": 3},
        "mf": {"embedding_size": 2, "search_space": {"reg_weight": [3, 30]}},
    }
    result = recbole_dancer.compare(
        log=ratings, models=["MF:naive", "MF:dancer"], model_settings=model_settings
    )
    tunings = {model["name"]: model["tuning"] for model in result.summary["models"]}
    assert [trial["reg_weight"] for trial in tunings["MF (naive)"]["trials"]] == [3, 30]
    assert [tunings[f"MF ({loss})"]["best"]["embedding_size"] for loss in ("naive", "dancer")] == [
        2,
        3,
    ]


@pytest.mark.parametrize(
    ("model_settings", "message"),
    [
        ({"Avgg": {}}, "Did you mean 'Avg'"),
        ({"Avg": {"epoks": 1}}, "Did you mean 'epochs'"),
        ({"Avg": {"eval_args": {"order": "RO"}}}, "the same for all"),
    ],
)
def test_settings_for_one_model_are_checked(model_settings, message, ratings):
    with pytest.raises(recbole_dancer.DancerError, match=message):
        recbole_dancer.compare(log=ratings, models=["Avg"], model_settings=model_settings)


def test_an_interval_over_seeds_alone_is_students():
    gaps = np.array([0.1, 0.4, 0.1, 0.2])
    assert widen_for_seeds(0.2, (0.2, 0.2), gaps) == pytest.approx(
        (0.2 - 0.22503, 0.2 + 0.22503), 1e-3
    )
    assert widen_for_seeds(0.2, (0.1, 0.5), np.full(3, 0.2)) == pytest.approx((0.1, 0.5))


def mean_over_seeds(user_scores, luck_by_seed):
    ones = np.ones(len(user_scores))
    return Estimate.mean_of([Estimate(user_scores + luck, ones) for luck in luck_by_seed])


def test_every_interval_of_a_mean_over_seeds_covers_the_seeds():
    # Every user gains the same, so the users alone would make the gap of 0.02 certain.
    user_scores = np.random.default_rng(0).random(200)
    lucky = mean_over_seeds(user_scores, [0.0, 0.02, 0.04])
    steady = Estimate(user_scores, np.ones(200))
    margin = stats.t.ppf(0.975, 2) * 0.02 / np.sqrt(3)
    assert lucky.minus(steady)[1] == pytest.approx((0.02 - margin, 0.02 + margin))
    assert lucky.without_seeds().minus(steady)[1] == pytest.approx((0.02, 0.02))
    assert lift(lucky, steady)["interval"][0] < 0
    assert lift(mean_over_seeds(user_scores, [0.0, 0.5]), steady)["interval"][0] == -1
    assert is_tied_with_first([lucky, steady]) == [True, True]
    assert is_tied_with_first([lucky.without_seeds(), steady]) == [True, False]


@pytest.mark.parametrize("n_seeds", [2, 3, 5])
def test_with_few_seeds_equal_models_seldom_differ_and_the_interval_agrees_with_p(n_seeds):
    rng = np.random.default_rng(n_seeds)
    n_significant = 0
    for _ in range(1000):
        seed_gaps = rng.normal(0, 1) + rng.normal(0, 5, n_seeds)
        gap = seed_gaps.mean()
        over_users = (gap - 1.96, gap + 1.96)
        low, high = widen_for_seeds(gap, over_users, seed_gaps)
        is_significant = paired_p_value(seed_gaps, over_users) < 0.05
        assert is_significant == (low > 0 or high < 0)
        n_significant += is_significant
    assert n_significant <= 60


def test_p_values_are_against_the_chosen_reference_and_against_the_naive_twin(ratings):
    study = {"log": ratings, "search_space": {}, "valid_metric": "MSE"}
    result = recbole_dancer.compare(
        models=["MF:naive", "MF:dancer", "Avg"], p_values_against="avg", out="o", **study
    )
    table = pd.read_csv("o/table.csv").query("metric == 'mse'").set_index("model")
    assert set(table.p_value.dropna().index) == {"MF (naive)", "MF (dancer)"}
    assert "differs from Avg (naive) at" in Path("o/table.tex").read_text()
    assert "p is for the difference from Avg (naive)." in result.text()
    assert f"On the test rows, {table.index[0]} has" in " ".join(result.text().split())

    # Between just two models, the reference makes no difference.
    pair = recbole_dancer.compare(models=["MF:naive", "MF:dancer"], **study)
    p_value = pair.summary["models"][1]["over_seeds"]["mse"]["p_value"]
    assert table.p_value_against_naive.dropna().to_dict() == pytest.approx({"MF (dancer)": p_value})


def test_the_latex_table_groups_each_models_rows_and_marks_its_gain_from_debiasing(ratings):
    models = ["MF:naive", "MF:dancer", "Avg"]
    summary = recbole_dancer.compare(log=ratings, models=models, search_space={}).summary
    by_name = {model["name"]: model for model in summary["models"]}
    summary["models"] = [by_name[name] for name in ("MF (dancer)", "Avg (naive)", "MF (naive)")]
    for over_seeds in by_name["MF (dancer)"]["over_seeds"].values():
        over_seeds["p_value_against_naive"] = 0.01
    rows = [line for line in as_latex(summary).splitlines() if re.match(r" (MF|Avg)", line)][:3]
    assert [row.split("&")[0].strip() for row in rows] == [
        "MF (naive)",
        "MF (dancer)",
        "Avg (naive)",
    ]
    assert [r"\dagger" in row for row in rows] == [False, True, False]


def test_the_table_says_if_many_test_rows_are_of_cold_start_users(ratings):
    ratings = ratings.sort_values("timestamp", ignore_index=True)
    is_late = ratings.index >= len(ratings) - 100
    ratings["user"] = ratings["user"].astype(str).mask(is_late, "new" + ratings.index.astype(str))
    split = {"split": {"TS": [0.8, 0.1, 0.1]}}
    result = recbole_dancer.compare(log=ratings, models=["RecentPop"], eval_args=split, out="o")
    sentence = "100 of the test rows are of cold-start users"
    assert sentence in result.text()
    assert sentence in Path("o/table.tex").read_text()


def test_a_reference_that_is_not_compared_is_refused_before_any_training(ratings):
    with pytest.raises(recbole_dancer.DancerError, match=r"p_values_against.*'MF:naive'"):
        recbole_dancer.compare(log=ratings, models=["MF:naive"], p_values_against="MF:dancer")


def test_the_saved_settings_repeat_a_comparison(ratings):
    study = {"log": ratings, "models": ["MF:naive", "Avg"]}
    recbole_dancer.compare(**study, seeds=2, seed=5, epochs=3, out="first")
    recbole_dancer.compare(**study, config_files=["first/compare.yaml"], out="again")
    assert Path("again/table.csv").read_text() == Path("first/table.csv").read_text()
