import numpy as np
import pytest
from scipy.stats import ttest_rel

from recbole_dancer.experiments.tuning.comparison import Outcome
from recbole_dancer.paper import simulated
from recbole_dancer.paper.methods import Run
from recbole_dancer.paper.ratings import DEBIASED_METRICS, PLAIN_METRICS, Lineup
from recbole_dancer.paper.tables import published_figures, table_cells

MF = np.array([0.80, 0.90, 0.70, 0.85, 0.75])
NOISE = np.array([0.001, -0.001, 0.002, 0.0, -0.002])


def cell_of(values, metric="MSE", **baselines):
    runs = {"TMF": values, **baselines}
    entries = {
        name: Outcome(name, None, [Run({metric: v}) for v in by_seed])
        for name, by_seed in runs.items()
    }
    metrics = {metric: {**PLAIN_METRICS, **DEBIASED_METRICS}[metric]}
    return next(table_cells(2, "random", entries, metrics, lambda _, other: other in baselines))


def test_the_test_is_paired():
    """The gain is a tenth of the spread between seeds, so only pairing can see it."""
    ours = MF - 0.008 + NOISE
    cell = cell_of(ours, MF=MF)
    assert cell["marked"] and cell["p_value"] == pytest.approx(ttest_rel(ours, MF).pvalue)
    assert (cell["mean"], cell["paper"]) == (pytest.approx(0.792), 0.7505)
    assert cell["std"] == pytest.approx(np.sqrt(((ours - 0.792) ** 2).sum() / 4))


def test_only_a_gain_is_marked_and_higher_accuracy_is_one():
    assert not cell_of(MF + 0.1 + NOISE, MF=MF)["marked"]
    assert cell_of(MF + 0.1 + NOISE, "SNIPS-ACC", MF=MF)["marked"]
    assert not cell_of(MF - 0.001 + NOISE, MF=MF)["marked"]


def test_every_baseline_must_be_beaten():
    ours = MF - 0.1 + NOISE
    assert cell_of(ours, MF=MF, Avg=[2.0])["marked"]
    assert not cell_of(ours, MF=MF, Avg=[0.7])["marked"]


def test_one_seed_has_no_spread_and_no_mark():
    cell = cell_of([0.1], MF=[0.9])
    assert cell["std"] is None and not cell["marked"]


def test_dancer_with_tuned_weights_also_faces_tuned_baselines():
    rows = simulated.methods_for_tables(Lineup({}, "als"), {3, 4})
    to_beat = {m.name: {o.name for o in rows if simulated.must_beat(m, o)} for m in rows}
    weighted = {"MF-StaticIPS", "TMF-StaticIPS", "MF-DANCER"}
    baselines = {"Avg", "T-Avg", "MF", "TMF", *weighted}
    assert {name: others for name, others in to_beat.items() if others} == {
        "TMF-DANCER": baselines,
        "TMF-DANCER (tuned weights)": baselines | {f"{n} (tuned weights)" for n in weighted},
    }


def test_published_perplexities_follow_from_published_nlls():
    """Equation 14 catches a slip in copying Table 1."""
    paper = published_figures()
    assert len(paper) == 8 * 4 + 7 * 6 + 8 * 3 + 3 * 3
    for (table, method, split, metric), value in paper.items():
        if metric == "PPL":
            assert value == pytest.approx(np.exp(paper[table, method, split, "NLL"]), abs=2e-4)
