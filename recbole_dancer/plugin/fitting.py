"""One pass through RecBole's loop: loaders, model, trainer, evaluator."""

import gc
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from recbole.data import data_preparation
from recbole.utils import get_trainer

from recbole_dancer.arrays import Array, Floats, Ints
from recbole_dancer.config.settings import Settings
from recbole_dancer.data.log import Log
from recbole_dancer.data.splits import Part
from recbole_dancer.debiasing.losses import training_propensities
from recbole_dancer.evaluation.estimates import Estimate, effective_sample_size
from recbole_dancer.evaluation.ranking import ScoredRanks
from recbole_dancer.evaluation.ratings import ScoredRatings
from recbole_dancer.io.output import plain
from recbole_dancer.models.contract import Model
from recbole_dancer.plugin import limits
from recbole_dancer.plugin.configuration import lists_repeats, settings_of
from recbole_dancer.plugin.dataset import DancerDataset
from recbole_dancer.plugin.failures import explained
from recbole_dancer.plugin.item_to_item import item_to_item_state
from recbole_dancer.plugin.known_names import recbole_keys
from recbole_dancer.plugin.process_state import PrivateState
from recbole_dancer.plugin.saved_recbole_model import RebuiltModel, saved_model
from recbole_dancer.plugin.specs import ArraySpec, spec_of
from recbole_dancer.plugin.tasks import learns_clicks
from recbole_dancer.progress import progress_bar
from recbole_dancer.results import HeldOutItemWeights, ItemWeights
from recbole_dancer.serving.facts import LogFacts
from recbole_dancer.serving.item_to_item import ItemToItem
from recbole_dancer.serving.profile import LogProfile
from recbole_dancer.serving.recommender import Recommender
from recbole_dancer.serving.storage import (
    IS_SQUASHED,
    IS_UNFAITHFUL,
    ITEM_TO_ITEM,
    RANKER,
    READING,
    REPEATS,
    SETTINGS,
    TRAINED_SHARE,
    USER_CLASS,
    SavedModel,
    unfaithful,
)

logger = logging.getLogger(__name__)

_COLLECT_AFTER_ROWS = 1_500_000  # a collection takes as long as a small fit
_rows_lingering = 0
_ROWS_TO_CHECK = 200

_OF_A_STUDY = ("seeds", "model_settings", "search_space")
# What decides a run, whether or not the user set it.
_RECORDED = (
    *("model", "task", "debias", "solver", "seed", "embedding_size", "reg_weight", "epochs"),
    *(
        "offset_reg_weight",
        "cg_steps",
        "stop_unweighted",
        "eval_args",
        "metrics",
        "valid_metric",
        "threshold",
    ),
)


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]
    estimates: dict[str, Estimate]  # of the metrics that have an interval
    rows: Ints  # of the log
    output: Array  # a prediction or a rank for each of `rows`
    scored: ScoredRatings | ScoredRanks
    k: int  # the first of `topk`


def _free_earlier_fits(n_rows: int) -> None:
    """RecBole's loaders refer to themselves, so the rows of earlier fits linger."""
    global _rows_lingering
    if _rows_lingering > _COLLECT_AFTER_ROWS:
        gc.collect()
        _rows_lingering = 0
    _rows_lingering += n_rows


class Fit:
    """A model trained on a dataset that is ready to be built."""

    def __init__(self, dataset: DancerDataset) -> None:
        self.config = config = dataset.config
        self.settings: Settings = settings_of(config)
        self.spec = spec_of(config.model_class)
        self._state = PrivateState(
            config["seed"], config["reproducibility"], config["device"], self.settings.n_threads,
            in_torch=not self.spec.needs_no_device(config),
        )  # fmt: skip
        n_items, catalogue = dataset.item_num - 1, dataset.descriptions.items
        n_offered = max(n_items, len(catalogue.ids) if catalogue else 0)
        limits.check_sizes(config, dataset.user_num - 1, n_items, n_offered)
        _free_earlier_fits(len(dataset.log))
        with self._running():
            started = time.perf_counter()
            training_propensities(dataset.selection, self.settings)
            if (dataset.data.split.part > Part.TRAIN).any():
                dataset.selection.evaluation(self.settings)
            self.seconds = {"propensity": time.perf_counter() - started, "evaluate": 0.0}
            started = time.perf_counter()
            self._train(dataset)
            self.seconds["fit"] = time.perf_counter() - started

    @contextmanager
    def _running(self) -> Iterator[None]:
        with self._state.active(), explained(self.config.model_class):
            yield

    def _train(self, dataset: DancerDataset) -> None:
        config = self.config
        self._loaders = data_preparation(config, dataset)
        train, valid, _ = self._loaders
        self.dataset: DancerDataset = train._dataset
        model = config.model_class(config, self.dataset).to(config["device"])
        self._trainer = trainer = get_trainer(config["MODEL_TYPE"], config["model"])(config, model)
        stops_early = bool(valid) and 0 < trainer.eval_step < trainer.epochs
        self.best_epoch: int = trainer.epochs
        one_epoch = trainer._train_epoch

        def note_best(epoch: int, _: float) -> None:
            if trainer.cur_step == 0:
                self.best_epoch = epoch + 1

        with progress_bar(self.spec.name, trainer.epochs, "epoch") as bar:
            trainer._train_epoch = lambda *a, **k: (one_epoch(*a, **k), bar.update())[0]
            trainer.fit(
                train, valid if stops_early else None, False, stops_early, callback_fn=note_best
            )
        del trainer._train_epoch
        trainer.restore_best()

    def evaluate(self, part: Part) -> Evaluation | None:
        """None if the part has no rows."""
        started = time.perf_counter()
        with self._running():
            metrics = self._trainer.point_estimates(self._loaders[part], load_best_model=False)
        if metrics is None:
            return None
        collector = self._trainer.eval_collector
        estimates = collector.scored.estimates(metrics)
        self.seconds["evaluate"] += time.perf_counter() - started
        rows, k = collector.held_out.rows, self.config["topk"][0]
        return Evaluation(metrics, estimates, rows, collector.output, collector.scored, k)

    def predict(self, log: Log) -> Floats:
        with self._running():
            return self._trainer.predict_log(self.dataset, log)

    @property
    def drivers(self) -> dict[str, float]:
        model = getattr(self._trainer.model, "array_model", None)
        return {} if model is None else model.drivers()

    @property
    def n_items_without_rows(self) -> int:
        """Of the catalogue, that the model scores though RecBole has no id for them."""
        reads = isinstance(self.spec, ArraySpec) and self.spec.array_class.reads_features
        catalogue = self.dataset.catalogue if reads else None
        return len(catalogue) - self.dataset.item_num if catalogue else 0

    def reweighting_summary(self) -> HeldOutItemWeights | None:
        """Of the item weights, and of the rows that were evaluated last."""
        collector = self._trainer.eval_collector
        if (reweighting := getattr(collector, "reweighting", None)) is None:
            return None
        whole: ItemWeights = reweighting.summary()
        rows, by_time = collector.scored.reweighting, self.dataset.data.split.by_time
        return {
            **whole,
            "held_out_effective_sample_size": effective_sample_size(rows.weight),
            "reference_covered": rows.covered,
            "target": "the test period's item distribution" if by_time else "a user's random item",
        }

    def repeatable_settings(self) -> dict[str, Any]:
        """Settings that repeat this run on the same data, even if defaults change."""
        config, settings, dataset = self.config, self.settings, self.dataset
        added = sorted(self.spec.keys - recbole_keys() - Settings.model_fields.keys())
        values = {key: config[key] for key in (*_RECORDED, *added) if config[key] is not None}
        values["model"] = self.spec.reference
        values.update(age_unit=dataset.timeline.unit, age_bins=dataset.timeline.bins)
        if dataset.given_part is not None:
            values["eval_args"] = {"mode": config["eval_args"]["mode"]}
        values["eval_propensity_model"] = dataset.selection.evaluation_estimator(
            settings
        )().reference
        if fitted := training_propensities(dataset.selection, settings):
            values["propensity_model"] = fitted.estimator.reference
            values["weight_power"] = settings.weight_power
        given = {k: v for k, v in config.variable_config_dict.items() if k not in _OF_A_STUDY}
        return plain({**given, **values})

    def recommender(
        self, ranker: str | None = None, held_share: float = 1.0, for_saving: bool = True
    ) -> Recommender:
        """`ranker` names a model that is saved beside it, and makes better lists.

        `held_share` is how much of the user's log this dataset holds. Unless it is `for_saving`,
        the model goes without the outline of its log, which costs a sort of every row.
        """
        dataset, spec, trained = self.dataset, self.spec, self._trainer.model
        training = np.asarray(dataset.roles) == Part.TRAIN
        rates = self.settings.task == "rating"
        model: Model
        if isinstance(spec, ArraySpec) and not spec.is_users:
            saved = SavedModel(spec.name, trained.arrays())
            model = spec.array_class(saved.state)
        elif (state := item_to_item_state(trained, dataset)) is not None:
            saved = SavedModel(spec.name, state, {ITEM_TO_ITEM: True})
            model = ItemToItem(state, spec.name)
        else:
            saved = saved_model(spec.name, trained, dataset, self.repeatable_settings())
            model = rebuilt = RebuiltModel(spec.recbole_class, saved)
            if spec.is_users and self.config["device"].type == "cpu":
                some = dataset.rows[:_ROWS_TO_CHECK]
                rows, ages = dataset.log.take(some), dataset.data.age_bin[some]
                if not rebuilt.scores_like(trained, rows, ages):
                    saved.details[IS_UNFAITHFUL] = True
                    logger.warning("%s", unfaithful(spec.name))
        saved.details[SETTINGS] = {**self.repeatable_settings(), "epochs": self.best_epoch}
        if spec.users_class:
            saved.details[USER_CLASS] = spec.reference
        if ranker:
            saved.details[RANKER] = ranker
        if rates and learns_clicks(self.config):
            saved.details[IS_SQUASHED] = True
        if lists_repeats(self.config):
            saved.details[REPEATS] = True
        selected = dataset.data.self_selected
        if (share := training[selected].mean() * held_share) < 1:
            saved.details[TRAINED_SHARE] = share
        saved.details[READING] = dataset.reading
        facts = LogFacts.of(dataset.log, dataset.timeline, training, rates)
        if self.settings.task == "ranking":
            facts = replace(
                facts.with_popularity(*dataset.popularity()), tie_order=dataset.tie_order()
            )
        if model.reads_features and dataset.catalogue:
            facts = facts.with_new_items(dataset.catalogue)
        facts = replace(
            facts.remembering(dataset.set_aside),
            catalogue=dataset.descriptions.items,
            user_features=dataset.descriptions.users,
            profile=LogProfile.of(dataset.log, dataset.kinds) if for_saving else None,
        )
        return Recommender(facts, saved, model)
