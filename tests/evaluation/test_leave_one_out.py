from itertools import product

import numpy as np
import pytest

from recbole_dancer.data.campaigns import first_of_each_pair
from recbole_dancer.evaluation.metrics.leave_one_out import (
    constant_list_score,
    isolate,
    list_gains,
    sampled_scores,
)
from recbole_dancer.evaluation.metrics.ranking import ScoredRanks
from recbole_dancer.evaluation.reweighting import Reweighting, interaction_matrix
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.settings import UserSettings
from recbole_dancer.workflows.drift.leave_one_out import LeaveOneOut

PROFILES = [[0, 1, 2], [0, 3], [1, 2, 3, 4], [4]]
WEIGHTS = np.array([0.2, 1.0, 3.0, 0.5, 0.0])  # the last user drops out


@pytest.fixture(scope="module")
def tiny(make_log):
    return make_log(
        [u for u, items in enumerate(PROFILES) for _ in items], np.concatenate(PROFILES)
    )


def neighbour_rank(user, hidden):
    """A recommender that depends on the rest of the profile: items nearest its mean come first."""
    rest = [item for item in PROFILES[user] if item != hidden]
    centre = np.mean(rest) if rest else 0
    offered = sorted(set(range(5)) - set(rest), key=lambda item: (abs(item - centre), item))
    return offered.index(hidden) + 1


def enumerated(rank, weights):
    """Return MRR@2 under the reweighted leave-one-out protocol, summed term by term."""
    users = [u for u, items in enumerate(PROFILES) if weights[items].sum()]
    return sum(
        weights[i] / weights[PROFILES[u]].sum() / len(users) / rank(u, i)
        for u in users
        for i in PROFILES[u]
        if rank(u, i) <= 2
    )


@pytest.mark.parametrize("weights", [np.ones(5), WEIGHTS])
def test_a_constant_recommender_is_scored_exactly(tiny, weights):
    order = [3, 0, 2, 1, 4]
    score = constant_list_score(
        interaction_matrix(tiny), list_gains(np.array(order), 5, "MRR", 2), weights
    )
    assert score.value == pytest.approx(enumerated(lambda _, i: order.index(i) + 1, weights))


def test_the_reweighted_metric_averages_to_the_protocol_over_every_split(tiny):
    fitted = Reweighting(interaction_matrix(tiny), np.zeros(5), WEIGHTS, interaction_matrix(tiny))
    user = np.arange(4)
    values = []
    for hidden in product(*PROFILES):
        rank = np.array([neighbour_rank(u, i) for u, i in enumerate(hidden)])
        rows = fitted.for_random_rows(user, np.array(hidden))
        scored = ScoredRanks(user, user, rank, 4, np.ones(4), rows)
        values.append(scored.estimate("reweightedmrr@2").value)
    assert np.mean(values) == pytest.approx(enumerated(neighbour_rank, WEIGHTS))
    assert np.mean(values) != pytest.approx(enumerated(neighbour_rank, np.ones(5)), abs=0.02)


def test_sampling_converges_on_both_protocols(tiny):
    rng = np.random.default_rng(0)
    rank = np.array([neighbour_rank(u, i) for u, i in zip(tiny.user, tiny.item, strict=True)])
    draws = [isolate(tiny, WEIGHTS[tiny.item], rng) for _ in range(4000)]
    assert all(draw.user.tolist() == [0, 1, 2, 3] for draw in draws)
    assert max(max(*draw.plain, *draw.reweighted) for draw in draws) <= 2
    gains = [np.where(rank <= 2, 1 / rank, 0)[draw.rows] for draw in draws]
    plain, reweighted = sampled_scores(draws, gains, 4)
    assert plain.value == pytest.approx(enumerated(neighbour_rank, np.ones(5)), abs=0.01)
    assert reweighted.value == pytest.approx(enumerated(neighbour_rank, WEIGHTS), abs=0.01)


def test_a_pair_counts_from_its_first_row(make_log):
    pairs = first_of_each_pair(make_log([0, 1, 0, 0], [0, 0, 0, 1], [9, 5, 2, 3]))
    assert (pairs.user.tolist(), pairs.time.tolist()) == ([0, 0, 1], [2, 3, 5])


def test_neither_the_isolated_pair_nor_a_later_row_is_trained_on(clicks, monkeypatch):
    again = clicks.assign(timestamp=clicks.timestamp + 400 * 86400)
    log = clicks.merge(again, how="outer")
    protocol = LeaveOneOut.open(DataSource(log=log), ["Pop"], UserSettings(), "Hit", 10)
    assert len(protocol.pairs) == len(clicks)
    fits = []
    original_fit = Experiment.fit

    def spy(*arguments):
        fits.append(original_fit(*arguments))
        return fits[-1]

    monkeypatch.setattr(Experiment, "fit", spy)
    date = clicks.timestamp.median()
    weights = np.ones(protocol.pairs.n_items)
    protocol.score_models(date, reweighting_with(weights, protocol.pairs), rounds=2)

    def id_pairs(rows):
        return set(zip(rows.user_ids[rows.user], rows.item_ids[rows.item], strict=True))

    by_then = protocol.pairs.take(protocol.pairs.time <= date)
    assert len(fits) == 2
    for round_index, fit in enumerate(fits):
        trained = id_pairs(fit.data.log.take(fit.training_rows))
        hidden = id_pairs(
            by_then.take(
                isolate(by_then, weights[by_then.item], protocol._rng(round_index, 0)).rows
            )
        )
        assert len(hidden) == 60
        assert trained == id_pairs(by_then) - hidden


def test_a_trained_model_is_scored_as_by_hand(make_log):
    # Items 0 and 1 belong to everybody, and each user has one more that nobody else has. Pop then
    # ranks a hidden common item first, and a hidden unique item behind some other user's.
    user = np.arange(200)
    item = np.concatenate([0 * user, 0 * user + 1, user + 2])
    log = make_log(np.tile(user, 3), item, 1e9 + np.arange(600))
    protocol = LeaveOneOut.open(DataSource(log=log), ["Pop"], UserSettings(), "Hit", 1)
    weights = np.where(np.isin(protocol.pairs.item_ids, ["i0", "i1"]), 1.0, 6.0)
    reweighting = reweighting_with(weights, protocol.pairs)
    plain, reweighted = protocol.score_models(np.inf, reweighting, rounds=4)["Pop"]
    for estimate, truth in ((plain, 2 / 3), (reweighted, 2 / 8)):
        low, high = estimate.interval()
        assert low < truth < high < low + 0.15


def reweighting_with(weights, pairs):
    return Reweighting(interaction_matrix(pairs), 0 * weights, weights, interaction_matrix(pairs))
