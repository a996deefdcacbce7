"""Saying beforehand that a comparison will be long, and how to shorten it."""

from collections.abc import Sequence

from recbole_dancer.data.log import Log
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.experiments.tuning.comparison import ModelConfig
from recbole_dancer.notices import logger

_MANY_ROWS = 1_000_000
_MANY_SCORES = 500_000_000  # users x items, which a ranking model scores to be validated
_BYTES_PER_PROCESS, _BYTES_PER_ROW = 0.9e9, 300


def warn_if_long(log: Log, task: str, configs: Sequence[ModelConfig]) -> None:
    n_trained = sum(describe_model(config.model).cost >= 1 for config in configs)
    wide = task == "ranking" and log.n_users * log.n_items > _MANY_SCORES
    if n_trained > 2 and (wide or len(log) > _MANY_ROWS):
        logger.warning(
            "This tunes %d models, with some ten fits each, on %s rows. Expect %s, and about "
            "%.1f GB for each of `threads` processes. To be done sooner, pass --models %s, "
            "compare on a sample of users, or use --scheduler.",
            n_trained,
            f"{len(log):,}",
            "hours" if wide or len(log) > 3 * _MANY_ROWS else "tens of minutes or more",
            (_BYTES_PER_PROCESS + _BYTES_PER_ROW * len(log)) / 1e9,
            "DancerRank --windows=1" if task == "ranking" else "TMF:naive TMF:dancer",
        )
