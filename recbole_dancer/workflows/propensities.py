"""`propensities`: every row's part and weights, for use in another system."""

import numpy as np
import pandas as pd

from recbole_dancer.dancer.losses import inverse_weights, propensities_for_loss
from recbole_dancer.dancer.propensity.held_out import HeldOutWeights
from recbole_dancer.data.splits import LEFT_OUT, Part
from recbole_dancer.experiments import summary
from recbole_dancer.experiments.experiment import DEFAULT_MODEL, Experiment
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.io.output.folders import OutputFiles
from recbole_dancer.io.user_classes import import_user_class
from recbole_dancer.provenance import recording
from recbole_dancer.results import ConfigValues, PropensitySummary
from recbole_dancer.settings import Settings
from recbole_dancer.workflows.result import Result

FILES = OutputFiles("propensities", ["rows.csv"])

_PARTS: dict[int, str] = {LEFT_OUT: "merged", **{part: part.name.lower() for part in Part}}


def export_propensities(source: DataSource, given: ConfigValues) -> Result[PropensitySummary]:
    """Return each row's part and weights, as `run` has them under the same settings."""
    with recording("propensities") as record:
        model = import_user_class(given.get("model", DEFAULT_MODEL))
        experiment = Experiment.open(source, model, given)
        settings = Settings.of(experiment.settings(model).stated)  # as for a model that weighs rows
        data, weighted_log = experiment.data, experiment.weighted_log
        log, split = data.log, data.split
        propensity, train_weight, eval_weight = np.full((3, len(log)), np.nan)
        for rows in filter(len, map(split.rows, (Part.VALID, Part.TEST))):
            held_out = HeldOutWeights(weighted_log, settings, rows)
            propensity[rows] = held_out.weighted_log.evaluation_propensities(settings).values[rows]
            eval_weight[rows] = held_out.weight
        train_weight[data.is_training] = 1
        if fitted := propensities_for_loss(weighted_log, settings):
            propensity[data.is_training] = own = fitted.values[data.is_training]
            train_weight[data.is_training] = inverse_weights(
                own, settings.weight_power, settings.weight_clip
            )
        weights = summary.describe_weights(experiment, settings, split.rows(Part.TEST))
        weights["training"] = summary.training_weights(experiment, settings)
        about = summary.describe_data(experiment)
    described = PropensitySummary(
        **record,
        task=str(settings.task),
        debias=settings.debias,
        data=about,
        weights=weights,
        seed=settings.seed,
    )
    frame = log.frame().assign(
        part=pd.Series(split.part).map(_PARTS),
        age_bin=data.age_bin,
        propensity=propensity,
        train_weight=train_weight,
        eval_weight=eval_weight,
    )
    windows = experiment.splitter.test_window_numbers(log.time_or_zero)
    if windows is not None:
        number = pd.Series(windows, dtype="Int64")
        frame["window"] = number.mask(number == 0)
    return Result(described, rows=frame)
