"""The rows, splits and yardstick that all models of a comparison share."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from recbole_dancer.arrays import Ints
from recbole_dancer.config.settings import Settings
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.data.splits import Part, Split, inner_split
from recbole_dancer.errors import SettingsError
from recbole_dancer.evaluation.estimates import MIN_EFFECTIVE_ROWS
from recbole_dancer.evaluation.names import RATING_METRICS, parts
from recbole_dancer.models.search_space import Candidate
from recbole_dancer.plugin.specs import spec_of
from recbole_dancer.tuning.comparison import ModelConfig
from recbole_dancer.tuning.experiment import DEFAULT_MODEL, Experiment
from recbole_dancer.tuning.search import Tuning
from recbole_dancer.tuning.trials import can_use_folds
from recbole_dancer.tuning.tuning import tune
from recbole_dancer.workflows.scores import Scores, Tested, gradient_start

logger = logging.getLogger(__name__)

_RATING_METRICS = ["MSE", "RMSE", "MAE", "ACC", "SNIPSMSE", "SNIPSMAE"]
_LABEL_METRICS = ["MSE", "AUC", "LogLoss", "SNIPSMSE", "SNIPSAUC", "SNIPSLogLoss"]
# With fewer, ranking repeats would only fill the other models' lists with what users have had.
_MANY_REPEATS = 0.1


@dataclass(frozen=True)
class LogBenchmark:
    main: Experiment
    at_random: Experiment | None  # a random split, shown next to a split by time
    tuning: Experiment  # a split of the training rows, less those that `at_random` tests on
    settings: Settings
    metric: str  # every model is tuned and picked by it

    scores_type: ClassVar[type] = Tested

    @classmethod
    def of(cls, opened: Experiment, contenders: Sequence[ModelConfig]) -> "LogBenchmark":
        main = _by_time(opened)
        if main.given.get("train_on_valid") or not all(
            part in main.data.split.part for part in Part
        ):
            raise SettingsError(
                "compare needs training, validation and test rows, and this split lacks a part. "
                "Give more rows or a share to each part of eval_args.split, and unset "
                "train_on_valid."
            )
        settings = main.settings(DEFAULT_MODEL)
        shared: dict[str, Any] = {
            "task": settings.task,
            "valid_metric": _metric(main, settings, contenders),
        }
        if settings.task == "rating":
            shared["metrics"] = _LABEL_METRICS if main.data.has_labels else _RATING_METRICS
        else:
            shared["existing_items_only"] = True  # our models know births, so all get to
        main = replace(main, given={**shared, **main.given})
        if any(spec_of(contender.model).reads_sequences for contender in contenders):
            main = _with_common_candidates(main)
        at_random, split = None, main.data.split
        if split.by_time and main.dataset.given_part is None:
            shuffled = {"split": {"RS": [0.8, 0.1, 0.1]}, "order": "RO", "group_by": "user"}
            at_random = main.split_by(shuffled)
            assert main.data.repeats is not None
            tested = main.data.repeats.whole_cells(at_random.data.split.part == Part.TEST)
            part = np.where(tested, Part.TEST, split.assigned)
            split = Split(part.astype(np.int8), by_time=True, cut=split.cut)
        validation = main.data.split.rows(Part.VALID)
        tuning = main.resplit(inner_split(main.data.log, split, validation, settings.seed))
        return cls(main, at_random, tuning, settings, str(main.given["valid_metric"]).lower())

    def fit_propensities(self, contenders: Sequence[ModelConfig]) -> None:
        """Now, so that worker processes do not each repeat it."""
        losses = {"naive", *(c.fixed["debias"] for c in contenders if spec_of(c.model).weighs_rows)}
        for experiment in filter(None, (self.main, self.tuning, self.at_random)):
            for debias in losses:
                experiment.fit_propensities(
                    DEFAULT_MODEL, {"debias": debias, "age_correction": None}
                )

    def tune(self, contender: ModelConfig, earlier: Tuning | None) -> Tuning:
        # One thread each: the workers use the cores, and the result is the same on any machine.
        fixed = {**contender.fixed, "threads": 1}
        spec, task = spec_of(contender.model), str(self.settings.task)
        start = gradient_start(spec, task, self.main.data.training.sum())
        start = earlier.best if earlier else start
        # The validation rows pick the winner, so the search does not see them.
        space = self.main.search_space(contender.model, fixed)
        on_folds = can_use_folds(self.main, space) and self.metric in RATING_METRICS
        experiment = self.main if on_folds else self.tuning
        return tune(experiment, contender.model, fixed, start, resume=earlier is not None)

    def test(self, contender: ModelConfig, settings: Candidate, seed: int) -> Tested:
        model, settings = contender.model, {**settings, "seed": seed}
        fit, at_random = self.main.fit(model, settings), Scores()
        valid, test = Scores.of(fit.evaluate(Part.VALID)), Scores.of(fit.evaluate(Part.TEST))
        if self.at_random and not fit.spec.reads_sequences:
            at_random = Scores.of(self.at_random.fit(model, settings).evaluate(Part.TEST))
        return Tested(valid, test, at_random, fit.best_epoch)

    def effective_rows(self, part: Part, metric: str) -> float:
        return self.main.effective_rows(part, metric)

    @property
    def tests_later_choices(self) -> bool:
        """Whether lists are tested on what users chose after a date that all share."""
        data = self.main.data
        is_dated = data.split.cut is not None and not data.test_is_random
        return self.settings.task == "ranking" and is_dated and not parts(self.metric)[0]

    @property
    def tested_rows(self) -> Ints:
        return self.main.data.split.rows(Part.TEST)


def _by_time(experiment: Experiment) -> Experiment:
    """A split by time, unless the user chose another or the log has no times."""
    asked = experiment.given.get("eval_args", {})
    ready_made = experiment.dataset.given_part is not None
    if ready_made or experiment.data.log.time is None or "order" in asked:
        return experiment
    experiment = replace(
        experiment, given={**experiment.given, "eval_args": {**asked, "order": "TO"}}
    )
    return experiment.split_by(experiment.config(DEFAULT_MODEL)["eval_args"])


def _with_common_candidates(experiment: Experiment) -> Experiment:
    """RecBole's sequence models bring their own rules for what is ranked, which all must share."""
    given, usual = dict(experiment.given), experiment.config(DEFAULT_MODEL)
    given["eval_args"] = {**given.get("eval_args", {}), "mode": usual["eval_args"]["mode"]}
    if usual["task"] == "ranking" and "repeatable" not in given:
        given["repeatable"] = bool((share := _repeat_share(experiment.data)) >= _MANY_REPEATS)
        if given["repeatable"]:
            logger.warning(
                "%.0f%% of the validation rows repeat an item, which a sequence model can rank, so "
                "every model may. For lists of new items alone, set repeatable=false.", 100 * share,
            )  # fmt: skip
    return replace(experiment, given=given)


def _repeat_share(data: SplitLog) -> float:
    pair = data.log.user.astype(np.int64) * data.log.n_items + data.log.item
    return float(np.isin(pair[data.split.rows(Part.VALID)], pair[data.training]).mean())


def _metric(experiment: Experiment, settings: Settings, contenders: Sequence[ModelConfig]) -> str:
    all_predict = all(spec_of(each.model).predicts_labels for each in contenders)
    plain = (
        ("MSE" if all_predict else "AUC")  # a maker of lists gives an order, and no chance
        if settings.task == "rating"
        else f"NDCG@{experiment.config(DEFAULT_MODEL)['topk'][0]}"
    )
    if settings.task == "ranking" and experiment.data.log.propensity is None:
        return plain  # estimated exposure would favour a model that lists what nobody picks
    if (effective := experiment.effective_rows(Part.VALID, f"SNIPS{plain}")) >= MIN_EFFECTIVE_ROWS:
        return f"SNIPS{plain}"
    logger.warning(
        "The weights leave %.0f effective validation rows, too few to choose by, so models are "
        "tuned and picked on plain %s.", effective, plain,
    )  # fmt: skip
    return plain
