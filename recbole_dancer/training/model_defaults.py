"""What a run derives from a model's name or description."""

from typing import TypeAlias

import numpy as np

from recbole_dancer.dancer.losses import Loss, loss_named
from recbole_dancer.errors import SettingsError, unknown_name
from recbole_dancer.models.contract import MODELS
from recbole_dancer.models.description import ModelDescription
from recbole_dancer.models.search_space import Candidate
from recbole_dancer.training.known_names import stock_models, stock_names

ModelRef: TypeAlias = str | type  # A name, a RecBole model class, or a subclass of `Model`.

# RecBole's defaults take hundreds of small steps. These settings reach the same place sooner.
_GRADIENT_START = {"learning_rate": 0.01, "epochs": 60}
_STEPS_PER_EPOCH = 20
_MIN_BATCH_SIZE = 256
_MAX_BATCH_SIZE = 4096
# A ranker idles for a few epochs before it learns, and must not be stopped there.
_PATIENCE = {"rating": 3, "ranking": 8}


def check_model_name(name: str) -> None:
    """Raise `SettingsError` unless the name is that of one of our models or of RecBole's."""
    if MODELS.find(name) is None and name.lower() not in stock_models():
        error = unknown_name("model", name, [*stock_names(), *(model.name for model in MODELS)])
        raise SettingsError(f"{error} A class of your own is given as FILE.py:NAME.")


def losses_to_compare(description: ModelDescription, task: str) -> list[type[Loss]]:
    """Return the losses under which `compare` enters a model for this task."""
    losses = [loss_named(name) for name in description.losses]
    return [loss for loss in losses if description.accepts(loss, task)]


def search_start(description: ModelDescription, task: str, n_rows: int) -> Candidate:
    """Return the settings from which a comparison begins to tune a model.

    They are empty for our own models, whose defaults are a good start already.
    """
    if description.model_class is not None or not description.is_iterative:
        return {}
    batch_size = int(np.clip(n_rows // _STEPS_PER_EPOCH, _MIN_BATCH_SIZE, _MAX_BATCH_SIZE))
    start = {**_GRADIENT_START, "train_batch_size": batch_size, "stopping_step": _PATIENCE[task]}
    return {key: value for key, value in start.items() if key not in description.defaults}
