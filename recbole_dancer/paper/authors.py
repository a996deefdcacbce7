"""The settings that the paper's authors published with their code (github.com/BetsyHJ/DANCER)."""

import math

import numpy as np

from recbole_dancer.dancer.losses import propensities_for_loss
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.models.search_space import Candidate
from recbole_dancer.settings import UserSettings

RECIPE: Candidate = {
    "solver": "adam",
    "epochs": 500,
    "stopping_step": 9,  # it stops at the tenth epoch without a gain
    "train_batch_size": 512,
    "reg_weight": 0.0,
    "initial_offset": 0.0,
}

# The learning rate and the weight decay, by model and loss.
TRUTH = (1e-2, 1e-3)
# They stop on a loss that a few rows decide, at any of dozens of epochs. After so many batches the
# truth is nearest to their published log, in its drift and in how it rates rare items.
TRUTH_STEPS = 2200
TABLE_3 = {
    ("MF", "naive"): (1e-2, 1e-4),
    ("TMF", "naive"): (1e-2, 1e-4),
    ("MF", "static"): (1.0, 1e-4),
    ("TMF", "static"): (1e-3, 1e-1),
    ("MF", "dancer"): (1e-4, 1e-3),
    ("TMF", "dancer"): (1e-4, 1e-3),
}


def truth_settings(
    experiment: Experiment, loss: Candidate, user_settings: UserSettings
) -> Candidate:
    batches = math.ceil(experiment.data.is_training.sum() / RECIPE["train_batch_size"])
    length = {"epochs": max(1, round(TRUTH_STEPS / batches)), "eval_step": 0}
    return settings(experiment, loss, TRUTH, user_settings) | (
        {} if "epochs" in user_settings else length
    )


def settings(
    experiment: Experiment, loss: Candidate, rates: tuple[float, float], user_settings: UserSettings
) -> Candidate:
    """Less the keys that are `given`. They decay against weights 1 / p, and ours have mean 1."""
    fitted = propensities_for_loss(experiment.weighted_log, experiment.settings("TMF", loss))
    mean_weight = 1.0 if fitted is None else np.mean(1 / fitted.values[experiment.data.is_training])
    if fitted and fitted.estimator.is_static:  # their p is the item's share of all rows
        mean_weight = len(np.unique(experiment.data.log.item[experiment.data.is_training]))
    own = {**RECIPE, "learning_rate": rates[0], "weight_decay": float(rates[1] / mean_weight)}
    return {key: value for key, value in own.items() if key not in user_settings}
