"""One pass through RecBole's loop: loaders, model, trainer, evaluator."""

import functools
import gc
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from recbole.data import data_preparation
from recbole.utils import get_trainer, init_seed
from threadpoolctl import ThreadpoolController

from recbole_dancer.arrays import Array, Floats, Ints
from recbole_dancer.data.log import Log
from recbole_dancer.data.splits import Part
from recbole_dancer.errors import DancerError, SettingsError
from recbole_dancer.files.output import plain
from recbole_dancer.metrics.estimates import Estimate
from recbole_dancer.metrics.ranking import ScoredRanks
from recbole_dancer.metrics.ratings import ScoredRatings
from recbole_dancer.plugin import limits
from recbole_dancer.plugin.configuration import settings_of
from recbole_dancer.plugin.dataset import DancerDataset
from recbole_dancer.plugin.stock_scorer import StockScorer
from recbole_dancer.progress import progress_bar
from recbole_dancer.serving.facts import LogFacts
from recbole_dancer.serving.recommender import Recommender
from recbole_dancer.serving.scorers import SCORERS, Scorer
from recbole_dancer.settings import Settings

_COLLECT_ABOVE_ROWS = 150_000  # a collection takes as long as a smaller fit

# What decides a run, whether or not the user set it.
_RECORDED = (
    *("model", "task", "debias", "solver", "seed", "embedding_size", "reg_weight", "epochs"),
    *("eval_args", "metrics", "valid_metric"),
)


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]
    estimates: dict[str, Estimate]  # of the metrics that have an interval
    rows: Ints  # of the log
    output: Array  # a prediction or a rank for each of `rows`
    scored: ScoredRatings | ScoredRanks


class Fit:
    """A model trained on a dataset that is ready to be built."""

    def __init__(self, dataset: DancerDataset) -> None:
        self.config = config = dataset.config
        self.settings: Settings = settings_of(config)
        limits.check_sizes(config, dataset.user_num - 1, dataset.item_num - 1)
        if len(dataset.log) > _COLLECT_ABOVE_ROWS:
            gc.collect()  # RecBole's loaders refer to themselves, so earlier fits' rows linger
        with self._running():
            started = time.perf_counter()
            if self.settings.debias != "naive":
                dataset.selection.training(self.settings)
            dataset.selection.evaluation(self.settings)
            self.seconds = {"propensity": time.perf_counter() - started, "evaluate": 0.0}
            started = time.perf_counter()
            self._train(dataset)
            self.seconds["fit"] = time.perf_counter() - started

    def _train(self, dataset: DancerDataset) -> None:
        config = self.config
        init_seed(config["seed"], config["reproducibility"])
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

        with progress_bar(config["model"], trainer.epochs, "epoch") as bar:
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
        estimates, collector = self._trainer.estimates(metrics), self._trainer.eval_collector
        self.seconds["evaluate"] += time.perf_counter() - started
        return Evaluation(
            metrics, estimates, collector.held_out.rows, collector.output, collector.scored
        )

    @property
    def reads_sequences(self) -> bool:
        return self._loaders[Part.TEST].is_sequential

    def predict(self, log: Log) -> Floats:
        with self._running():
            return self._trainer.predict_log(self.dataset, log)

    def reweighting_summary(self) -> dict[str, float] | None:
        """Of the item weights, and of the rows that were evaluated last."""
        collector = self._trainer.eval_collector
        reweighting = getattr(collector, "reweighting", None)
        return reweighting and reweighting.summary() | collector.scored.reweighting.summary()

    def repeatable_settings(self) -> dict[str, Any]:
        """Settings that repeat this run on the same data, even if defaults change."""
        config, settings, dataset = self.config, self.settings, self.dataset
        values = {key: config[key] for key in _RECORDED if config[key] is not None}
        values.update(age_unit=dataset.timeline.unit, age_bins=dataset.timeline.bins)
        if dataset.given_part is not None:
            values["eval_args"] = {"mode": config["eval_args"]["mode"]}
        values["eval_propensity_model"] = dataset.selection.evaluation(settings).model
        if settings.debias != "naive":
            values["propensity_model"] = dataset.selection.training(settings).model
            values["weight_power"] = settings.weight_power
        return plain({**config.variable_config_dict, **values})

    def recommender(self) -> Recommender:
        dataset, name, model = self.dataset, self.config["model"], self._trainer.model
        training = np.asarray(dataset.roles) == Part.TRAIN
        rates = self.settings.task == "rating" and self.config["threshold"] is None
        scorer: Scorer
        if name in SCORERS:
            scorer = SCORERS[name](name, model.arrays())
        else:
            scorer = StockScorer.of(model, dataset, self.repeatable_settings())
        return Recommender(LogFacts.of(dataset.log, dataset.timeline, training, rates), scorer)

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Within the run's thread limit, with RecBole's refusals turned into the user's errors."""
        before, threads = torch.get_num_threads(), self.settings.n_threads
        torch.set_num_threads(threads)
        try:
            with _thread_pools().limit(limits=threads, user_api="blas"), warnings.catch_warnings():
                warnings.filterwarnings("ignore", module="recbole[.]")  # its uses of old APIs
                yield
        except ValueError as error:
            if isinstance(error, DancerError) or not (remedy := _remedy(str(error))):
                raise
            raise SettingsError(remedy) from error
        finally:
            torch.set_num_threads(before)


def _remedy(message: str) -> str | None:
    if "interacted with all items" in message:
        return "A user has every item, so there is nothing to rank. Set user_inter_num_interval."
    if "loss is nan" in message:
        return "Training diverged. Lower learning_rate or weight_power."
    return None


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
