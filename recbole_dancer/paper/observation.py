"""Table 1: predicting which cells are observed (the paper's Section 7)."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Mask
from recbole_dancer.dancer.propensity.estimator import estimator_class
from recbole_dancer.dancer.propensity.estimators.personal import FactorEstimator
from recbole_dancer.dancer.propensity.grid import Cells, Grid, uniform_hash
from recbole_dancer.dancer.propensity.observations import (
    Observations,
    negative_log_likelihood,
    perplexity,
)
from recbole_dancer.data.ages import latest_per_group
from recbole_dancer.data.log import Log
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.data.splits import Part
from recbole_dancer.errors import LogError
from recbole_dancer.eval_args import EvalArgs, RatioSplit
from recbole_dancer.experiments.tuning.search import Tuning
from recbole_dancer.io.loading.splitting import split_log
from recbole_dancer.io.readers.log import read_log
from recbole_dancer.models.search_space import Axis, Candidate
from recbole_dancer.notices import logger
from recbole_dancer.paper.methods import Method, Run
from recbole_dancer.paper.simulation.paper_world import existing_pairs
from recbole_dancer.settings import UserSettings
from recbole_dancer.training.spec import ModelRef

MODELS = ("Constant", "Pop", "MF", "T-Pop", "TMF", "TTF", "TTF++", "TMTF", "SmoothPop", "Activity")
METRICS = {"NLL": "LogLoss", "PPL": "LogLoss"}  # each, with RecBole's that it rises with
TIME_TEST_FILE = "time-test.csv"

_TEST_SHARE = 0.2
_TIME_SPLIT_SCALE = 0.25  # Section 7.1: ratings are four times rarer after the cut
_MAX_CELLS = 6_000_000  # more are sampled; ml-latest-small has 5.1 million
_REG = Axis("propensity_reg_weight", start=4.0, step=2.0)


def methods(user_settings: UserSettings, budget: int) -> list[Method]:
    pinned = {_REG.key: user_settings.get(_REG.key)} if _REG.key in user_settings else {}
    return [
        Method(name, name, pinned, axes=() if pinned else (_REG,), budget=budget)
        if issubclass(_estimator(name), FactorEstimator)
        else Method(name, name, is_random=False)
        for name in MODELS
    ]


def _estimator(name: ModelRef) -> Any:
    return estimator_class(name, "propensity_model")


@dataclass(frozen=True)
class ObservationBenchmark:
    """An eighth of the cells that `observations` shows validates, which makes the split 7:1:2."""

    observations: Observations
    ones: Cells  # the test cells that were observed
    zeros: Cells
    stands_for: float  # how many unobserved test cells each of `zeros` stands for
    scale: float = 1.0

    scores_type: ClassVar[type] = Run

    def tune(self, method: Method, earlier: Tuning | None) -> Tuning:
        return method.tune(lambda settings: self._fitted(method, settings).stopping_nll)

    def test(self, method: Method, settings: Candidate, seed: int) -> Run:
        predict = self._fitted(method, settings, seed).predict
        ones, zeros = (self.scale * predict(cells) for cells in (self.ones, self.zeros))
        nll = negative_log_likelihood(ones, zeros, self.stands_for)
        return Run({"NLL": nll, "PPL": perplexity(nll)})

    def _fitted(self, method: Method, settings: Candidate, seed: int | None = None) -> Any:
        own = ({**method.fixed, **settings}[_REG.key], seed) if method.is_random else ()
        estimator = _estimator(method.model)(*own)
        estimator.fit(self.observations)
        return estimator

    def describe(self) -> dict[str, int]:
        return {"observed": len(self.ones), "unobserved": round(len(self.zeros) * self.stands_for)}


def random_split(data: SplitLog, seed: int) -> ObservationBenchmark:
    """A fifth of the grid's cells test, observed or not."""
    observations = Observations.from_log(Grid(data.timeline), data.log, seed).hiding(
        1 - _TEST_SHARE, 1
    )
    numbers, stands_for = observations.draw_unobserved(_MAX_CELLS, np.random.default_rng(seed))
    zeros = observations.grid.cells(numbers[~observations.is_visible(uniform_hash(numbers, seed))])
    ones = observations.cells.take(~observations.is_visible(observations.hashes))
    return ObservationBenchmark(observations, ones, zeros, stands_for)


def time_split(data: SplitLog, is_late: Mask, seed: int) -> ObservationBenchmark:
    """The period after each user's last training rating tests.

    Its ratings of items that have a training rating are the ones. The zeros are the user's other
    items among those born before that last rating, each at its age halfway through the period.
    """
    log, timeline, early = data.log, data.timeline, data.log.take(~is_late)
    cut = latest_per_group(early.user, early.time_or_zero, log.n_users)
    grid = Grid(timeline, cut)
    trained = np.bincount(early.item, minlength=log.n_items) > 0
    tested = log.take(
        is_late & (log.time_or_zero <= cut[log.user] + timeline.period) & trained[log.item]
    )
    if not len(tested):
        raise LogError(
            "The time split has nothing to test: no user rates a known item within one period of "
            "their last training rating. Choose a longer propensity_period."
        )
    has_test = np.bincount(tested.user, minlength=log.n_users) > 0
    until = np.where(has_test, np.nextafter(cut, -np.inf), -np.inf)
    user, item, stands_for = existing_pairs(
        timeline.birth, until, _MAX_CELLS, np.random.default_rng(seed)
    )
    pairs = replace(tested, user=user, item=item, time=cut[user] + timeline.period / 2)
    zeros = grid.cells_of(pairs).take(~np.isin(pairs.pair, tested.pair))
    observations = Observations.from_log(grid, early, seed)
    return ObservationBenchmark(
        observations, grid.cells_of(tested), zeros, stands_for, _TIME_SPLIT_SCALE
    )


def late_rows(log: Log, train_file: Any = None) -> Mask:
    """Each user's last fifth. Times tie, so a list of those rows beside `train_file` wins."""
    if isinstance(train_file, str | Path):
        listed = Path(train_file).with_name(TIME_TEST_FILE)
        if listed.is_file():
            logger.info("The time split holds out the rows of %s.", listed)
            return _rows_listed(log, listed)
    how = EvalArgs(RatioSplit((1 - _TEST_SHARE, 0, _TEST_SHARE)), order="TO")
    return split_log(log, how, seed=0).part == Part.TEST


def _rows_listed(log: Log, path: Path) -> Mask:
    def keys(rows: Log) -> pd.MultiIndex:
        ids = rows.user_ids[rows.user], rows.item_ids[rows.item]
        return pd.MultiIndex.from_arrays([*ids, rows.time_or_zero])

    listed, own = keys(read_log(path)), keys(log)
    if strangers := int((~listed.isin(own)).sum()):
        raise LogError(
            f"{path} lists the time split's test rows, but {strangers:,} of them are not in the "
            "data. Move it away, and each user's last fifth is held out."
        )
    return own.isin(listed)
