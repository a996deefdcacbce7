import numpy as np
import pytest

import recbole_dancer
from recbole_dancer.evaluation.metrics.beyond_accuracy import BeyondAccuracyMetrics


def test_diversity_and_novelty_by_hand(make_log):
    # Items 1 and 2 have the users 0 and 1, item 3 has 1 and 2, and item 4 has 3. One row repeats.
    metrics = BeyondAccuracyMetrics(make_log([0, 1, 0, 1, 1, 2, 3, 3], [0, 0, 1, 1, 2, 2, 3, 3]))
    assert metrics.intra_list_diversity(np.array([[1, 2, 0]])) == pytest.approx(0, abs=1e-6)
    assert metrics.intra_list_diversity(np.array([[1, 4, 0]])) == pytest.approx(1)
    assert metrics.intra_list_diversity(np.array([[1, 2, 3], [3, 4, 0]])) == pytest.approx(
        (1 / 3 + 1) / 2
    )
    assert metrics.novelty(np.array([[1, 4, 0]])) == pytest.approx(1.5)


def test_compare_reports_diversity_and_novelty_beside_accuracy(shop, dancer):
    shop.to_csv("log.csv", index=False)
    printed = dancer(
        "compare", "--log", "log.csv", "--models", "Pop", "iALS", "--out", "out"
    ).stdout
    assert "diversity" in printed
    assert "novelty" in printed
    popular = recbole_dancer.run("Pop", log=shop, windows=1).summary
    personal = recbole_dancer.run("iALS", log=shop, windows=1).summary
    assert personal["novelty"] > popular["novelty"]
