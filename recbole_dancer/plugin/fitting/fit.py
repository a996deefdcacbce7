"""Trains a RecBole class for one of this package's own runs, and returns it as a `Fit`."""

import copy
import gc
from importlib.util import find_spec
from typing import Any

import numpy as np
from recbole.data import data_preparation
from recbole.utils import get_trainer

from recbole_dancer.errors import SettingsError
from recbole_dancer.io.loading.dividing import Loading
from recbole_dancer.models.contract import Model
from recbole_dancer.models.description import ModelDescription
from recbole_dancer.models.storage import IS_UNFAITHFUL, ITEM_TO_ITEM, unfaithful_model_error
from recbole_dancer.notices import logger
from recbole_dancer.plugin.configuration import RunConfig, settings_of
from recbole_dancer.plugin.data.creation import (
    dataset_from_files,
    dataset_from_loaded,
    dataset_from_log,
    needs_knowledge_graph,
)
from recbole_dancer.plugin.data.dataset import DancerDataset
from recbole_dancer.plugin.exposure.scoring import forecast_power_of
from recbole_dancer.plugin.fitting.failures import explain_recbole_errors
from recbole_dancer.plugin.fitting.process_state import isolated_run_state
from recbole_dancer.plugin.fitting.recbole_model import RecBoleModel, wrap_module
from recbole_dancer.plugin.fitting.saved_recbole_model import RebuiltModel, export_module
from recbole_dancer.plugin.registration import register
from recbole_dancer.plugin.stock_metrics import stock_metric
from recbole_dancer.plugin.trainers import DancerTrainer
from recbole_dancer.progress import progress_bar
from recbole_dancer.rankers.item_to_item import ItemToItem
from recbole_dancer.settings import Settings
from recbole_dancer.training.fit import Fit

_ROWS_TO_CHECK = 200  # On which a rebuilt model must score as the trained one does.
_MIN_ROWS_TO_COLLECT = 500_000  # A garbage collection takes as long as a small fit.


def config_for(
    description: ModelDescription, settings: Settings, dataset: str | None = None
) -> RunConfig:
    """Return RecBole's config for one of our own runs, or say why the model cannot be in one.

    `dataset` names the atomic files, and is None for any other log.
    """
    register()
    config = RunConfig(description, settings, dataset or "log")
    name = description.name
    if description.unsupported_reason:
        raise SettingsError(
            f"{name} {description.unsupported_reason}. Use RecBole's own run_recbole."
        )
    for package in description.required_packages:
        if not find_spec(package):
            raise SettingsError(f"{name} needs the package {package}; install it.")
    if settings.learner == "sparse_adam" and not description.is_user_defined:
        raise SettingsError(f"learner=sparse_adam needs sparse gradients, which {name} lacks.")
    if dataset is None and needs_knowledge_graph(config):
        raise SettingsError(f"{name} needs a knowledge graph, so it takes only --dataset.")
    return config


def load_dataset(
    description: ModelDescription, settings: Settings, name: str, loading: Loading
) -> DancerDataset:
    """Load a dataset's atomic files. RecBole's defaults for this model choose the fields."""
    config = config_for(description, settings, name)
    with isolated_run_state(config), explain_recbole_errors(config.model_class):
        return dataset_from_files(config, loading)


def train_in_recbole(untrained: Fit, loaded: DancerDataset | None) -> Fit:
    """Return a copy of the fit whose model RecBole has trained.

    `loaded` is the dataset that the log came from, or None if it did not come from atomic files.
    """
    weighted_log = untrained.weighted_log
    dataset_name = loaded.dataset_name if loaded else None
    config = config_for(untrained.description, untrained.settings, dataset_name)
    fit = RecBoleFit(
        untrained.description,
        settings_of(config),
        weighted_log,
        untrained.roles,
        untrained.user_settings,
        stock_metric,
    )
    if len(fit.roles) > _MIN_ROWS_TO_COLLECT:
        gc.collect()  # RecBole's loaders refer to themselves, so the rows of earlier fits linger.
    with isolated_run_state(config), explain_recbole_errors(config.model_class):
        if loaded:
            dataset = dataset_from_loaded(loaded, config, weighted_log)
        else:
            dataset = dataset_from_log(config, weighted_log)
        dataset.roles = fit.roles
        train_data, valid_data, _ = data_preparation(config, dataset)
        module = config.model_class(config, train_data._dataset).to(config["device"])
        trainer = get_trainer(config["MODEL_TYPE"], config["model"])(config, module)
        fit.best_epoch = _run_trainer(trainer, train_data, valid_data, fit.description.name)
        fit.model = wrap_module(module, train_data._dataset)
        fit.add_forecast(forecast_power_of(module))
    return fit


def _run_trainer(trainer: DancerTrainer, train_data: Any, valid_data: Any, label: str) -> int:
    """Train with a progress bar, restore the best epoch's parameters, and return its number."""
    stops_early = bool(valid_data) and 0 < trainer.eval_step < trainer.epochs
    best_epoch = trainer.epochs

    def record_best_epoch(epoch_index: int, valid_score: float) -> None:
        nonlocal best_epoch
        if trainer.cur_step == 0:  # It counts the validations since the best one.
            best_epoch = epoch_index + 1

    with progress_bar(label, trainer.epochs, "epoch") as bar:
        trainer.after_epoch = bar.update
        trainer.fit(
            train_data,
            valid_data if stops_early else None,
            verbose=False,
            saved=stops_early,
            callback_fn=record_best_epoch,
        )
    trainer.restore_best()
    return best_epoch


class RecBoleFit(Fit):
    """A fit whose model may be a torch module, which is saved as arrays that rebuild it."""

    def _detached(self, before: int) -> tuple[Model, dict[str, Any]]:
        """Return `ranker` as it would be after saving and loading, and the details to save."""
        trained = self.ranker
        if isinstance(trained, ItemToItem):
            return trained, {ITEM_TO_ITEM: True}
        if not isinstance(trained, RecBoleModel):
            return trained, {}
        saved = export_module(trained.module, trained.dataset, self.repeatable_settings(), before)
        module_class = type(trained.module)
        rebuilt = RebuiltModel(module_class, saved)
        # A user's class may keep some of what it learns where saving does not reach.
        if self.description.is_user_defined and not self._have_same_scores(trained, rebuilt):
            saved.details[IS_UNFAITHFUL] = True
            logger.warning("%s", unfaithful_model_error(self.description.name))
            rebuilt = RebuiltModel(module_class, saved)  # This one refuses to score.
        return rebuilt, saved.details

    def _have_same_scores(self, trained: RecBoleModel, rebuilt: RebuiltModel) -> bool:
        """Return whether a model and its rebuilt copy agree on some of the training rows."""
        rows = self.training_rows[:_ROWS_TO_CHECK]
        log = self.data.log.take(rows)
        columns = (log.user + 1, log.item + 1, self.data.period_bin[rows], log.time_or_zero)
        trained = copy.copy(trained)
        trained.recent_items = rebuilt.recent_items  # The saved lists may have held-out items too.
        try:
            expected = trained.predict(*columns)
            actual = rebuilt.predict(*columns)
        except NotImplementedError:
            return True
        return np.allclose(expected, actual, rtol=1e-3, atol=1e-4, equal_nan=True)
