"""Training one of our models on arrays, with RecBole's rule for stopping early."""

import copy

import numpy as np

from recbole_dancer.data.splits import Part
from recbole_dancer.evaluation.metrics.names import smaller_is_better
from recbole_dancer.models.abilities import train_in_steps
from recbole_dancer.progress import progress_bar
from recbole_dancer.threads import blas_threads
from recbole_dancer.training.fit import Fit


def train_on_arrays(fit: Fit) -> None:
    """Fill in the fit's model, as it was at its best epoch."""
    spec, settings = fit.description, fit.settings
    assert spec.model_class is not None
    fit.model, fit.best_epoch = spec.model_class(), settings.epochs
    validates = spec.stops_early(settings) and Part.VALID in fit.roles
    sign = -1 if smaller_is_better(settings.valid_metric) else 1
    best, best_state, waited = -np.inf, None, 0
    with blas_threads(settings.n_threads), progress_bar(spec.name, settings.epochs, "epoch") as bar:
        steps = train_in_steps(
            fit.model, fit.training_set, spec.model_settings(settings.to_config())
        )
        for epoch, _ in enumerate(steps, 1):
            bar.update()
            if not validates or epoch % settings.eval_step:
                continue
            if (score := sign * fit.stopping_score()) >= best:
                best, fit.best_epoch, waited = score, epoch, 0
                best_state = copy.deepcopy(fit.model.state)  # the solver goes on in place
            elif (waited := waited + 1) > settings.stopping_step:
                break
    fit.model.state = best_state or fit.model.state
