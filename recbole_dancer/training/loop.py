"""The training loop of our own models, with RecBole's rule for stopping early."""

import copy

import numpy as np

from recbole_dancer.data.splits import Part
from recbole_dancer.evaluation.metrics.names import smaller_is_better
from recbole_dancer.models.abilities import train_in_steps
from recbole_dancer.progress import progress_bar
from recbole_dancer.threads import blas_threads
from recbole_dancer.training.fit import Fit


def train_on_arrays(fit: Fit) -> None:
    """Train one of our models without RecBole, and leave it in `fit` as at its best epoch."""
    description = fit.description
    settings = fit.settings
    assert description.model_class is not None
    fit.model = description.model_class()
    fit.best_epoch = settings.epochs
    model_settings = description.model_settings(settings.to_config())

    stops_early = description.stops_early(settings) and Part.VALID in fit.roles
    gain_sign = -1 if smaller_is_better(settings.valid_metric) else 1
    best_score = -np.inf
    best_state = None
    validations_without_gain = 0
    with (
        blas_threads(settings.n_threads),
        progress_bar(description.name, settings.epochs, "epoch") as bar,
    ):
        for epoch, _ in enumerate(train_in_steps(fit.model, fit.training_set, model_settings), 1):
            bar.update()
            if not stops_early or epoch % settings.eval_step != 0:
                continue
            score = gain_sign * fit.stopping_score()
            if score >= best_score:
                best_score = score
                best_state = copy.deepcopy(fit.model.state)  # The solver goes on changing it.
                fit.best_epoch = epoch
                validations_without_gain = 0
            else:
                validations_without_gain += 1
                if validations_without_gain > settings.stopping_step:
                    break
    if best_state is not None:
        fit.model.state = best_state
