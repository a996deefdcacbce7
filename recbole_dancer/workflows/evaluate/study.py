"""The steps of `evaluate`, and its result."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Ints
from recbole_dancer.config.settings import Settings
from recbole_dancer.data.splits import Part
from recbole_dancer.errors import SettingsError
from recbole_dancer.evaluation.names import smaller_is_better
from recbole_dancer.evaluation.ranking import UNRANKED
from recbole_dancer.evaluation.ratings import Scale
from recbole_dancer.io.answers import Answers, read_answers
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.io.output import plain, write_result
from recbole_dancer.io.ownership import Outputs
from recbole_dancer.notices import recorded_warnings
from recbole_dancer.plugin import limits
from recbole_dancer.plugin.configuration import RunConfig, lists_repeats
from recbole_dancer.plugin.finished_answers import list_metrics, rating_metrics
from recbole_dancer.plugin.registration import register
from recbole_dancer.plugin.scoring import Imputation, reweighting_of, scored_ranks, scored_ratings
from recbole_dancer.plugin.tasks import asked_task, needs_all_ranks
from recbole_dancer.propensity.held_out import HeldOut
from recbole_dancer.report.evaluation import evaluation_page
from recbole_dancer.results import ConfigValues, EvaluationSummary, SystemSummary
from recbole_dancer.tuning.experiment import DEFAULT_MODEL, Experiment
from recbole_dancer.user_classes import imported
from recbole_dancer.versions import versions
from recbole_dancer.workflows import summary
from recbole_dancer.workflows.backtest.benchmark import Backtest
from recbole_dancer.workflows.backtest.plan import is_asked_for
from recbole_dancer.workflows.evaluate.matching import predictions_for, ranks_for
from recbole_dancer.workflows.scores import Exposure, Scores, Tested

logger = logging.getLogger(__name__)

FILES = Outputs("evaluate", ["report.html"])

_File: TypeAlias = str | Path | pd.DataFrame
Systems: TypeAlias = _File | Sequence[_File] | Mapping[str, _File]
_Judge: TypeAlias = Callable[[str, Answers], tuple[Tested, int]]  # with the lists that are missing

_ADDED_METRICS = {"rating": ["DRMSE", "DRMAE"], "ranking": []}


@dataclass(frozen=True, repr=False)
class EvaluationResult:
    summary: EvaluationSummary  # the contents of result.json

    def __repr__(self) -> str:
        return f"<EvaluationResult: {', '.join(m['name'] for m in self.summary['models'])}>"

    def write(self, folder: Path) -> None:
        (folder / "report.html").write_text(evaluation_page(self.summary), encoding="utf-8")
        write_result(folder, self.summary)


def evaluate_systems(
    source: DataSource, systems: Systems, task: str, given: ConfigValues, encoding: str | None
) -> EvaluationResult:
    """On the test rows that `run` has under the same settings."""
    started = time.perf_counter()
    register()
    with recorded_warnings() as warnings:
        if (asked := asked_task(given) or task) != task:
            raise SettingsError(f"These files are for task={task}, and the settings for {asked}.")
        limits.check_systems(len(systems := _named(systems)))
        role = "prediction" if task == "rating" else "rank"
        files = {
            name: read_answers(f, role, source.options, encoding) for name, f in systems.items()
        }
        model = imported(given.get("model", DEFAULT_MODEL))
        experiment = Experiment.open(source, model, {**given, "task": task})
        config, rows = experiment.config(model), experiment.data.split.rows(Part.TEST)
        settings = Settings.among(config.final_config_dict)
        if is_asked_for(experiment):
            backtest = Backtest.of(experiment, model)
            experiment, rows, judge = backtest.main, backtest.tested_rows, _in_backtest(backtest)
        else:
            if task == "ranking":
                limits.check_lists(config, len(rows))
            held_out = HeldOut(experiment.selection, settings, rows)
            config["metrics"] = [
                *config["metrics"],
                *_ADDED_METRICS[task] * ("metrics" not in given),
            ]
            judge = (_of_ratings if task == "rating" else _of_lists)(held_out, config)
        judged = {name: judge(name, answers) for name, answers in files.items()}
        data = summary.describe_data(experiment)
        weights = summary.evaluation_weights(experiment, settings, rows)
    headline = "snipsmse" if task == "rating" else f"ndcg@{config['topk'][0]}"
    present = next(iter(judged.values()))[0].test.metrics
    metric = str(given.get("valid_metric", headline)).lower()
    metric = metric if metric in present else next(iter(present))
    sign = 1 if smaller_is_better(metric) else -1
    order = sorted(judged, key=lambda name: sign * judged[name][0].test.metrics[metric])
    described: EvaluationSummary = {
        "command": "evaluate",
        "task": task,
        "metric": metric,
        "models": [_describe(name, *judged[name], judged[order[0]][0]) for name in order],
        "data": data,
        "weights": {
            "evaluation": weights,
            "effective_sample_size": weights["effective_sample_size"],
        },
        "warnings": warnings,
        "seconds": {"total": time.perf_counter() - started},
        "seed": settings.seed,
        "versions": versions(),
    }
    return EvaluationResult(plain(described))


def _named(systems: Systems) -> Mapping[str, _File]:
    """By each file's stem; those that share one also get their folder's name."""
    if isinstance(systems, Mapping):
        return systems
    files: list[Any] = list(systems) if isinstance(systems, list | tuple) else [systems]
    paths = [
        Path(f"frame {n}" if isinstance(f, pd.DataFrame) else f) for n, f in enumerate(files, 1)
    ]
    stems = [Path(path.name.removesuffix(".gz")).stem for path in paths]
    names = [
        stem if stems.count(stem) == 1 else f"{path.resolve().parent.name}/{stem}"
        for stem, path in zip(stems, paths, strict=True)
    ]
    for name, count in Counter(names).items():
        if count > 1:
            raise SettingsError(f"Two of the files are called {name}. Rename one.")
    return dict(zip(names, files, strict=True))


def _of_ratings(held_out: HeldOut, config: RunConfig) -> _Judge:
    data = held_out.selection.data
    tested, rating = data.log.take(held_out.rows), data.log.rating
    assert rating is not None
    scale = Scale.of(rating[data.training], rating)
    imputation = Imputation(held_out.selection, held_out.settings, data.training)

    def judge(name: str, answers: Answers) -> tuple[Tested, int]:
        predicted = predictions_for(tested, answers, scale, name)
        scored = scored_ratings(held_out, predicted, scale, lambda: imputation.of(held_out, None))
        metrics = rating_metrics(config, scored)
        return Tested(Scores(), Scores(metrics, scored.estimates(metrics))), 0

    return judge


def _of_lists(held_out: HeldOut, config: RunConfig) -> _Judge:
    for name in filter(needs_all_ranks, config["metrics"]):
        raise SettingsError(f"{name} needs every item's rank, which a list does not give.")
    data, k = held_out.selection.data, max(config["topk"])
    log, reweighting = data.log, reweighting_of(data.log, held_out.settings)
    tested, pair = log.take(held_out.rows), log.user.astype(np.int64) * log.n_items + log.item
    had = pair[np.isin(data.split.part, [Part.TRAIN, Part.VALID])]
    is_old = np.isin(pair[held_out.rows], had) & (not lists_repeats(config))
    counts = Counter((log.item[data.training] + 1).tolist())

    def judge(name: str, answers: Answers) -> tuple[Tested, int]:
        rank, lists, missing = ranks_for(tested, np.ones(len(tested), int), answers, k, name)
        first = np.unique(tested.user, return_index=True)[1]
        listed = (tested.user[first, None].astype(np.int64) * log.n_items + lists[first] - 1)[
            lists[first] > 0
        ]
        if (wasted := np.isin(listed, had).sum()) and not lists_repeats(config):
            logger.warning(
                "%s lists %d items that their user had before the test, which count as misses. "
                "Leave them out, or set repeatable=true.", name, wasted,
            )  # fmt: skip
        query: Ints = tested.user.astype(np.int64)
        scored = scored_ranks(held_out, query, np.where(is_old, UNRANKED, rank), reweighting)
        metrics = list_metrics(config, scored, lists[first], log.n_items + 1, counts)
        exposure = Exposure.of(scored, config["topk"][0])
        return Tested(Scores(), Scores(metrics, scored.estimates(metrics), exposure)), missing

    return judge


def _in_backtest(backtest: Backtest) -> _Judge:
    plan, k = backtest.plan, max(backtest.main.config(backtest.model)["topk"])
    tested = plan.targets.take(plan.is_tested)
    targets = backtest.main.data.log.take(tested.row)

    def judge(name: str, answers: Answers) -> tuple[Tested, int]:
        rank, lists = (
            np.full(len(plan.targets), UNRANKED),
            np.zeros((len(plan.targets), k), np.int32),
        )
        rank[plan.is_tested], lists[plan.is_tested], missing = ranks_for(
            targets, tested.window - plan.n_tests + 1, answers, k, name
        )
        test, new_users = (
            backtest.scores(rank, lists, plan.is_tested & (plan.targets.returning == returning))
            for returning in (True, False)
        )
        return Tested(Scores(), test, new_users=new_users), missing

    return judge


def _describe(name: str, own: Tested, missing: int, best: Tested) -> SystemSummary:
    described: SystemSummary = {
        "name": name,
        "test": own.test.metrics,
        "intervals": {"test": own.test.intervals},
        "test_minus_winner": summary.differences(own.test, best.test),
        "missing_users": missing,
        **summary.describe_lists(own),
    }
    return described
