"""The backtest that all models of a study share. It scores the lists that `recommend` gives."""

import logging
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.config.settings import Settings
from recbole_dancer.data.ages import times
from recbole_dancer.data.splits import LEFT_OUT, Part, Split, date_split
from recbole_dancer.durations import as_length, in_words
from recbole_dancer.evaluation.estimates import Estimate, effective_sample_size
from recbole_dancer.evaluation.names import parts
from recbole_dancer.evaluation.ranking import UNRANKED, ScoredRanks
from recbole_dancer.evaluation.reweighting import Reweighting
from recbole_dancer.models.search_space import Candidate
from recbole_dancer.plugin import limits
from recbole_dancer.plugin.finished_answers import list_metrics
from recbole_dancer.plugin.fitting import Fit
from recbole_dancer.plugin.scoring import reweighting_of
from recbole_dancer.plugin.specs import ModelRef, spec_of
from recbole_dancer.propensity.held_out import HeldOut
from recbole_dancer.propensity.selection import Selection
from recbole_dancer.serving.recommender import lists_without_notices
from recbole_dancer.tuning.cache import ResultCache
from recbole_dancer.tuning.comparison import ModelConfig
from recbole_dancer.tuning.experiment import DEFAULT_MODEL, Experiment
from recbole_dancer.tuning.search import Tuning
from recbole_dancer.tuning.tuning import tune
from recbole_dancer.workflows.backtest.plan import Plan, returning_targets
from recbole_dancer.workflows.scores import Exposure, Scores, Tested, gradient_start

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listed:
    """One model's lists in every window."""

    rank: Ints  # of each target
    items: Ints  # (targets, k): the list that it was ranked in, by RecBole's ids and 0 if short
    coverage: list[float]  # of each test window with a returning user
    last_fit: Fit


@dataclass(frozen=True)
class Backtest:
    main: Experiment  # the whole log, divided at the first validation and the first test window
    model: ModelRef
    plan: Plan
    settings: Settings
    metric: str  # every model is tuned and picked by it
    weight: Floats  # of each target: 1 / exposure
    reweighting: Reweighting | None

    scores_type: ClassVar[type] = Tested

    @classmethod
    def of(cls, opened: Experiment, model: ModelRef = DEFAULT_MODEL) -> "Backtest":
        """The defaults of `model` decide the metrics."""
        config = opened.config(model)
        settings, log = Settings.among(config.final_config_dict), opened.data.log
        plan = Plan.of(opened, config, settings)
        limits.check_lists(config, len(plan.targets))
        shared: dict[str, Any] = {
            "task": "ranking",
            "valid_metric": f"NDCG@{config['topk'][0]}",
            "repeatable": False,  # or a sequence model would bring a rule of its own
            "existing_items_only": True,
            "once_per_pair": not plan.repeats,
        }
        given = {**shared, **opened.given, "horizon": as_length(plan.horizon)}
        given.pop("windows", None)
        split = date_split(times(log), [plan.windows[0].start, plan.windows[plan.n_tests].start])
        # No repeat is merged here: a later window's row must not stand for an earlier one's.
        main = replace(opened, given=given, selection=Selection(replace(opened.data, split=split)))
        reweighting = reweighting_of(log, settings)
        logger.info("Backtesting lists on %d windows of %s.", plan.n_tests, in_words(plan.horizon))
        metric = str(given["valid_metric"]).lower()
        weight = HeldOut(main.selection, settings, plan.targets.row).weight
        return cls(main, model, plan, settings, metric, weight, reweighting)

    @property
    def tests_later_choices(self) -> bool:
        """Unless the user asked for a weighted metric."""
        return not parts(self.metric)[0]

    @property
    def tested_rows(self) -> Ints:
        targets = self.plan.targets
        return np.sort(targets.row[targets.returning & self.plan.is_tested])

    def tune(self, contender: ModelConfig, earlier: Tuning | None) -> Tuning:
        # One thread each: the workers use the cores.
        fixed, spec = {**contender.fixed, "threads": 1}, spec_of(contender.model)
        start = gradient_start(spec, "ranking", self.main.data.training.sum())
        earlier = earlier if spec.weighs_rows else None  # each loss then gets the same search
        if earlier:
            start |= {key: value for key, value in earlier.best.items() if key != "epochs"}
        return self.settings_for(contender.model, fixed, start, resume=earlier is not None)

    def settings_for(
        self,
        model: ModelRef,
        fixed: Candidate,
        start: Candidate | None = None,
        resume: bool = False,
        cache: ResultCache | None = None,
        search: bool = True,
    ) -> Tuning:
        """From the tuning period. There a model that stops early also finds its epochs."""
        config = self.main.config(model, {**(start or {}), **fixed})
        stops_early = spec_of(model).stops_early and 0 < config["eval_step"] < config["epochs"]
        search = search and bool(self.main.search_space(model, fixed).stages)
        untuned = {k: v for k, v in (start or {}).items() if k not in self.main.given} | fixed
        if not (search or stops_early):
            return Tuning(untuned)
        if (experiment := self._for_tuning()) is None:
            logger.warning("No user comes back in the tuning period, so no model is tuned.")
            return Tuning(untuned)
        tuning = tune(experiment, model, fixed, start, resume, cache) if search else Tuning(untuned)
        if not stops_early:
            return tuning
        epochs = experiment.fit(model, tuning.best).best_epoch
        return replace(tuning, best={**tuning.best, "epochs": epochs})

    def test(self, contender: ModelConfig, settings: Candidate, seed: int) -> Tested:
        return self.scores_of(self.lists_of(contender.model, {**settings, "seed": seed}))

    def lists_of(self, model: ModelRef, settings: Candidate) -> Listed:
        log, targets = self.main.data.log, self.plan.targets
        users, items = pd.Index(log.user_ids), pd.Index(log.item_ids)
        k = max(self.main.config(self.model)["topk"])
        lists, coverage = np.zeros((len(targets), k), np.int32), []
        for number in np.unique(targets.window):
            own = targets.window == number
            past = self.main.before(self.plan.windows[number].start)
            fit = past.fit(model, settings)
            asking, line = np.unique(log.user[targets.row[own]], return_inverse=True)
            top = lists_without_notices(fit.recommender(for_saving=False), log.user_ids[asking], k)
            table = np.zeros((len(asking), k), np.int32)
            place = asking.searchsorted(users.get_indexer(top["user"])), top["rank"] - 1
            table[place] = items.get_indexer(top["item"]) + 1
            lists[own] = table[line]
            if number >= self.plan.n_tests and (shown := lists[own & targets.returning]).size:
                coverage.append(
                    pd.Index(past.data.log.item_ids)
                    .isin(log.item_ids[np.unique(shown[shown > 0]) - 1])
                    .mean()
                )
        hits = lists == log.item[targets.row, None] + 1
        return Listed(np.where(hits.any(1), hits.argmax(1) + 1, UNRANKED), lists, coverage, fit)

    def scores(self, rank: Ints, items: Ints, entries: Mask) -> Scores:
        """Of some of the targets. The first two are as in `Listed`."""
        if not entries.any():
            return Scores()
        data, config, scored = (
            self.main.data,
            self.main.config(self.model),
            self._scored(rank, entries),
        )
        counts = Counter((data.log.item[data.training] + 1).tolist())
        lists = items[entries][np.unique(scored.query, return_index=True)[1]]
        metrics = list_metrics(config, scored, lists, data.log.n_items + 1, counts)
        return Scores(metrics, scored.estimates(metrics), Exposure.of(scored, config["topk"][0]))

    def scores_of(self, listed: Listed) -> Tested:
        plan, returning = self.plan, self.plan.targets.returning
        scores = partial(self.scores, listed.rank, listed.items)

        def in_window(number: int) -> Estimate | None:
            own = scores(returning & (plan.targets.window == number))
            return own.estimates.get(self.metric)

        return Tested(
            valid=scores(returning & ~plan.is_tested),
            test=scores(returning & plan.is_tested),
            best_epoch=listed.last_fit.best_epoch,
            new_users=scores(~returning & plan.is_tested),
            by_window=[in_window(number) for number in range(len(plan.windows))],
            coverage=float(np.mean(listed.coverage)),
        )

    def effective_rows(self, part: Part, metric: str) -> float:
        """As `Experiment.effective_rows`, of returning users' targets."""
        entries = self.plan.targets.returning & (self.plan.is_tested == (part == Part.TEST))
        return effective_sample_size(self.weight[entries]) if parts(metric)[0] else entries.sum()

    def _scored(self, rank: Ints, entries: Mask) -> ScoredRanks:
        """A user has a list in each window, and is resampled with all of them."""
        targets = self.plan.targets.take(entries)
        log = self.main.data.log.take(targets.row)
        fitted = self.reweighting
        return ScoredRanks(
            user=log.user,
            query=targets.window * log.n_users + log.user,
            rank=rank[entries],
            n_users=log.n_users,
            weight=self.weight[entries],
            reweighting=fitted.for_later_rows(log.user, log.item) if fitted else None,
        )

    def _for_tuning(self) -> Experiment | None:
        """The rows before the validation windows, of which the last period's targets validate."""
        window, given = self.plan.tuning, dict(self.main.given)
        if parts(self.metric)[0] != "Reweighted":  # its date may lie beyond these rows
            given.pop("reference_date", None)
        given["metrics"] = [self.metric.partition("@")[0]]
        past = replace(self.main.before(window.end), given=given)
        log = past.data.log
        if not len(targets := returning_targets(log, window, self.plan.repeats)):
            return None
        part = np.where(times(log) < window.start, Part.TRAIN, LEFT_OUT).astype(np.int8)
        part[targets.row] = Part.VALID
        return past.resplit(Split(part, by_time=True, cut=np.nextafter(window.start, -np.inf)))
