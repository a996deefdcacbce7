"""The rows, splits and yardstick that all models of a comparison share."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recbole_dancer.catalog import FACTOR_MODELS, OWN_MODELS
from recbole_dancer.data.splits import Part, split_log
from recbole_dancer.errors import SettingsError
from recbole_dancer.metrics.estimates import MIN_EFFECTIVE_ROWS, effective_sample_size
from recbole_dancer.propensity.held_out import HeldOut
from recbole_dancer.settings import Settings
from recbole_dancer.training.experiment import DEFAULT_MODEL, Experiment

logger = logging.getLogger(__name__)

_RATING_METRICS = ["MSE", "RMSE", "MAE", "ACC", "SNIPSMSE", "SNIPSMAE"]
# RecBole's defaults take hundreds of small steps. These reach the same place sooner.
_GRADIENT_START = {"learning_rate": 0.01, "epochs": 60}
# A ranker idles for a few epochs before it learns, and must not be stopped there.
_PATIENCE = {"rating": 3, "ranking": 8}
_STEPS_PER_EPOCH, _BATCH_SIZES = 20, (256, 4096)


@dataclass(frozen=True)
class LogBenchmark:
    main: Experiment
    beside: Experiment | None  # a random split, shown next to a split by time
    tuning: Experiment  # `main`, less the rows that `beside` tests on
    settings: Settings
    metric: str  # every model is tuned and picked by it

    @classmethod
    def of(cls, opened: Experiment, reference_date: object = None) -> "LogBenchmark":
        main = _by_time(opened)
        if main.given.get("train_on_valid") or len(np.unique(main.data.split.part)) < len(Part):
            raise SettingsError(
                "compare needs training, validation and test rows, and this split lacks a part. "
                "Give more rows or a share to each part of eval_args.split, and unset "
                "train_on_valid."
            )
        config = main.config(DEFAULT_MODEL)
        settings = main.settings(DEFAULT_MODEL)
        shared: dict[str, Any] = {"task": settings.task, "valid_metric": _metric(main, settings)}
        if settings.task == "rating":
            shared["metrics"] = _RATING_METRICS
        else:
            shared["existing_items_only"] = True  # our models know births, so all get to
            if reference_date is not None:
                shared["reference_date"] = reference_date
        main = replace(main, given={**shared, **main.given})
        beside, tuning, split = None, main, main.data.split
        if split.by_time and main.dataset.given_part is None:
            at_random = {"split": {"RS": [0.8, 0.1, 0.1]}, "order": "RO", "group_by": "user"}
            beside = main.resplit(split_log(main.data.log, at_random, config["seed"]))
            part = np.where(beside.data.split.part == Part.TEST, Part.TEST, split.part)
            tuning = main.resplit(replace(split, part=part.astype(np.int8)))
        return cls(main, beside, tuning, settings, str(main.given["valid_metric"]).lower())

    @property
    def experiments(self) -> list[Experiment]:
        return [self.main, self.tuning, self.beside] if self.beside else [self.main]

    def fixed(self, model: str, debias: str) -> dict[str, Any]:
        """A contender's own settings. Keys that only factor models take are kept from the rest."""
        fixed: dict[str, Any] = {"debias": debias}
        if model not in FACTOR_MODELS:
            fixed.update(
                {key: None for key in ("solver", "age_correction") if key in self.main.given}
            )
        elif debias == "naive" and "age_correction" in self.main.given:
            fixed["age_correction"] = False
        return fixed

    def start(self, model: str) -> dict[str, Any]:
        if (
            model in OWN_MODELS
            or self.main.config(model, self.fixed(model, "naive"))["MODEL_TYPE"].name
            == "TRADITIONAL"
        ):
            return {}
        batch = int(np.clip(self.main.data.training.sum() // _STEPS_PER_EPOCH, *_BATCH_SIZES))
        patience = _PATIENCE[str(self.settings.task)]
        return {**_GRADIENT_START, "train_batch_size": batch, "stopping_step": patience}


def _by_time(experiment: Experiment) -> Experiment:
    """A split by time, unless the user chose another or the log has no times."""
    asked = experiment.given.get("eval_args", {})
    ready_made = experiment.dataset.given_part is not None
    if ready_made or experiment.data.log.time is None or "order" in asked:
        return experiment
    experiment = replace(
        experiment, given={**experiment.given, "eval_args": {**asked, "order": "TO"}}
    )
    config = experiment.config(DEFAULT_MODEL)
    return experiment.resplit(split_log(experiment.data.log, config["eval_args"], config["seed"]))


def _metric(experiment: Experiment, settings: Settings) -> str:
    plain = (
        "MSE"
        if settings.task == "rating"
        else f"NDCG@{experiment.config(DEFAULT_MODEL)['topk'][0]}"
    )
    valid = HeldOut(experiment.selection, settings, experiment.data.split.rows(Part.VALID))
    if (effective := effective_sample_size(valid.weight)) >= MIN_EFFECTIVE_ROWS:
        return f"SNIPS{plain}"
    logger.warning(
        "The weights leave %.0f effective validation rows, too few to choose by, so models are "
        "tuned and picked on plain %s.", effective, plain,
    )  # fmt: skip
    return plain
