"""The protocol of de Myttenaere et al.: hold out an item of each user, train, rank, and repeat."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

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
from recbole_dancer.workflows.compare.examples import item_titles

# The protocol has its own split and metric, so it ignores these settings.
IGNORED_KEYS = ("eval_args", "metrics", "valid_metric", "topk", "train_on_valid", "test_is_random")
# These shape the whole log when it is loaded, and must not filter each snapshot of it again.
_LOADING_KEYS = {*FILTER_KEYS, "benchmark_filename", "load_col", "unload_col"}

_VALID_SHARE = 0.1  # of the rows, for a model that stops early
# Each round has two independent streams of random numbers.
_TEST_STREAM = 0
_VALID_STREAM = 1


class ScorePair(NamedTuple):
    """A recommender's score in the plain test, and with items reweighted to the reference date."""

    plain: Estimate
    reweighted: Estimate


@dataclass(frozen=True)
class LeaveOneOut:
    """A log and the models to test on it, at any date."""

    events: Log  # with repeats
    pairs: Log  # the first row of each user and item, in order of time
    models: tuple[str, ...]
    settings: UserSettings
    metric_name: str  # such as "NDCG"
    k: int
    seed: int
    titles: dict[str, str]  # by item id

    @classmethod
    def open(
        cls,
        source: DataSource,
        models: Sequence[str],
        user_settings: UserSettings,
        metric_name: str,
        k: int,
    ) -> "LeaveOneOut":
        """Load the log, and check that these models can be tested on a random held-out item."""
        settings = _protocol_settings(user_settings, k)
        experiment = Experiment.open(source, models[0] if models else DEFAULT_MODEL, settings)
        descriptions = [describe_model(model) for model in models]
        for description in descriptions:
            if description.reads_sequences:
                raise SettingsError(
                    f"{description.name} predicts a user's next item, and drift holds out a random "
                    "one. Score it with `run` and reference_date."
                )
        # Models rank all items, as a fixed list does, unless one of ours needs the items' ages.
        has_our_model = any(description.model_class is not None for description in descriptions)
        settings = settings.with_defaults({"existing_items_only": has_our_model})

        events = replace(experiment.data.log, release=experiment.data.timeline.birth)
        pairs = first_of_each_pair(events)
        n_repeats = len(events) - len(pairs)
        if n_repeats:
            pairs = replace(pairs, left_out={**events.left_out, "repeated_pair": n_repeats})
        return cls(
            events,
            pairs,
            models=tuple(dict.fromkeys(description.name for description in descriptions)),
            settings=settings.without(_LOADING_KEYS),
            metric_name=metric_name,
            k=k,
            seed=user_settings.seed,
            titles=item_titles(experiment),
        )

    def score_models(
        self, until: float, reweighting: Reweighting, rounds: int
    ) -> dict[str, ScorePair]:
        """Return each model's plain and reweighted score on the log as it stood at time `until`.

        That log is opened afresh, so later users, items and propensities play no part.
        """
        if not self.models:
            return {}
        pairs = self.pairs.take(self.pairs.time_or_zero <= until)
        if np.bincount(pairs.user).max() < 2:
            raise SettingsError(
                f"On {format_date(until)} the log is too small to train on: no user has two items. "
                "Choose a later reference date, or pass --models none."
            )
        experiment = Experiment.open(DataSource(log=pairs), self.models[0], self.settings)
        is_drawable_user = reweighting.drawable @ reweighting.weights > 0
        row_weights = np.where(is_drawable_user[pairs.user], reweighting.weights[pairs.item], 0.0)
        draws = [
            isolate(pairs, row_weights, self._rng(round_index, _TEST_STREAM))
            for round_index in range(rounds)
        ]

        scores = {}
        for model in self.models:
            gains = []
            for round_index, draw in enumerate(draws):
                ranks = self._rank_held_out(experiment, model, draw, round_index)
                gains.append(rank_gain(self.metric_name, ranks, self.k))
            scores[model] = ScorePair(*sampled_scores(draws, gains, pairs.n_users))
        return scores

    def _rank_held_out(
        self, experiment: Experiment, model: str, draw: Isolated, round_index: int
    ) -> Ints:
        """Train a model without the drawn rows, and return their items' ranks, in row order."""
        part = np.full(len(experiment.data.log), Part.TRAIN, np.int8)
        if describe_model(model).is_iterative:
            is_valid = self._rng(round_index, _VALID_STREAM).random(len(part)) < _VALID_SHARE
            part[is_valid] = Part.VALID
        part[draw.rows] = Part.TEST
        fit = experiment.resplit(Split(part, by_time=False)).fit(model)
        return fit.target_ranks(Part.TEST)

    def _rng(self, round_index: int, stream: int) -> np.random.Generator:
        """Return a generator that gives the same numbers at every date, for a round and stream."""
        return np.random.default_rng([self.seed, round_index, stream])


def _protocol_settings(user_settings: UserSettings, k: int) -> UserSettings:
    """Return the settings with the protocol's split and metric, and warn of any they replace."""
    ignored = [key for key in IGNORED_KEYS if key in user_settings]
    if ignored:
        logger.warning(
            "drift has its own split, and scores by --metric. It does not use %s.",
            ", ".join(ignored),
        )
    protocol = {
        "metrics": ["NDCG"],
        "topk": [k],
        "reference_date": None,
        "eval_args": {"split": {"LS": "test_only"}, "order": "RO", "mode": "full"},
    }
    return user_settings.without(IGNORED_KEYS).with_defaults({"task": "ranking"}).updated(protocol)
