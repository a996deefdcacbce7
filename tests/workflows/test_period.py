"""`period` through the verbs, saved models and RecBole's own entry point."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recbole_dancer
from recbole_dancer.errors import SettingsError

DAY = 86_400
ZONE = "Asia/Tokyo"
STEP = 1.0  # by which the planted ratings rise


def local_dates(times):
    return pd.to_datetime(pd.Series(times), unit="s", utc=True).dt.tz_convert(ZONE).dt


def planted_log(period):
    """Return ratings that are a step higher in some periods, and a mask of the rows in those."""
    rng = np.random.default_rng(0)
    user, item = np.divmod(rng.choice(80 * 100, 4000, replace=False), 100)
    time = 1_600_000_000 + (rng.uniform(0, 400, 80)[user] + rng.uniform(0, 360, 4000)) * DAY
    log = pd.DataFrame({"user": user, "item": item, "timestamp": time.astype(int)})
    tenure = log.timestamp - log.groupby("user").timestamp.transform("min")
    dates = local_dates(log.timestamp)
    is_high = {
        "weekday": dates.day_of_week >= 5,
        "hour": dates.hour >= 18,
        "month": dates.month >= 10,
        "tenure": tenure >= 4 * 365 / 12 * DAY,
        "calendar": log.timestamp >= log.timestamp.min() + 365 * DAY,
    }[period]
    log["rating"] = np.round(2.5 + STEP * is_high + rng.normal(0, 0.3, len(log)), 1)
    return log.assign(user="u" + log.user.astype(str), item="i" + log["item"].astype(str)), is_high


def learned_step(model, log, is_high):
    predicted = model.predict(log.drop(columns="rating")).prediction
    return predicted[is_high].mean() - predicted[~is_high].mean()


@pytest.mark.parametrize("period", ["weekday", "hour", "month", "tenure", "calendar"])
def test_a_saved_model_has_learned_the_planted_period(period):
    log, is_high = planted_log(period)
    bins = {"age_bins": [0, 6, 12, 18]} if period == "calendar" else {}
    result = recbole_dancer.run("TMF", log=log, period=period, timezone=ZONE, out="run", **bins)
    model = recbole_dancer.load("run")
    assert learned_step(model, log, is_high) == pytest.approx(STEP, abs=0.1)
    assert result.test["snipsmse"] < 0.12
    assert result.summary["data"]["period"] == period
    assert "age" not in result.summary["weights"]["evaluation"]["balance"]
    assert not [key for key in result.summary["data"] if "age" in key]

    repeated = recbole_dancer.run("TMF", log=log, config_files=["run/config.yaml"])
    assert repeated.test == result.test


@pytest.mark.parametrize("period", ["weekday", "tenure"])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("T-Avg", {}),
        ("TMTF", {"debias": "dr", "age_correction": True, "metrics": ["MSE", "DRMSE"]}),
        ("BayesTMTF", {"epochs": 15, "debias": "dancer", "propensity_model": "Activity"}),
        pytest.param("FM", {"epochs": 30, "learning_rate": 0.03}, marks=pytest.mark.slow),
    ],
)
def test_lists_hold_the_scores_that_predict_gives_at_that_time(period, name, settings):
    log, is_high = planted_log(period)
    recbole_dancer.run(name, log=log, period=period, timezone=ZONE, out="run", **settings)
    model = recbole_dancer.load("run")
    assert learned_step(model, log, is_high) > 0.6 * STEP
    for days in (330, 333, 400):
        time = 1_600_000_000 + days * DAY
        lists = model.recommend(["u1", "u2", "u3", "u4", "u5", "u6"], k=3, at=time)
        predicted = model.predict(lists[["user", "item"]].assign(timestamp=time)).prediction
        assert lists.score.to_numpy() == pytest.approx(predicted.to_numpy(), abs=1e-5)


def test_a_new_users_tenure_starts_at_their_first_event():
    log, _ = planted_log("tenure")
    model = recbole_dancer.fit("TMF", log=log, period="tenure").model
    arrival = log.timestamp.max() + DAY
    later = arrival + 300 * DAY

    def scores(model, user):
        predicted = model.predict(pd.DataFrame([{"user": user, "item": "i7", "timestamp": later}]))
        listed = model.recommend(user, at=later, among=["i7"])
        return [predicted.prediction[0], listed.score[0]]

    as_newcomer = scores(model, "new")
    model.update([{"user": "new", "item": "i1", "rating": 3, "timestamp": arrival}])
    assert np.subtract(scores(model, "new"), as_newcomer) == pytest.approx([STEP] * 2, abs=0.15)
    assert scores(model, "still new") == pytest.approx(as_newcomer)
    model.save("updated")
    assert scores(recbole_dancer.load("updated"), "new") == scores(model, "new")


@pytest.mark.slow
def test_a_dated_history_gives_a_visitor_a_tenure():
    log, _ = planted_log("tenure")
    model = recbole_dancer.fit("TTF", log=log, task="ranking", period="tenure", epochs=2).model
    now = log.timestamp.max()

    def scores(days_ago):
        history = [{"item": "i1", "timestamp": now - days_ago * DAY}]
        return model.recommend("visitor", k=5, at=now, history=history).score.tolist()

    assert scores(1) == scores(2) != scores(300)


def test_propensities_undo_a_busy_weekend():
    log, is_weekend = planted_log("weekday")
    log = log[is_weekend | (np.arange(len(log)) % 4 == 0)]
    result = recbole_dancer.propensities(log=log, period="weekday", timezone=ZONE, weight_power=1)
    rows = result.rows[result.rows.part == "train"]
    assert (rows.weekday_bin.to_numpy() == local_dates(rows.timestamp).day_of_week.to_numpy()).all()
    on_weekend = rows.weekday_bin >= 5
    assert on_weekend.mean() > 0.55
    assert np.average(on_weekend, weights=rows.train_weight) == pytest.approx(2 / 7, abs=0.03)


def test_compare_finds_the_period_and_reports_under_its_name(dancer):
    log, _ = planted_log("weekday")
    log.to_csv("log.csv", index=False)
    options = ["--log", "log.csv", "--models", "Avg,T-Avg,TMF:dancer", f"--timezone={ZONE}"]
    printed = dancer("compare", *options, "--period=weekday", "--out", "compared").stdout
    assert "Do ratings differ with the weekday?  YES" in printed

    summary = json.loads(Path("compared/result.json").read_text())
    answers = {key: finding["answer"] for key, finding in summary["findings"].items()}
    assert [key for key in answers if "depend" in key and answers[key] == "yes"] == [
        "ratings_depend_on_weekday"
    ]
    assert "by_age" not in summary
    means = {entry["bin"]: entry["mean"] for entry in summary["by_period"]}
    assert means["Sun"] - means["Mon"] == pytest.approx(STEP, abs=0.1)
    page = Path("compared/report.html").read_text(encoding="utf-8")
    assert "<h2>By weekday</h2>" in page and "Weekday (Asia/Tokyo)" in page
    assert "by item age" not in page.lower()
    assert "change with the weekday" in page
    assert "To model it" not in printed


def test_models_in_one_comparison_share_the_period(ratings):
    with pytest.raises(SettingsError, match="period must be the same for all"):
        recbole_dancer.compare(
            log=ratings, models=["MF", "TMF"], model_settings={"TMF": {"period": "weekday"}}
        )


def test_bins_that_a_cycle_ignores_are_reported(ratings):
    recbole_dancer.run("T-Avg", log=ratings, period="Weekday", age_bins=[0, 2], out="run")
    summary = json.loads(Path("run/result.json").read_text())
    assert "age_bins: no effect under period=weekday." in summary["warnings"]
    assert summary["data"]["period_bins"] == ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]


@pytest.mark.slow
@pytest.mark.parametrize("period", ["hour", "tenure"])
@pytest.mark.parametrize("settings", [{}, {"solver": "adam"}, {"task": "ranking"}])
def test_run_recbole_gives_the_figures_of_run(atomic, monkeypatch, period, settings):
    recbole_dancer.register()
    from recbole.quick_start import run_recbole

    monkeypatch.setattr("psutil.cpu_percent", lambda interval: 0.0)  # RecBole waits a second.
    log, _ = planted_log(period)
    settings = {**atomic(log), **settings, "period": period, "timezone": ZONE, "epochs": 3}
    settings["eval_args"] = {"order": "TO"}
    theirs = run_recbole("TMTF", config_dict=dict(settings))["test_result"]
    ours = recbole_dancer.run("TMTF", **settings).test
    assert {name: theirs[name] for name in ours} == pytest.approx(ours, abs=1e-5)
    assert ours != recbole_dancer.run("TMTF", **{**settings, "period": "age"}).test


def test_the_test_rows_do_not_move_the_calendar_bins(ratings):
    in_order = ratings.sort_values("timestamp")
    train = in_order[:1500]
    settings = {"period": "calendar", "age_unit": "week", "train_on_valid": True}
    results = [
        recbole_dancer.run("T-Avg", train=train, test=test, **settings)
        for test in (in_order[1500:1600], in_order[1500:])
    ]
    weeks = (train.timestamp - train.timestamp.min()) / (7 * 86_400)
    expected = [int(weeks.quantile(eighths / 8)) for eighths in range(7)]
    for result in results:
        assert list(result.config["age_bins"]) == expected
