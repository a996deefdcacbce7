"""Table 1: predicting which cells are observed (the paper's Section 7)."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Mask
from recbole_dancer.dancer.propensity.estimator import PropensityEstimator, estimator_class
from recbole_dancer.dancer.propensity.estimators.factors import FactorEstimator
from recbole_dancer.dancer.propensity.grid import Cells, Grid
from recbole_dancer.dancer.propensity.likelihood import negative_log_likelihood, perplexity
from recbole_dancer.dancer.propensity.observations import Observations
from recbole_dancer.data.ages import latest_per_group
from recbole_dancer.data.log import Log
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.data.splits import Part
from recbole_dancer.errors import LogError
from recbole_dancer.eval_args import EvalArgs, RatioSplit
from recbole_dancer.experiments.tuning.search import Tuning
from recbole_dancer.io.loading.splitting import split_log
from recbole_dancer.io.readers.log import read_log
from recbole_dancer.models.search_space import Candidate, SearchAxis
from recbole_dancer.notices import logger
from recbole_dancer.paper.methods import Method, Run
from recbole_dancer.paper.simulation.paper_world import existing_pairs
from recbole_dancer.settings import UserSettings

MODELS = ("Constant", "Pop", "MF", "T-Pop", "TMF", "TTF", "TTF++", "TMTF", "SmoothPop", "Activity")
METRICS = {"NLL": "LogLoss", "PPL": "LogLoss"}  # each, with RecBole's that it rises with
TIME_TEST_FILE = "time-test.csv"

_TEST_SHARE = 0.2
_TIME_SPLIT_SCALE = 0.25  # Section 7.1: ratings are four times rarer after the cutoff
_MAX_CELLS = 6_000_000  # more are sampled; ml-latest-small has 5.1 million
_REG_WEIGHT = SearchAxis("propensity_reg_weight", start=4.0, step=2.0)


def table_1_methods(user_settings: UserSettings, budget: int) -> list[Method]:
    """Return Table 1's estimators. Factor models tune their penalty, unless the user set it."""
    methods = []
    for name in MODELS:
        if not issubclass(estimator_class(name, "propensity_model"), FactorEstimator):
            methods.append(Method(name, name, is_random=False))
        elif _REG_WEIGHT.key in user_settings:
            fixed = {_REG_WEIGHT.key: user_settings.get(_REG_WEIGHT.key)}
            methods.append(Method(name, name, fixed, budget=budget))
        else:
            methods.append(Method(name, name, axes=(_REG_WEIGHT,), budget=budget))
    return methods


@dataclass(frozen=True)
class ObservationBenchmark:
    """The cells on which Table 1's estimators are fitted and tested.

    An eighth of the cells that `observations` shows validates, which makes the split 7:1:2.
    """

    observations: Observations
    test_observed: Cells
    test_unobserved: Cells
    cells_per_sample: float  # how many test cells each of `test_unobserved` stands for
    scale: float = 1.0  # multiplies every prediction

    scores_type: ClassVar[type] = Run

    def tune(self, method: Method, earlier: Tuning | None) -> Tuning:
        """Choose a factor model's penalty by its negative log likelihood on validation cells."""

        def validation_nll(settings: Candidate) -> float:
            estimator = self._fit(method, settings, seed=None)
            assert isinstance(estimator, FactorEstimator)  # no other has anything to tune
            return estimator.validation_nll

        return method.tune(validation_nll)

    def test(self, method: Method, settings: Candidate, seed: int) -> Run:
        """Fit an estimator, and return its negative log likelihood and perplexity on test cells."""
        estimator = self._fit(method, settings, seed)
        nll = negative_log_likelihood(
            self.scale * estimator.predict(self.test_observed),
            self.scale * estimator.predict(self.test_unobserved),
            self.cells_per_sample,
        )
        return Run({"NLL": nll, "PPL": perplexity(nll)})

    def _fit(self, method: Method, settings: Candidate, seed: int | None) -> PropensityEstimator:
        """Fit a method's estimator to all visible cells at once, with no folds or calibration."""
        estimator_type = estimator_class(method.model, "propensity_model")
        estimator: PropensityEstimator
        if issubclass(estimator_type, FactorEstimator):
            reg_weight = {**method.fixed, **settings}[_REG_WEIGHT.key]
            estimator = estimator_type(reg_weight=reg_weight, seed=seed)
        else:
            estimator = estimator_type()
        estimator.fit(self.observations)
        return estimator

    def describe(self) -> dict[str, int]:
        """Return how many test cells were observed, and how many were not."""
        n_unobserved = round(len(self.test_unobserved) * self.cells_per_sample)
        return {"observed": len(self.test_observed), "unobserved": n_unobserved}


def random_split(data: SplitLog, seed: int) -> ObservationBenchmark:
    """Return the benchmark in which a random fifth of the grid's cells test, observed or not."""
    grid = Grid(data.timeline)
    observations = Observations.from_log(grid, data.log, seed).with_hidden(1 - _TEST_SHARE, 1)
    sample = observations.sample_unobserved(_MAX_CELLS, np.random.default_rng(seed))
    return ObservationBenchmark(
        observations,
        test_observed=observations.cells.take(~observations.observed_is_visible),
        test_unobserved=grid.decode(sample.cell_ids[~observations.is_visible(sample.cell_ids)]),
        cells_per_sample=sample.cells_per_sample,
    )


def time_split(data: SplitLog, is_late: Mask, seed: int) -> ObservationBenchmark:
    """Return the benchmark that tests the one period after each user's last training rating.

    The rows that are not late train. The observed test cells are that period's ratings of items
    that have a training rating.
    """
    log = data.log
    timeline = data.timeline
    training = log.take(~is_late)
    cutoff = latest_per_group(training.user, training.time_or_zero, log.n_users)
    item_is_trained = np.bincount(training.item, minlength=log.n_items) > 0
    is_in_next_period = log.time_or_zero <= cutoff[log.user] + timeline.period
    test_rows = log.take(is_late & is_in_next_period & item_is_trained[log.item])
    if len(test_rows) == 0:
        raise LogError(
            "The time split has nothing to test: no user rates a known item within one period of "
            "their last training rating. Choose a longer propensity_period."
        )
    grid = Grid(timeline, until=cutoff)
    unobserved, cells_per_sample = _unobserved_test_cells(grid, test_rows, cutoff, seed)
    return ObservationBenchmark(
        Observations.from_log(grid, training, seed),
        test_observed=grid.cells_of(test_rows),
        test_unobserved=unobserved,
        cells_per_sample=cells_per_sample,
        scale=_TIME_SPLIT_SCALE,
    )


def _unobserved_test_cells(
    grid: Grid, test_rows: Log, cutoff: Floats, seed: int
) -> tuple[Cells, float]:
    """Return the time split's unobserved test cells, and how many cells each stands for.

    For each user with a test row, they are the other items that were born before the user's
    cutoff, each at its age half a period after that.
    """
    timeline = grid.timeline
    user_is_tested = np.bincount(test_rows.user, minlength=test_rows.n_users) > 0
    born_by = np.where(user_is_tested, np.nextafter(cutoff, -np.inf), -np.inf)
    pairs = existing_pairs(timeline.birth, born_by, _MAX_CELLS, np.random.default_rng(seed))
    time = cutoff[pairs.user] + timeline.period / 2
    candidates = replace(test_rows, user=pairs.user, item=pairs.item, time=time)
    is_rated = np.isin(candidates.pair, test_rows.pair)
    return grid.cells_of(candidates).take(~is_rated), pairs.pairs_per_sample


def late_rows(log: Log, train_file: object = None) -> Mask:
    """Mark each user's last fifth of rows, which the time split holds out.

    Times tie, so if a file beside `train_file` lists those rows, it decides.
    """
    if isinstance(train_file, str | Path):
        list_file = Path(train_file).with_name(TIME_TEST_FILE)
        if list_file.is_file():
            logger.info("The time split holds out the rows of %s.", list_file)
            return _rows_listed_in(list_file, log)
    eval_args = EvalArgs(RatioSplit((1 - _TEST_SHARE, 0, _TEST_SHARE)), order="TO")
    return split_log(log, eval_args, seed=0).part == Part.TEST


def _rows_listed_in(path: Path, log: Log) -> Mask:
    """Mark the log's rows whose user, item and time are in a file, which may have no others."""

    def row_keys(rows: Log) -> pd.MultiIndex:
        columns = [rows.user_ids[rows.user], rows.item_ids[rows.item], rows.time_or_zero]
        return pd.MultiIndex.from_arrays(columns)

    listed = row_keys(read_log(path))
    logged = row_keys(log)
    n_missing = int((~listed.isin(logged)).sum())
    if n_missing:
        raise LogError(
            f"{path} lists the time split's test rows, but {n_missing:,} of them are not in the "
            "data. Move it away, and each user's last fifth is held out."
        )
    return logged.isin(listed)
