"""How a rating model uses logged propensities by default: in `fit`, `run` and RecBole's loop.

The default `weight_power` is low because estimated propensities are noisy. Logged ones are exact,
so there the full weights of Equation 8 compete with weaker ones on held-out training rows.
"""

from recbole_dancer.dancer.losses import Dancer, loss_named
from recbole_dancer.dancer.propensity.estimators.logged import Logged
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.experiments.tuning.tuning import search_space, tune_power
from recbole_dancer.models.search_space import Candidate
from recbole_dancer.notices import logger
from recbole_dancer.training.model_defaults import ModelRef


def choose_loss(experiment: Experiment, model: ModelRef) -> Candidate:
    """Return the `debias` for logged propensities: DANCER's, unless the user or the model has one.

    It is empty if the log has none, or if this is no rating model that takes weights.
    """
    settings = experiment.settings(model)
    can_use_them = settings.task == "rating" and describe_model(model).takes_weights
    if not (can_use_them and experiment.weighted_log.training_estimator(settings) is Logged):
        return {}
    keeps_its_loss = (
        "debias" in experiment.user_settings
        or loss_named(settings.debias).weighted
        or experiment.data.log.is_impression_log  # The chance of a click needs no weights.
    )
    return {"debias": settings.debias if keeps_its_loss else Dancer.name}


def choose_weighting(experiment: Experiment, model: ModelRef) -> Candidate:
    """Return the setting of `choose_loss`, with the best `weight_power` if that is still open."""
    chosen = choose_loss(experiment, model)
    if not chosen or "weight_power" in experiment.user_settings:
        return chosen
    loss = loss_named(chosen["debias"])
    # Full weights are part of what such a method is, as with IPS and the doubly robust loss.
    is_defined_by_weights = {"debias", "weight_power"} <= describe_model(model).defaults.keys()
    if not loss.weighted or loss.weight_power is not None or is_defined_by_weights:
        return chosen
    logger.info(
        "Finding how strongly to weight by the propensities. Set weight_power to skip this."
    )
    # As in any tuning, a factor model also corrects its offsets under the full weights.
    for key, value in search_space(experiment, model, chosen).fixed.items():
        if key not in experiment.user_settings:
            chosen = {**chosen, key: value}
    return tune_power(experiment, model, chosen)
