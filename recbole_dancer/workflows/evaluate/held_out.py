"""Scoring files of lists or predictions on the test rows, with the evaluator that `run` uses."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from recbole_dancer.data.splits import Part
from recbole_dancer.errors import LogError
from recbole_dancer.evaluation.evaluator import Evaluator
from recbole_dancer.evaluation.listing import mark_unlistable
from recbole_dancer.evaluation.metrics.ranking import UNRANKED
from recbole_dancer.evaluation.responses import Responses
from recbole_dancer.evaluation.scores import MetricValues, ModelEvaluation
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.experiments.weight_summary import Weights, describe_weights
from recbole_dancer.io.readers.external import ExternalOutput
from recbole_dancer.notices import logger
from recbole_dancer.settings import Settings
from recbole_dancer.workflows.evaluate.matching import match_lists, match_predictions


@dataclass(frozen=True)
class SystemScores:
    """One file's scores. It has none on the validation rows."""

    evaluation: ModelEvaluation
    n_missing_lists: int = 0  # test users for whom it has no list, counted in each window


NO_SCORES = SystemScores(ModelEvaluation(MetricValues(), MetricValues()))


def score_on_test_rows(
    experiment: Experiment, settings: Settings, outputs: Mapping[str, ExternalOutput]
) -> tuple[dict[str, SystemScores], Weights]:
    """Return each file's scores on the test rows by name, and a summary of those rows' weights."""
    evaluator = experiment.evaluator(settings)
    test_rows = evaluator.counted_rows(Part.TEST)
    if len(test_rows) == 0:
        raise LogError("No test row is a click, so there is nothing to score lists on.")
    scores = {name: _score_file(evaluator, name, output) for name, output in outputs.items()}
    return scores, describe_weights(experiment, settings, test_rows)


def _score_file(evaluator: Evaluator, name: str, output: ExternalOutput) -> SystemScores:
    """Score one file on the test rows, with those of cold-start users apart."""
    splitter = evaluator.splitter
    targets = evaluator.targets
    is_test = targets.part == Part.TEST
    test_log = splitter.data.log.take(targets.row[is_test])
    responses = evaluator.blank_responses()

    n_missing_lists = 0
    if evaluator.settings.task == "rating":
        responses.value[is_test] = match_predictions(test_log, output, splitter.data.scale, name)
    else:
        window = splitter.test_window_numbers(targets.time[is_test])
        if window is None:
            window = np.ones(len(test_log), int)
        matched = match_lists(test_log, window, output, k=responses.lists.shape[1], name=name)
        responses.value[is_test] = matched.ranks
        responses.lists[is_test] = matched.lists
        n_missing_lists = matched.n_missing
        _count_unlistable_as_misses(evaluator, responses, name)

    test = evaluator.score_targets(responses, is_test & targets.is_counted)
    cold_start = evaluator.score_targets(responses, is_test & ~targets.is_counted)
    losses = evaluator.loss_by_rating(responses)
    evaluation = ModelEvaluation(MetricValues(), test, loss_by_rating=losses, new_users=cold_start)
    return SystemScores(evaluation, n_missing_lists)


def _count_unlistable_as_misses(evaluator: Evaluator, responses: Responses, name: str) -> None:
    """Unrank the targets that `recommend` could not list, and warn if the file lists such items.

    Those are mainly seen items, unless `repeatable` is set. `responses` is changed in place.
    """
    splitter = evaluator.splitter
    target_items = splitter.data.log.item[evaluator.targets.row] + 1
    # Column 0 is each target's item, and the other columns are the list that it was ranked in.
    items = np.column_stack([target_items, responses.lists])
    is_unlistable = mark_unlistable(splitter, items, evaluator.settings.repeatable)
    responses.value[is_unlistable[:, 0]] = UNRANKED

    _, one_target_per_list = np.unique(responses.query, return_index=True)
    n_unlistable = is_unlistable[one_target_per_list, 1:].sum()
    if n_unlistable:
        logger.warning(
            "%s lists %d items that their user had seen before the test, which count as misses. "
            "Leave them out, or set --repeatable=true.",
            name,
            n_unlistable,
        )
