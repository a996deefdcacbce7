"""What a comparison's report says is true, and its command repeats the comparison."""

import html
import json
import re
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import recbole_dancer
from recbole_dancer.workflows.reports.headline import Headline
from tests.planted import planted_log, with_events

LOG = planted_log(rows=2500, users=120)


def page_of(folder):
    return html.unescape(Path(folder, "report.html").read_text(encoding="utf-8"))


def printed_command(folder):
    command = re.search(r"<pre[^>]*>recbole-dancer (compare .*?)</pre>", page_of(folder), re.DOTALL)
    return shlex.split(command[1])


def from_a_file_with_an_awkward_name(atomic):
    with_events(LOG).rename(columns={"user": "the buyer"}).to_csv("it's <a> log.csv", index=False)
    events = {"view": 0.123456789, "purchase": 4}
    return {"log": "it's <a> log.csv", "user_column": "the buyer", "events": events, "windows": 1}


def from_a_database(atomic):
    with closing(sqlite3.connect("shop.db")) as connection:
        LOG.to_sql("orders", connection, index=False)
    query = "-- live items\nselect * from orders where item <> 'dead'"
    return {"log": "sqlite:///shop.db", "query": query, "windows": 1, "repeatable": True}


def from_ready_made_parts(atomic):
    LOG[:1000].to_csv("a.csv", index=False)
    LOG[1000:2200].to_csv("b.csv", index=False)
    LOG[2200:].to_csv("test.csv", index=False)
    return {"train": ["a.csv", "b.csv"], "test": "test.csv", "topk": [5], "seed": 3}


def from_atomic_files(atomic):
    atomic(LOG.rename(columns={"user": "user_id", "item": "item_id"}))
    return {"dataset": "toy", "data_path": "data", "windows": 1}


@pytest.mark.parametrize(
    "source",
    [
        from_a_file_with_an_awkward_name,
        from_a_database,
        from_ready_made_parts,
        pytest.param(from_atomic_files, marks=pytest.mark.slow),
    ],
)
def test_the_printed_command_repeats_a_comparison_from_any_folder(
    source, atomic, dancer, monkeypatch
):
    first = recbole_dancer.compare(models=["RecentPop"], threads=1, out="my run", **source(atomic))
    command = printed_command("my run")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")

    dancer(*command, "--out", "again")

    again = json.loads(Path("again/result.json").read_bytes())
    assert again["test"] == first.test
    assert again["data"]["rows"] == first.summary["data"]["rows"]


def test_the_report_says_how_to_save_a_frame_for_its_command(dancer):
    first = recbole_dancer.compare(log=LOG, models=["RecentPop"], windows=1, threads=1, out="first")
    LOG.to_csv(re.search(r"Save the rows .* as (\S+)\.</p>", page_of("first"))[1], index=False)

    dancer(*printed_command("first"), "--out", "again")

    assert json.loads(Path("again/result.json").read_bytes())["test"] == first.test


@pytest.mark.parametrize(("task", "model"), [("rating", "TMF"), ("ranking", "ExposureMF")])
def test_the_report_speaks_of_propensity_weights_only_for_ratings(ratings, task, model):
    models = [f"{model}:naive", f"{model}:dancer"]
    settings = {"eval_args": {"order": "RO"}, "search_space": {}, "epochs": 1, "threads": 1}
    recbole_dancer.compare(log=ratings, task=task, models=models, out="o", **settings)

    page = page_of("o")
    assert ("“static” has inverse propensity weights" in page) == (task == "rating")
    assert ("corrects for exposure that changes with time" in page) == (task == "ranking")


def test_a_tie_is_said_to_be_on_the_validation_rows(ratings):
    """The p-values are of the test rows, so they may show a lead that validation does not."""
    twins = {"models": ["MF:naive", "MF:dancer"], "weight_power": 0, "age_correction": False}
    summary = recbole_dancer.compare(log=ratings, search_space={}, threads=1, **twins).summary

    assert "on the validation rows it is not clearly ahead of MF" in summary["winner"]["summary"]


def test_the_chart_of_windows_has_the_headlines_baseline():
    """With one test window, its bar is the figure in the headline."""
    settings = {"models": ["RecentPop"], "repeatable": True, "windows": 1, "horizon": "14d"}
    summary = recbole_dancer.compare(
        log=LOG[LOG.item != "rise"], threads=1, out="o", **settings
    ).summary
    baseline = summary["simple_rival"]
    assert baseline["model"] == "BuyAgain"

    page = Path("o/report.html").read_text(encoding="utf-8")
    charts = map(json.loads, re.findall(r'<script type="application/json">(.*?)</script>', page))
    lifts = next(chart for chart in charts if chart["layout"]["yaxis"]["title"]["text"] == "Lift")
    true_lift = summary["test"]["ndcg@10"] / baseline["test"]["ndcg@10"] - 1
    assert lifts["data"][1]["y"] == pytest.approx([true_lift], abs=1e-4)
    assert "Lift over users' past items (BuyAgain) in each window" in page_of("o")


@pytest.mark.slow
def test_a_model_that_lost_to_another_debiased_one_is_not_called_the_best():
    rng = np.random.default_rng(0)
    log = planted_log(rows=6000, users=100).drop(columns="timestamp")
    likes = (log.user.str[1:].astype(int) % 4 < 2) == (log.item.str[-1] < "5")
    log["rating"] = np.clip(2 + 2 * likes + rng.integers(-1, 2, len(log)), 1, 5)
    models = ["TMF:dancer", "MF:naive", "MF:dancer"]
    settings = {"MF": {"reg_weight": 1e4}}  # which leaves it nothing but a mean
    summary = recbole_dancer.compare(
        log=log.assign(timestamp=LOG.timestamp.min() + 3600 * np.arange(len(log))),
        models=models,
        model_settings=settings,
        threads=1,
    ).summary
    finding = summary["findings"]["debiasing_helps"]

    assert summary["winner"]["name"] == "TMF (dancer)"
    assert "best debiased model" not in finding["summary"]
    assert "TMF (dancer) is ahead of it" in finding["summary"]


def test_the_best_debiased_model_is_called_that_only_for_validation():
    """Another one may well be ahead on the test rows, which the table beside it shows."""
    result = recbole_dancer.compare(log=LOG, models=["ExposureMF"], windows=1, threads=1)
    debiased = [model for model in result.summary["models"] if "naive" not in model["name"]]
    best = max(debiased, key=lambda model: model["valid"]["ndcg@10"])
    summary = result.findings["debiasing_helps"]["summary"]
    assert summary.startswith(f"{best['name']}, the best debiased model in validation,")


def summary_with(change, interval, scores=(0.2,)):
    baseline = {"model": "RecentPop", "metric": "ndcg@10", "test": {"ndcg@10": 0.2}}
    return {
        "simple_rival": {**baseline, "change": {"value": change, "interval": interval}},
        "test": {"ndcg@10": 0.2 * (1 + change)},
        "models": [{"test": {"ndcg@10": score}} for score in scores],
        "data": {"dates": ["2025-01-01", "2025-05-01"]},
    }


def test_a_model_is_called_behind_only_when_that_is_clear():
    assert (
        "behind" not in Headline.from_summary(summary_with(-0.01, (-0.2, 0.2)), "iALS").evidence()
    )
    assert "behind" in Headline.from_summary(summary_with(-0.1, (-0.15, -0.05)), "iALS").evidence()


def test_a_baseline_that_lost_the_test_is_not_called_unbeaten():
    summary = summary_with(0.0, (0.0, 0.0), scores=(0.2, 0.3))
    assert Headline.from_summary(summary, "RecentPop").claim().endswith("on the validation rows")
