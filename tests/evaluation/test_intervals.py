"""Intervals are wrong about one time in twenty, whatever the users of a window share."""

import numpy as np
import pytest

import recbole_dancer
from recbole_dancer.evaluation.intervals.bursts import Bursts
from recbole_dancer.evaluation.intervals.demand_shifts import DemandShifts
from recbole_dancer.evaluation.intervals.estimates import Estimate
from recbole_dancer.evaluation.intervals.significance import is_tied_with_first
from recbole_dancer.evaluation.metrics.ranking import ScoredRanks
from tests.planted import weekly_hits


def gap_between_two_lists(seed, n_rows, hit_share, metric, lead=0.0, lasts=1):
    """Return the interval of the gap on the later three of six windows of `n_rows` rows.

    The first list's items are more popular by the share `lead`.
    """
    rng = np.random.default_rng(seed)
    window = np.arange(6).repeat(n_rows)
    ranks = rng.permutation(40) + 1, rng.permutation(40) + 1
    chance = 1 + lead * (ranks[0] <= 10)
    usual = rng.choice(40, len(window), p=chance / chance.sum())
    hit = rng.integers(40, size=6)[window // lasts]
    item = np.where(rng.random(len(window)) < hit_share, hit, usual)
    tested = np.flatnonzero(window >= 3)
    user = np.arange(len(tested))
    bursts = Bursts.measure(window, item).take(tested)
    first, second = (
        ScoredRanks(user, user, rank[item[tested]], len(user), np.ones(len(user)), None, bursts)
        for rank in ranks
    )
    return first.estimate(metric).minus(second.estimate(metric))[1]


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["ndcg@10", "snipsrecall@10"])
@pytest.mark.parametrize("n_rows", [75, 600])
@pytest.mark.parametrize("hit_share", [0, 0.05, 0.3])
def test_equally_good_lists_are_seldom_told_apart(metric, n_rows, hit_share):
    ends = np.array([gap_between_two_lists(n, n_rows, hit_share, metric) for n in range(150)])
    wrong = np.mean(ends.prod(1) > 0)
    assert wrong <= 0.09
    assert wrong >= 0.01 or hit_share


def test_a_hit_that_outlasts_its_window_is_one_event():
    ends = np.array([gap_between_two_lists(n, 600, 0.3, "ndcg@10", lasts=3) for n in range(40)])
    assert np.mean(ends.prod(1) > 0) <= 0.1


def test_a_lasting_lead_is_still_found():
    lows = [gap_between_two_lists(n, 600, 0.02, "ndcg@10", lead=1)[0] for n in range(30)]
    assert np.mean(np.array(lows) > 0) > 0.9


def test_a_burst_varies_by_its_excess_over_the_usual_count():
    """Item 0 has 10 of 100 interactions in five windows, and 60 in the sixth."""
    item = np.concatenate([np.arange(100) >= count for count in [10] * 5 + [60]]).astype(int)
    window = np.arange(6).repeat(100)
    is_burst = (window == 5) & (item == 0)
    bursts = Bursts.measure(window, item)
    assert bursts.loading[is_burst].sum() == pytest.approx(np.sqrt(50**2 - 3 * (60 + 10 / 3)))
    assert not bursts.loading[window < 5].any()


@pytest.mark.slow
@pytest.mark.parametrize(
    "protocol", [{"windows": 3, "horizon": "7d"}, {"eval_args": {"split": {"TS": [0.6, 0.2, 0.2]}}}]
)
def test_a_runs_interval_holds_what_any_list_scores_in_the_long_run(protocol):
    """Ten of 40 items hold a quarter of the interactions."""
    n_covered = 0
    for seed in range(20):
        log = weekly_hits(seed, 400, 0.3)
        result = recbole_dancer.run("RecentPop", log=log, repeatable=True, **protocol)
        low, high = result.summary["intervals"]["test"]["recall@10"]
        n_covered += low <= 0.25 <= high
    assert n_covered >= 17


def nine_models(seed, lead=0.0):
    """Return nine estimates, best first, that share user effects and have independent noise."""
    rng = np.random.default_rng(seed)
    scores = rng.normal(0, 1, 200) + rng.normal(0, 1, (9, 200))
    scores[0] += lead
    estimates = [Estimate(user_scores, np.ones(200)) for user_scores in scores]
    return sorted(estimates, key=lambda estimate: -estimate.value)


def test_the_best_of_nine_equal_models_is_seldom_told_from_any():
    is_told_apart = [not all(is_tied_with_first(nine_models(seed))) for seed in range(300)]
    assert 0.02 <= np.mean(is_told_apart) <= 0.09


def test_a_true_leader_is_tied_only_with_its_copy():
    best, *others = nine_models(0, lead=0.6)
    assert is_tied_with_first([best, best, *others]) == [True, True] + [False] * 8


def test_a_difference_is_never_less_certain_than_its_two_scores_together():
    rng = np.random.default_rng(0)
    step_times = np.arange(12.0)
    observed_times = step_times[-6:]
    swing = np.sin(step_times) * np.repeat([0.2, 0.02], 6)  # large at first, and lately small

    def score(history, observed):
        deviations = np.broadcast_to(history / 64, (8, 8, 12))
        shifts = DemandShifts(deviations, step_times, 0.5 + observed[-6:], observed_times)
        return Estimate(rng.normal(0.5, 0.01, 400), np.ones(400), demand_shifts=shifts)

    # The first model's real scores do not follow its history, so that counts for little. In the
    # difference, the second model's small swings make it look as if they did.
    first = score(history=swing, observed=np.zeros(12))
    second = score(history=np.zeros(12), observed=-swing)
    widths = [np.ptp(interval) for interval in (first.interval(), second.interval())]
    assert np.ptp(first.minus(second)[1]) == pytest.approx(sum(widths), rel=0.1)
