"""The protocol of de Myttenaere et al.: isolate an item of each user, train, rank, and repeat."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from recbole_dancer.arrays import Ints
from recbole_dancer.data.campaigns import first_of_each_pair
from recbole_dancer.data.log import Log
from recbole_dancer.data.splits import Part, Split
from recbole_dancer.errors import SettingsError
from recbole_dancer.evaluation.intervals.estimates import Estimate
from recbole_dancer.evaluation.metrics.leave_one_out import (
    Isolated,
    isolate,
    sampled_scores,
)
from recbole_dancer.evaluation.metrics.ranking import rank_gain
from recbole_dancer.evaluation.reweighting import Reweighting
from recbole_dancer.experiments.experiment import DEFAULT_MODEL, Experiment
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.io.values.times import format_date
from recbole_dancer.notices import logger
from recbole_dancer.settings import FILTER_KEYS, UserSettings
from recbole_dancer.workflows.compare.examples import titles_of

_VALID_SHARE = 0.1
# The protocol has its own split and score.
REPLACED = ("eval_args", "metrics", "valid_metric", "topk", "train_on_valid", "test_is_random")
# These shape the whole log once, and must not cut each date's part of it again.
_APPLIED_ONCE = {*FILTER_KEYS, "benchmark_filename", "load_col", "unload_col"}


@dataclass(frozen=True)
class LeaveOneOut:
    """A log and the models to test on it, at any date."""

    events: Log  # with repeats
    pairs: Log  # one row per user and item, in order of time
    models: tuple[str, ...]
    settings: UserSettings
    metric: tuple[str, int]  # its name and cut-off
    seed: int
    titles: dict[str, str]

    @classmethod
    def open(
        cls,
        source: DataSource,
        models: Sequence[str],
        user_settings: UserSettings,
        metric: tuple[str, int],
    ) -> "LeaveOneOut":
        if replaced := [key for key in REPLACED if key in user_settings]:
            logger.warning(
                "drift has its own split, and scores by --metric. It does not use %s.",
                ", ".join(replaced),
            )
        protocol = {
            "metrics": ["NDCG"],
            "topk": [metric[1]],
            "reference_date": None,
            "eval_args": {"split": {"LS": "test_only"}, "order": "RO", "mode": "full"},
        }
        settings = (
            user_settings.without(REPLACED).with_defaults({"task": "ranking"}).updated(protocol)
        )
        experiment = Experiment.open(source, models[0] if models else DEFAULT_MODEL, settings)
        specs = [describe_model(model) for model in models]
        for spec in specs:
            if spec.reads_sequences:
                raise SettingsError(
                    f"{spec.name} predicts a user's next item, and drift isolates a random one. "
                    "Score it with `run` and reference_date."
                )
        names = tuple(dict.fromkeys(spec.name for spec in specs))
        # A fixed list is scored on all items, and so are its rivals, unless one reads items' ages.
        has_our_model = any(spec.model_class is not None for spec in specs)
        settings = settings.with_defaults({"existing_items_only": has_our_model})
        log = replace(experiment.data.log, release=experiment.data.timeline.birth)
        pairs = first_of_each_pair(log)
        if repeats := len(log) - len(pairs):
            pairs = replace(pairs, left_out={**log.left_out, "repeated_pair": repeats})
        kept = settings.without(_APPLIED_ONCE)
        return cls(log, pairs, names, kept, metric, user_settings.seed, titles_of(experiment))

    def scores(
        self, date: float, fitted: Reweighting, rounds: int
    ) -> dict[str, tuple[Estimate, Estimate]]:
        """Each model's plain and reweighted score on the log as it stood at `date`.

        That log is opened afresh, so later users, items and propensities play no part.
        """
        if not self.models:
            return {}
        pairs = self.pairs.take(self.pairs.time_or_zero <= date)
        if np.bincount(pairs.user).max() < 2:
            raise SettingsError(
                f"On {format_date(date)} the log is too small to train on: no user has two items. "
                "Choose a later reference date, or pass --models none."
            )
        experiment = Experiment.open(DataSource(log=pairs), self.models[0], self.settings)
        weights = fitted.weights[pairs.item] * (fitted.drawable @ fitted.weights > 0)[pairs.user]
        draws = [isolate(pairs, weights, self._rng(turn, 0)) for turn in range(rounds)]
        scores = {}
        for model in self.models:
            ranks = (self._ranks(experiment, model, d, turn) for turn, d in enumerate(draws))
            gains = [rank_gain(self.metric[0], rank, self.metric[1]) for rank in ranks]
            scores[model] = sampled_scores(draws, gains, pairs.n_users)
        return scores

    def _ranks(self, experiment: Experiment, model: str, draw: Isolated, turn: int) -> Ints:
        """Of the isolated rows, by a model that was trained without them."""
        part = np.full(len(experiment.data.log), Part.TRAIN, np.int8)
        if describe_model(model).is_iterative:
            part[self._rng(turn, 1).random(len(part)) < _VALID_SHARE] = Part.VALID
        part[draw.rows] = Part.TEST
        test = experiment.resplit(Split(part, by_time=False)).fit(model).evaluate(Part.TEST)
        assert test is not None
        return test.output[np.argsort(test.rows)]

    def _rng(self, turn: int, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, turn, stream])
