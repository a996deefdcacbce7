"""The settings that the paper's authors published with their code (github.com/BetsyHJ/DANCER)."""

import math
from typing import NamedTuple

import numpy as np

from recbole_dancer.dancer.losses import propensities_for_loss
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.models.search_space import Candidate
from recbole_dancer.paper.methods import unless_set_by_user
from recbole_dancer.settings import UserSettings


class AdamRates(NamedTuple):
    learning_rate: float
    weight_decay: float


RECIPE: Candidate = {
    "solver": "adam",
    "epochs": 500,
    "stopping_step": 9,  # it stops at the tenth epoch without a gain
    "train_batch_size": 512,
    "reg_weight": 0.0,
    "initial_offset": 0.0,
}

# By model and loss.
TABLE_3 = {
    ("MF", "naive"): AdamRates(1e-2, 1e-4),
    ("TMF", "naive"): AdamRates(1e-2, 1e-4),
    ("MF", "static"): AdamRates(1.0, 1e-4),
    ("TMF", "static"): AdamRates(1e-3, 1e-1),
    ("MF", "dancer"): AdamRates(1e-4, 1e-3),
    ("TMF", "dancer"): AdamRates(1e-4, 1e-3),
}

# For the model that supplies the simulation's true ratings.
_TRUTH_RATES = AdamRates(1e-2, 1e-3)
# They stop on a loss that a few rows decide, at any of dozens of epochs. After this many batches
# the truth is nearest to their published log, in its drift and in how it rates rare items.
_TRUTH_BATCHES = 2200


def training_settings(
    experiment: Experiment, loss_settings: Candidate, rates: AdamRates, user_settings: UserSettings
) -> Candidate:
    """Return the authors' settings for one method, without the keys that the user has set.

    Their weight decay acts against weights 1 / p, and ours have mean 1, so it is rescaled.
    """
    weight_decay = float(rates.weight_decay / _mean_inverse_propensity(experiment, loss_settings))
    settings = {**RECIPE, "learning_rate": rates.learning_rate, "weight_decay": weight_decay}
    return unless_set_by_user(settings, user_settings)


def truth_settings(
    experiment: Experiment, loss_settings: Candidate, user_settings: UserSettings
) -> Candidate:
    """Return the authors' settings for the model that supplies the simulation's true ratings."""
    settings = training_settings(experiment, loss_settings, _TRUTH_RATES, user_settings)
    if "epochs" in user_settings:
        return settings
    batches_per_epoch = math.ceil(experiment.data.is_training.sum() / RECIPE["train_batch_size"])
    epochs = max(1, round(_TRUTH_BATCHES / batches_per_epoch))
    return {**settings, "epochs": epochs, "eval_step": 0}


def _mean_inverse_propensity(experiment: Experiment, loss_settings: Candidate) -> float:
    """Return the mean weight that the authors' code gives to a training row under this loss."""
    settings = experiment.settings("TMF", loss_settings)
    fitted = propensities_for_loss(experiment.weighted_log, settings)
    if fitted is None:
        return 1.0
    data = experiment.data
    if fitted.estimator.is_static:
        # Their p is the item's share of all rows, whose inverse averages to the number of items.
        return len(np.unique(data.log.item[data.is_training]))
    return float(np.mean(1 / fitted.values[data.is_training]))
