"""The one choice in RecBole's own loop that takes trial fits, and so cannot be the plugin's."""

import functools
from collections.abc import Callable
from typing import Any

from recbole_dancer.evaluation.splitters import Holdout
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.experiments.tuning.logged_weights import choose_weighting
from recbole_dancer.plugin.configuration import RunConfig, settings_of, takes_over
from recbole_dancer.plugin.data.dataset import DancerDataset
from recbole_dancer.plugin.patching import wrap
from recbole_dancer.settings import UserSettings


@functools.cache
def attach() -> None:
    """Make RecBole's `create_dataset` settle how logged propensities are used, as `run` does."""
    wrap(DancerDataset, "__init__", _load_and_choose_weighting)


def _load_and_choose_weighting(
    original: Callable[..., None], dataset: DancerDataset, config: Any, *args: Any
) -> None:
    """Load a dataset. If it has propensities, put the chosen weighting in the config."""
    original(dataset, config, *args)
    is_recboles_loop = takes_over(config) and not isinstance(config, RunConfig)
    if not is_recboles_loop or dataset.log.propensity is None:
        return
    resolved = settings_of(config)
    protocol = {"task": resolved.task, "eval_args": resolved.eval_args.to_config()}
    user_settings = UserSettings.parse(config.external_config_dict | protocol)
    splitter = Holdout.from_split(dataset.weighted_log)
    experiment = Experiment(splitter, user_settings, source={}, load_seconds=0, dataset=dataset)
    chosen = choose_weighting(experiment, config.model_class)
    if any(config[key] != value for key, value in chosen.items()):
        settings = experiment.settings(config.model_class, chosen)
        for key in (*chosen, "stop_unweighted"):  # That one follows the loss.
            config[key] = settings.get(key)
