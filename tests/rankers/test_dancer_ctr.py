"""DancerCTR, in worlds whose chances of a click are known."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import recbole_dancer
from recbole_dancer.errors import DancerError
from tests.planted import DAY, START

ITEMS = np.array([f"i{n}" for n in range(40)])
QUALITY = np.linspace(-2.5, 0.5, 40)


def impressions(n=20_000, seed=0, preference=0.0, timed=True):
    """Draw a log in which the worst items are shown most, highest up, and to the keenest users."""
    rng = np.random.default_rng(seed)
    user = rng.integers(400, size=n)
    eagerness = np.linspace(-1, 1, 400)
    item = np.argmax(
        -QUALITY * (0.8 + eagerness[user, None] / 2) + rng.gumbel(size=(n, 40)), axis=1
    )
    position = np.clip(rng.poisson(1 + item / 15), 0, 6) + 1
    click_logit = (
        QUALITY[item] + eagerness[user] + preference * np.where(user % 2 == item % 2, 1, -1)
    )
    clicked = rng.logistic(size=n) < click_logit - 0.3 * (position - 2)
    log = pd.DataFrame(
        {"user": user, "item": ITEMS[item], "position": position, "clicked": clicked}
    )
    return log.assign(timestamp=START + np.sort(rng.integers(30 * DAY, size=n))) if timed else log


LOG = impressions()


@pytest.fixture(scope="module")
def load_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clicks")
    assert recbole_dancer.fit(log=LOG[:18_000], out=folder).model.name == "DancerCTR"
    return lambda: recbole_dancer.load(folder)


def impressions_of(item, n, rate, start=START + 31 * DAY):
    clicked = np.arange(n) % round(1 / rate) == 0
    columns = {"user": np.arange(n) % 400, "item": item, "clicked": clicked}
    return pd.DataFrame({**columns, "timestamp": start + np.arange(n)})


@pytest.mark.parametrize("timed", [True, False])
def test_it_finds_item_quality_behind_exposure_audience_and_position(timed):
    model = recbole_dancer.fit(log=impressions(timed=timed)).model
    chance = model.predict(pd.DataFrame({"user": "nobody", "item": ITEMS})).prediction
    rates = LOG.groupby("item").clicked.mean()[ITEMS]
    slope, raw = (np.polyfit(QUALITY, np.log(p / (1 - p)), 1)[0] for p in (chance, rates))
    assert abs(slope - 1) < 0.6 * abs(raw - 1)
    assert {*model.recommend("nobody", 5)["item"]} <= {*ITEMS[-10:]}


def test_it_learns_user_preferences_and_reads_a_history():
    model = recbole_dancer.fit(log=impressions(40_000, preference=1.0)).model
    top = model.recommend(range(100), 3, repeats=True)
    assert (top.user.astype(int) % 2 == top["item"].str[1:].astype(int) % 2).mean() > 0.9
    for segment in (0, 1):
        top = model.recommend(history=ITEMS[segment:30:2], k=3)
        assert (top["item"].str[1:].astype(int) % 2 == segment).all()


def test_its_chances_are_calibrated_and_beat_shrunk_rates():
    ours, baseline = (
        recbole_dancer.run(name, log=LOG).test for name in ("DancerCTR", "ShrunkRate")
    )
    assert ours["calibrationerror"] < 0.03 and ours["logloss"] < baseline["logloss"] - 0.01


def test_dancer_rank_gives_way_to_it_unless_clicks_alone_are_asked_for(caplog):
    model = recbole_dancer.fit("DancerRank", log=LOG, rating_column="clicked").model
    assert model.name == "DancerCTR" and 'task="ranking"' in caplog.text
    assert (
        recbole_dancer.fit("DancerRank", log=LOG[:2000], task="ranking").model.name == "DancerRank"
    )


def test_lists_agree_with_predictions_and_include_items_shown_but_not_clicked(load_model):
    model = load_model()
    history = LOG[:18_000].query("user == 7")
    top = model.recommend(7, 99)
    assert {*top["item"]} == {*ITEMS} - {*history["item"][history.clicked]}
    assert model.predict(top[["user", "item"]]).prediction.tolist() == pytest.approx(
        top.score, abs=1e-6
    )


def test_the_order_and_batching_of_updates_change_no_list(load_model):
    later = LOG[18_000:18_600]
    whole = load_model()
    parts = load_model()
    whole.update(later)
    for row in later[300:].to_dict("records"):
        parts.update(row)
    parts.save("half")
    parts = recbole_dancer.load("half")
    assert parts.update(LOG[17_900:18_300])["left_out"] == {"already_held": 100}
    pd.testing.assert_frame_equal(parts.recommend(range(50)), whole.recommend(range(50)), rtol=1e-4)


def test_updates_find_a_good_new_item_and_a_poor_one(load_model):
    model = load_model()
    model.update(
        pd.concat([impressions_of("good", 300, 1.0)[:200], impressions_of("poor", 300, 0.02)])
    )
    chance = model.predict(pd.DataFrame({"user": "nobody", "item": ["good", "poor"]})).prediction
    assert chance[0] > 0.85 and chance[1] < 0.06
    assert model.recommend(399, 1)["item"][0] == "good"
    assert "poor" in model.recommend(1, 99)["item"].tolist()  # they only passed it over
    assert "good" not in model.recommend(1, 99)["item"].tolist()


def test_an_item_without_impressions_gets_the_rate_of_items_with_its_tag():
    catalogue = pd.DataFrame({"item": [*ITEMS, "new"], "tag": [*np.arange(40) // 10 * 7 % 5, 1]})
    model = recbole_dancer.fit(log=LOG, catalogue=catalogue).model
    assert "new" in model.recommend("nobody", 12)["item"].tolist()


def test_an_impression_that_was_logged_twice_counts_once():
    once, twice = (recbole_dancer.fit(log=log) for log in (LOG, pd.concat([LOG, LOG[:500]])))
    assert twice.summary["data"]["left_out"] == {"copied_impression": 500}
    pd.testing.assert_frame_equal(once.model.recommend(7), twice.model.recommend(7))


def test_ratings_are_refused(ratings):
    with pytest.raises(DancerError, match="predicts clicks on impressions"):
        recbole_dancer.fit("DancerCTR", log=ratings)


def test_labels_from_ratings_are_updated_as_labels():
    log = LOG.assign(rating=2 + 3 * LOG.clicked).drop(columns="clicked")
    model = recbole_dancer.fit(
        "DancerCTR", log=log, threshold={"rating": 4}, missing_rating="none"
    ).model
    later = impressions_of("poor", 300, 0.02)
    model.update(later.assign(rating=2 + 3 * later.clicked).drop(columns="clicked"))
    assert model.predict(pd.DataFrame({"user": ["nobody"], "item": "poor"})).prediction[0] < 0.06


def test_a_history_at_an_earlier_date_uses_the_same_item_ages_as_predictions():
    """Ages are on the log's clock, which stands still in a pause."""
    paused = LOG.timestamp + 200 * DAY * (LOG.timestamp > START + 25 * DAY)
    model = recbole_dancer.fit("DancerCTR", log=LOG.assign(timestamp=paused)).model

    def effect_of_history(date):
        listed = model.recommend(history=["i3"], k=39, at=date).sort_values("item")
        plain = model.predict(listed[["item"]].assign(user="nobody", timestamp=date))
        return logit(listed.score.to_numpy()) - logit(plain.prediction.to_numpy())

    before_pause = effect_of_history(START + 20 * DAY)
    assert before_pause == pytest.approx(effect_of_history(START + 228 * DAY), abs=1e-4)
