import json
from dataclasses import replace

import numpy as np
import pytest

from recbole_dancer.data.campaigns import find_campaigns, first_of_each_pair
from recbole_dancer.evaluation.findings import score_drift as score_drift_module
from recbole_dancer.evaluation.findings.model_order import order_change_finding
from recbole_dancer.evaluation.findings.score_drift import score_drift
from recbole_dancer.evaluation.intervals.estimates import Estimate
from recbole_dancer.workflows.reports.plots import plot_score_drift


def test_campaigns_are_found_with_their_items_and_dates(steady_log, promote):
    log = promote(promote(steady_log(0), [3, 4], 600, 620), [3], 900, 905)
    found = sorted(
        find_campaigns(first_of_each_pair(log)),
        key=lambda campaign: (campaign.item, campaign.start),
    )
    assert [campaign.item for campaign in found] == [3, 3, 4]
    dates = [date for campaign in found for date in (campaign.start, campaign.end)]
    assert dates == pytest.approx([600, 620, 900, 905, 600, 620], abs=4)
    for campaign in found:
        during = (campaign.start <= log.time) & (log.time <= campaign.end)
        assert campaign.rows == np.sum(log.item[during] == campaign.item) > 2 * campaign.expected


@pytest.mark.parametrize("seed", range(5))
def test_busy_days_launches_and_coarse_times_are_no_campaigns(steady_log, seed):
    log = steady_log(seed, users=1500)
    busy = np.interp(log.time, [0, 400, 700, 1000], [0, 500, 501, 1000])
    launched = np.where(log.item < 10, 800 + log.time / 20, log.time)
    by_item = replace(log, time=log.time // 100).take(np.argsort(log.item))
    for other in (log, replace(log, time=busy), by_item):
        assert find_campaigns(first_of_each_pair(other)) == []
    assert find_campaigns(first_of_each_pair(replace(log, time=launched))) == []


def test_a_tiny_log_has_no_campaign(make_log):
    assert find_campaigns(make_log([0, 1], [0, 0], [1, 2])) == []


def test_the_order_changes_only_when_both_orders_are_clear():
    noise = np.random.default_rng(0).normal(0, 0.1, 200)
    noise -= noise.mean()

    def view(lead):
        return {
            "A": Estimate(0.5 + lead + noise, np.ones(200)),
            "B": Estimate(*np.ones((2, 200)) * [[0.5], [1]]),
        }

    def answer(*leads):
        return order_change_finding({f"at {n}": view(lead) for n, lead in enumerate(leads)}, "", "")

    assert answer(0.1, 0.2).answer == "no"
    assert answer(0.1, -0.001).answer == "unclear"
    swap = answer(0.1, 0.0, -0.1)
    assert (swap.answer, swap.summary) == ("yes", "A beats B at 0, and loses to it at 2.")
    assert not order_change_finding({"now": {"A": view(0)["A"]}}, "", "").applies


def test_score_drift_finds_a_campaign(steady_log, promote):
    finding, series = score_drift(promote(steady_log(0), [3, 4, 5], 700, 720))
    assert finding.answer == "yes"
    assert 0.1 < finding.interval[0] < finding.effect < finding.interval[1]
    risen = series["recommenders"][1]
    assert risen["plain"][-1] / risen["reweighted"][-1] - 1 == pytest.approx(finding.effect)
    assert risen["reweighted"][-1] == pytest.approx(risen["plain"][0], rel=0.01)
    assert len(plot_score_drift(json.loads(json.dumps(series)))["data"]) == 4


def test_score_drift_does_not_take_luck_for_drift(steady_log):
    """In logs this sparse, the items that rose most by luck have risen by far more than a tenth."""
    findings = [score_drift(steady_log(seed, items=200, density=0.05))[0] for seed in range(6)]
    assert all(finding.interval and finding.answer != "yes" for finding in findings)


def test_score_drift_says_no_on_a_large_steady_log(steady_log, monkeypatch):
    log = steady_log(0, users=8000)
    monkeypatch.setattr(score_drift_module, "_MAX_ROWS", 50_000)
    finding, series = score_drift(log)
    assert finding.answer == "no"
    assert series["share_of_users"] == 50_000 / len(log)


def test_score_drift_is_unclear_without_evidence(steady_log):
    log = steady_log(0)
    for other in (replace(log, time=None), replace(log, time=0 * log.time), steady_log(0, users=9)):
        finding, series = score_drift(other)
        assert (finding.answer, finding.effect, series) == ("unclear", None, {})
