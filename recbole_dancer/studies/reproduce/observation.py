"""Table 1: predicting which cells are observed (the paper's Section 7)."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Mask
from recbole_dancer.data.ages import latest, times
from recbole_dancer.data.log import Log
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.data.splits import Part, split_log
from recbole_dancer.errors import LogError
from recbole_dancer.files.reading import read_log
from recbole_dancer.propensity import personal, popularity
from recbole_dancer.propensity.grid import Cells, Grid, uniform_hash
from recbole_dancer.propensity.observations import (
    Observations,
    Predictor,
    negative_log_likelihood,
    perplexity,
)
from recbole_dancer.simulation.paper_world import existing_pairs
from recbole_dancer.studies.reproduce.contest import Method
from recbole_dancer.studies.reproduce.search import Axis, Candidate

logger = logging.getLogger(__name__)

MODELS = ("Constant", "Pop", "MF", "T-Pop", "TMF", "TTF", "TTF++", "TMTF", "SmoothPop", "Activity")
TIME_TEST_FILE = "time-test.csv"

_TEST_SHARE = 0.2
_TIME_SPLIT_SCALE = 0.25  # Section 7.1: ratings are four times rarer after the cut
_MAX_CELLS = 6_000_000  # more are sampled; ml-latest-small has 5.1 million
_REG = Axis("propensity_reg_weight", start=4.0, step=2.0)


def methods(given: Mapping[str, Any]) -> list[Method]:
    pinned = {_REG.key: given[_REG.key]} if _REG.key in given else {}
    return [
        Method(name, name, pinned, () if pinned else (_REG,))
        if name in personal.MODELS
        else Method(name, name, is_random=False)
        for name in MODELS
    ]


@dataclass(frozen=True)
class ObservationContest:
    """An eighth of the cells that `observations` shows validates, which makes the split 7:1:2."""

    observations: Observations
    ones: Cells  # the test cells that were observed
    zeros: Cells
    stands_for: float  # how many unobserved test cells each of `zeros` stands for
    scale: float = 1.0

    def validate(self, method: Method, settings: Candidate) -> float:
        return personal.fit_personal(method.model, self.observations, settings[_REG.key])[1]

    def test(self, method: Method, settings: Candidate, seed: int) -> dict[str, Any]:
        predict: Predictor
        if method.model in popularity.MODELS:
            predict = popularity.fit_popularity(method.model, self.observations)
        else:
            reg = {**method.fixed, **settings}[_REG.key]
            predict, _ = personal.fit_personal(method.model, self.observations, reg, seed)
        ones, zeros = (self.scale * predict(cells) for cells in (self.ones, self.zeros))
        nll = negative_log_likelihood(ones, zeros, self.stands_for)
        return {"NLL": nll, "PPL": perplexity(nll)}

    def describe(self) -> dict[str, int]:
        return {"observed": len(self.ones), "unobserved": round(len(self.zeros) * self.stands_for)}


def random_split(data: SplitLog, seed: int) -> ObservationContest:
    """A fifth of the grid's cells test, observed or not."""
    observations = Observations.of(Grid(data.timeline), data.log, seed).hiding(1 - _TEST_SHARE, 1)
    numbers, stands_for = observations.draw_unobserved(_MAX_CELLS, np.random.default_rng(seed))
    zeros = observations.grid.cells(numbers[~observations.is_visible(uniform_hash(numbers, seed))])
    ones = observations.cells.take(~observations.is_visible(observations.hashes))
    return ObservationContest(observations, ones, zeros, stands_for)


def time_split(data: SplitLog, is_late: Mask, seed: int) -> ObservationContest:
    """The period after each user's last training rating tests.

    Its ratings of items that have a training rating are the ones. The zeros are the user's other
    items among those born before that last rating, each at its age halfway through the period.
    """
    log, timeline, early = data.log, data.timeline, data.log.take(~is_late)
    cut = latest(early.user, times(early), log.n_users)
    grid = Grid(timeline, cut)
    trained = np.bincount(early.item, minlength=log.n_items) > 0
    tested = log.take(is_late & (times(log) <= cut[log.user] + timeline.period) & trained[log.item])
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
    zeros = grid.cells_of(pairs).take(~np.isin(_pair(pairs), _pair(tested)))
    observations = Observations.of(grid, early, seed)
    return ObservationContest(
        observations, grid.cells_of(tested), zeros, stands_for, _TIME_SPLIT_SCALE
    )


def late_rows(log: Log, train_file: Any = None) -> Mask:
    """Each user's last fifth. Times tie, so a list of those rows beside `train_file` wins."""
    if isinstance(train_file, str | Path):
        listed = Path(train_file).with_name(TIME_TEST_FILE)
        if listed.is_file():
            logger.info("The time split holds out the rows of %s.", listed)
            return _rows_listed(log, listed)
    how = {"split": {"RS": [1 - _TEST_SHARE, 0, _TEST_SHARE]}, "order": "TO", "group_by": "user"}
    return split_log(log, how, seed=0).part == Part.TEST


def _rows_listed(log: Log, path: Path) -> Mask:
    def keys(rows: Log) -> pd.MultiIndex:
        ids = rows.user_ids[rows.user], rows.item_ids[rows.item]
        return pd.MultiIndex.from_arrays([*ids, times(rows)])

    listed, own = keys(read_log(path)), keys(log)
    if strangers := int((~listed.isin(own)).sum()):
        raise LogError(
            f"{path} lists the time split's test rows, but {strangers:,} of them are not in the "
            "data. Move it away, and each user's last fifth is held out."
        )
    return own.isin(listed)


def _pair(log: Log) -> np.ndarray:
    return log.user.astype(np.int64) * log.n_items + log.item
