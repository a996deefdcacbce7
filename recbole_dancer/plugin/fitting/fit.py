"""A RecBole class as a model of the core: its dataset is built on demand, and RecBole trains it."""

import copy
import gc
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

import numpy as np
from recbole.data import data_preparation
from recbole.utils import get_trainer

from recbole_dancer.errors import SettingsError
from recbole_dancer.io.loading.dividing import Loading
from recbole_dancer.models.contract import Model
from recbole_dancer.models.description import ModelDescription
from recbole_dancer.models.storage import IS_UNFAITHFUL, ITEM_TO_ITEM, unfaithful
from recbole_dancer.notices import logger
from recbole_dancer.plugin.configuration import RunConfig, settings_of
from recbole_dancer.plugin.data.dataset import DancerDataset, dataset_of, extended, stock_class
from recbole_dancer.plugin.fitting.failures import explain_recbole_errors
from recbole_dancer.plugin.fitting.process_state import isolated_run_state
from recbole_dancer.plugin.fitting.recbole_model import RecBoleModel, model_of
from recbole_dancer.plugin.fitting.saved_recbole_model import RebuiltModel, saved_model
from recbole_dancer.plugin.registration import register
from recbole_dancer.plugin.stock_metrics import stock_metric
from recbole_dancer.progress import progress_bar
from recbole_dancer.rankers.item_to_item import ItemToItem
from recbole_dancer.settings import Settings
from recbole_dancer.training.fit import Fit

_ROWS_TO_CHECK = 200
_COLLECT_FROM_ROWS = 500_000  # a collection takes as long as a small fit


def config_for(spec: ModelDescription, settings: Settings, dataset: str | None = None) -> RunConfig:
    """Return RecBole's config for one of our own runs, or say why the model cannot be in one.

    `dataset` names the atomic files, and is None for a raw log.
    """
    register()
    config = RunConfig(spec, settings, dataset or "log")
    if spec.unsupported_reason:
        raise SettingsError(
            f"{spec.name} {spec.unsupported_reason}. Use RecBole's own run_recbole."
        )
    for package in spec.required_packages:
        if not find_spec(package):
            raise SettingsError(f"{spec.name} needs the package {package}; install it.")
    if settings.learner == "sparse_adam" and not spec.is_user_defined:
        raise SettingsError(f"learner=sparse_adam needs sparse gradients, which {spec.name} lacks.")
    if dataset is None and hasattr(stock_class(config), "_load_kg"):
        raise SettingsError(f"{spec.name} needs a knowledge graph, so it takes only --dataset.")
    return config


def load_dataset(spec: ModelDescription, name: str, loading: Loading) -> DancerDataset:
    """Load atomic files. RecBole's defaults for this model say which of their fields."""
    config = config_for(spec, loading.settings, name)
    with isolated_run_state(config), explain_recbole_errors(config.model_class):
        return extended(stock_class(config))(config, loading)


def train_in_recbole(asked: Fit, loaded: DancerDataset | None) -> Fit:
    """Return the fit with its model trained. `loaded` is the dataset, if the log came from one."""
    spec, weighted_log = asked.spec, asked.weighted_log
    config = config_for(spec, asked.settings, loaded.dataset_name if loaded else None)
    fit = RecBoleFit(
        spec, settings_of(config), weighted_log, asked.roles, asked.given, stock_metric
    )
    if len(asked.roles) > _COLLECT_FROM_ROWS:
        gc.collect()  # RecBole's loaders refer to themselves, so the rows of earlier fits linger
    with isolated_run_state(config), explain_recbole_errors(config.model_class):
        dataset = (
            loaded.recast(config, weighted_log) if loaded else dataset_of(config, weighted_log)
        )
        dataset.roles = asked.roles
        train, valid, _ = data_preparation(config, dataset)
        module = config.model_class(config, train._dataset).to(config["device"])
        trainer = get_trainer(config["MODEL_TYPE"], config["model"])(config, module)
        stops_early = bool(valid) and 0 < trainer.eval_step < trainer.epochs
        fit.best_epoch, one_epoch = trainer.epochs, trainer._train_epoch

        def note_best(epoch: int, _: float) -> None:
            if trainer.cur_step == 0:
                fit.best_epoch = epoch + 1

        with progress_bar(spec.name, trainer.epochs, "epoch") as bar:
            trainer._train_epoch = lambda *a, **k: (one_epoch(*a, **k), bar.update())[0]
            trainer.fit(
                train, valid if stops_early else None, False, stops_early, callback_fn=note_best
            )
        del trainer._train_epoch
        trainer.restore_best()
        fit.model = model_of(module, train._dataset)
    return fit


class RecBoleFit(Fit):
    """A fit whose model may be a live module, which is saved as arrays that rebuild it."""

    def _detached(self, before: int) -> tuple[Model, dict[str, Any]]:
        if not isinstance(live := self.model, RecBoleModel):
            return live, {ITEM_TO_ITEM: True} if isinstance(live, ItemToItem) else {}
        saved = saved_model(live.module, live.dataset, self.repeatable_settings(), before)
        rebuilt = RebuiltModel(type(live.module), saved)
        if self.spec.is_user_defined and not self._scores_alike(live, rebuilt):
            saved.details[IS_UNFAITHFUL] = True
            logger.warning("%s", unfaithful(self.spec.name))
            rebuilt = RebuiltModel(type(live.module), saved)
        return rebuilt, saved.details

    def _scores_alike(self, live: RecBoleModel, rebuilt: RebuiltModel) -> bool:
        """A user's class may keep what it learns where no file reaches."""
        rows = self.training_rows[:_ROWS_TO_CHECK]
        log, age = self.data.log.take(rows), self.data.age_bin[rows]
        live = copy.copy(live)
        live.recent_items = rebuilt.recent_items
        with suppress(NotImplementedError):
            scores = (
                own.score(log.user + 1, log.item + 1, age, log.time_or_zero)
                for own in (live, rebuilt)
            )
            return np.allclose(next(scores), next(scores), rtol=1e-3, atol=1e-4, equal_nan=True)
        return True
