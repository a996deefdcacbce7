"""The splits and the search, against brute force and the paper's exact figures."""

from dataclasses import replace

import numpy as np
import pytest

from recbole_dancer.data.splits import Part
from recbole_dancer.errors import LogError
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.experiments.tuning.workers import Workers
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.paper import observation
from recbole_dancer.paper.methods import Method
from recbole_dancer.paper.ratings import Lineup, debiased_benchmark, observed_benchmark
from recbole_dancer.paper.study import Plan, reproduce
from recbole_dancer.settings import UserSettings

YEAR = 365 * 86_400


@pytest.fixture(scope="module")
def paper(data_dir):
    files = {part: data_dir / "paper-split" / f"{part}.csv" for part in ("train", "valid", "test")}
    return Experiment.open(DataSource(**files), "TMF", {"threads": 1})


@pytest.fixture(scope="module")
def small(ratings):
    return Experiment.open(DataSource(log=ratings), "TMF", {"threads": 1}).data


def listed(cells):
    return sorted(zip(cells.user, cells.item, cells.period, strict=True))


def test_the_random_split_tests_exactly_the_cells_that_training_cannot_see(small):
    benchmark = observation.random_split(small, seed=1)
    observations = benchmark.observations
    grid = benchmark.observations.grid
    tested = np.concatenate(
        [grid.encode(benchmark.test_observed), grid.encode(benchmark.test_unobserved)]
    )
    assert len(set(tested)) == len(tested) == pytest.approx(0.2 * grid.size, rel=0.03)
    assert not set(tested) & set(observations.cell_ids[observations.observed_is_visible])
    assert not set(grid.encode(benchmark.test_unobserved)) & set(observations.cell_ids)


def test_the_time_split_matches_a_loop_over_users(small):
    log = small.log
    birth = small.timeline.birth
    late = observation.late_rows(log)
    ones = []
    zeros = []
    for user in range(log.n_users):
        user_rows = sorted(np.flatnonzero(log.user == user), key=lambda row: log.time[row])
        held_out = user_rows[len(user_rows) - len(user_rows) // 5 :]
        assert set(held_out) == set(np.flatnonzero(late & (log.user == user)))
        cutoff = log.time[user_rows[-len(held_out) - 1]]
        rated = {
            log.item[row]: log.time[row]
            for row in held_out
            if log.time[row] <= cutoff + YEAR and log.item[row] in log.item[~late]
        }
        ones += [(user, item, (time - birth[item]) // YEAR) for item, time in rated.items()]
        others = [item for item in range(log.n_items) if birth[item] < cutoff and item not in rated]
        zeros += [(user, i, (cutoff + YEAR / 2 - birth[i]) // YEAR) for i in others if rated]
    benchmark = observation.time_split(small, late, seed=0)
    assert (listed(benchmark.test_observed), listed(benchmark.test_unobserved)) == (
        sorted(ones),
        sorted(zeros),
    )
    assert len(benchmark.observations.cell_ids) == (~late).sum()


def test_a_list_of_test_rows_from_other_data_is_refused(small, ratings, tmp_path):
    ratings.head(5).assign(user="stranger").to_csv(tmp_path / "time-test.csv", index=False)
    with pytest.raises(LogError, match="5 of them are not in the data"):
        observation.late_rows(small.log, tmp_path / "train.csv")


def test_test_ratings_decide_no_setting(ratings):
    def study(test):
        source = DataSource(train=ratings[:2000], valid=ratings[2000:2400], test=test)
        return reproduce(source, UserSettings(epochs=2), Plan([2], seeds=1, trials=2), Workers())

    honest = study(ratings[2400:])
    flipped = study(ratings[2400:].eval("rating = 6 - rating"))
    assert honest["experiments"] == flipped["experiments"]
    assert honest["tables"] != flipped["tables"]


def test_table_1_has_the_authors_cells(paper, data_dir):
    late = observation.late_rows(paper.data.log, data_dir / "paper-split" / "train.csv")
    counts = observation.time_split(paper.data, late, seed=0).describe()
    # The authors' evaluator loses its two highest-numbered items, which are in 126 of the zeros.
    assert counts == {"observed": 15_499, "unobserved": 2_838_996 + 126}
    constant = observation.random_split(paper.data, 2020).test(
        Method("", "Constant", is_random=False), {}, 0
    )
    assert constant.metrics["NLL"] == pytest.approx(0.0973, abs=0.0015)


@pytest.mark.parametrize(
    ("model", "figures"),
    [
        ("Avg", [0.9535, 0.7540, 0.2241, 1.1436, 0.8360, 0.2048]),
        ("T-Avg", [1.0850, 0.7974, 0.2181, 1.3105, 0.8865, 0.1955]),
    ],
)
def test_table_2_has_the_papers_averages(paper, model, figures):
    roles = observed_benchmark(paper).roles
    if model == "T-Avg":  # the published row also trained on the validation rows
        roles[paper.data.split.part == Part.VALID] = Part.TRAIN
    assert (roles == Part.TEST).sum() == 19_037
    method = Lineup({}, "als").method(model, model)
    found = []
    for benchmark in (observed_benchmark(paper), debiased_benchmark(paper)):
        found += replace(benchmark, roles=roles).test(method, {}, seed=0).metrics.values()
    assert found == pytest.approx(figures, abs=1e-4)
