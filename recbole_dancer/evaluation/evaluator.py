"""The one evaluator. It scores any model or file on the targets of any splitter."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Array, Floats, Ints, Mask
from recbole_dancer.dancer.propensity.held_out import HeldOutWeights
from recbole_dancer.dancer.propensity.weighted_log import WeightedLog
from recbole_dancer.data.ages import earliest_per_group
from recbole_dancer.data.log import Log, indices_of
from recbole_dancer.data.splits import LEFT_OUT, Part
from recbole_dancer.errors import SettingsError
from recbole_dancer.evaluation.backtest import Backtest
from recbole_dancer.evaluation.intervals.bursts import Bursts
from recbole_dancer.evaluation.intervals.demand_shifts import InteractionHistory, MatchedDemand
from recbole_dancer.evaluation.intervals.estimates import Estimate, effective_sample_size
from recbole_dancer.evaluation.intervals.segments import segment_lists
from recbole_dancer.evaluation.listing import Listing, Negatives
from recbole_dancer.evaluation.metrics.beyond_accuracy import BeyondAccuracyMetrics
from recbole_dancer.evaluation.metrics.imputation import Imputer
from recbole_dancer.evaluation.metrics.names import is_estimated, is_top_k, split_metric_name
from recbole_dancer.evaluation.metrics.ranking import UNRANKED, ScoredRanks
from recbole_dancer.evaluation.metrics.ratings import ImputedRatings, ScoredRatings
from recbole_dancer.evaluation.off_policy.click_rate import ClickRateEvaluator
from recbole_dancer.evaluation.off_policy.policy import Policy
from recbole_dancer.evaluation.replay import STRETCHES, Feed, Playback, Replay
from recbole_dancer.evaluation.reweighting import Reweighting, reference_time
from recbole_dancer.evaluation.scores import ExposureCorrection, MetricValues, ModelEvaluation
from recbole_dancer.evaluation.splitters import Fold, Splitter
from recbole_dancer.models.facts import LogFacts
from recbole_dancer.models.lists import Request
from recbole_dancer.settings import Settings, modes_in

if TYPE_CHECKING:
    from recbole_dancer.training.fit import Fit


MAX_PLACES = 1 << 28  # of lists, which are kept beside each target


@dataclass(frozen=True)
class Responses:
    """What a model or a file says of each target."""

    value: Array  # a predicted rating, or a rank from 1
    query: Ints  # targets that share one were ranked in one list
    lists: Ints  # (targets, k): that list, as the log's items from 1, with 0 in an empty place
    candidates: Ints  # how many items that list was chosen from
    predict: Callable[[Log], Floats] | None = None  # for the doubly robust metrics


class Evaluator:
    def __init__(self, splitter: Splitter, settings: Settings) -> None:
        self.splitter, self.settings, self.targets = splitter, settings, splitter.targets
        self._data = splitter.weighted_log.data
        self._k = max(settings.topk) * (settings.task == "ranking")
        self._held_out: dict[bytes, HeldOutWeights] = {}
        self._imputers: dict[WeightedLog, Imputer] = {}
        if len(self.targets) * self._k > MAX_PLACES:
            raise SettingsError(
                f"topk={settings.topk} for {len(self.targets):,} held-out rows is past the limit "
                f"of {MAX_PLACES:,} places. Lower it."
            )

    def blank(self) -> Responses:
        """Return responses in which no target is ranked, to be filled in."""
        log, targets, n = self._data.log, self.targets, len(self.targets)
        query = targets.window * log.n_users + log.user[targets.row]
        value = np.full(n, UNRANKED if self._k else np.nan)
        return Responses(value, query, np.zeros((n, self._k), np.int32), np.zeros(n, np.int32))

    def ask(
        self, train: Callable[[Fold], "Fit"], only: Part | None = None
    ) -> tuple[Responses, "Fit"]:
        """Train on each fold, and ask that model about its targets. The last fit comes back too."""
        responses = self.blank()
        for fold in self.splitter.folds():
            fit = train(fold)
            entries = fold.entries if only is None else fold.entries & (self.targets.part == only)
            if self.settings.task == "rating":
                rows = self._data.log.take(self.targets.row[entries])
                responses.value[entries] = fit.predict(rows) if len(rows) else ()
                continue
            for part in map(Part, np.unique(self.targets.part[entries])):
                self._list(fit, part, entries & (self.targets.part == part), responses)
        return replace(responses, predict=fit.predict), fit

    def unlistable(self, items: Ints) -> Mask:
        """Mark the items that may not be offered for each test target, by `recommend`'s rule.

        `items` has a row for each target, and holds the log's items from 1.
        """
        log, query = self._data.log, self.blank().query
        barred = [np.zeros(0, np.int64)]
        for fold in self.splitter.folds():
            entries = np.flatnonzero(fold.entries & (self.targets.part == Part.TEST))
            entries = entries[np.unique(query[entries], return_index=True)[1]]
            facts = LogFacts.of(fold.weighted_log.data, fold.roles, Part.TEST, rates=False)
            names = log.user_ids[log.user[self.targets.row[entries]]]
            of_log = np.r_[0, indices_of(facts.item_ids, log.item_ids) + 1]
            for own, name, user in zip(
                query[entries], names, indices_of(names, facts.user_ids) + 1, strict=True
            ):
                had = facts.unlistable(user, name, self.settings.repeatable)
                barred.append(own * (log.n_items + 1) + of_log[had])
        return np.isin(query[:, None] * (log.n_items + 1) + items, np.concatenate(barred)) & (
            items > 0
        )

    def rows_of(self, part: Part) -> Ints:
        """Return the log's rows behind this part's main figures, in the log's order."""
        return np.sort(self.targets.row[self.targets.of_part(part)])

    def scores(self, responses: Responses, entries: Mask) -> MetricValues:
        """Return every metric of the settings, on some of the targets."""
        if not entries.any():
            return MetricValues()
        settings = self.settings
        scored = self.scored(responses, entries, for_intervals=True)
        metrics, estimates = dict[str, float](), dict[str, Estimate]()
        for name in map(str.lower, settings.metrics):
            if is_estimated(name):
                keys = [f"{name}@{k}" for k in settings.topk] if is_top_k(name) else [name]
                estimates |= {key: scored.estimate(key) for key in keys}
                metrics |= {key: estimates[key].value for key in keys}
            else:  # the one thing for which a run on arrays may need RecBole
                from recbole_dancer.plugin.stock_metrics import stock_metric

                metrics |= stock_metric(name, settings, self._data, scored, responses, entries)
        rounded = {key: round(own, settings.metric_decimal_place) for key, own in metrics.items()}
        exposure = (
            ExposureCorrection.from_ranks(scored, settings.topk[0])
            if isinstance(scored, ScoredRanks)
            else None
        )
        return MetricValues(rounded, estimates, exposure)

    def tested(self, responses: Responses) -> ModelEvaluation:
        """Return the figures of each part, and of a backtest's windows and new users."""
        targets = self.targets
        valid, test = (self.scores(responses, targets.of_part(p)) for p in (Part.VALID, Part.TEST))
        if responses.lists[targets.of_part(Part.VALID)].any():  # a replay may skip that part
            test = test.preceded_by(valid)
        tested, entries = ModelEvaluation(valid, test), targets.of_part(Part.TEST)
        lists = responses.lists[entries][np.unique(responses.query[entries], return_index=True)[1]]
        if lists.any():
            variety, novelty = (
                self._audiences.intra_list_diversity(lists),
                self._audiences.novelty(lists),
            )
            tested = replace(tested, diversity=variety, novelty=novelty)
        if isinstance(self.splitter, Replay):
            return replace(tested, by_window=self._by_window(responses, 2 * STRETCHES))
        if not isinstance(self.splitter, Backtest):
            return tested
        n_windows = len(self.splitter.windows)
        windows = [targets.counts & (targets.window == n) for n in range(n_windows)]
        birth = earliest_per_group(
            self._data.log.item, self._data.log.time_or_zero, self._data.log.n_items
        )
        coverage = []
        for entries in filter(np.any, windows[self.splitter.n_tests :]):
            existing = np.flatnonzero(birth < targets.time[entries][0]) + 1
            coverage.append(np.isin(existing, responses.lists[entries]).mean())
        return replace(
            tested,
            new_users=self.scores(responses, (targets.part == Part.TEST) & ~targets.counts),
            by_window=self._by_window(responses, n_windows),
            coverage=float(np.mean(coverage)),
        )

    def when_fed(self, feed: Feed, fit: "Fit") -> ModelEvaluation:
        """Return a replay's test figures again, had its last fit been told less after that."""
        assert isinstance(self.splitter, Replay)
        twin, entries = copy(self), self.targets.part == Part.TEST
        twin.splitter, responses = replace(self.splitter, feed=feed), self.blank()
        twin._list(fit, Part.TEST, entries, responses)
        by_window = self._by_window(responses, 2 * STRETCHES)
        return ModelEvaluation(MetricValues(), self.scores(responses, entries), by_window=by_window)

    def with_click_rates(self, tested: ModelEvaluation, fit: "Fit") -> ModelEvaluation:
        """Add what the model's lists would have earned on the held-out impressions, if it is known.

        Each user gets the list that `recommend` gives them as those impressions begin.
        """
        scores, settings = {Part.VALID: tested.valid, Part.TEST: tested.test}, self.settings
        request = Request(settings.topk[0], None, settings.repeatable, settings.existing_items_only)
        for part, own in scores.items():
            is_held_out = own.metrics or part == Part.TEST
            if not (
                is_held_out
                and self._data.impressions
                and (trials := self._data.impressions.held_out(part))
            ):
                continue
            shown = trials.log
            scorer, nothing = fit.scorer(part), np.zeros(0, int)
            users, items = scorer.updates.users.find(shown.user_ids), scorer.updates.items.all
            queries = scorer.queries(users, min(shown.time_or_zero.min(), scorer.updates.fit_end))
            _, lists, _ = Listing(scorer, queries, shown.user_ids, None, nothing, nothing).run(
                request, None
            )
            in_shown = indices_of(items, shown.item_ids) % (shown.n_items + 1)
            policy = Policy.from_lists(np.r_[-1, in_shown][lists])
            scores[part] = own.with_click_rate(ClickRateEvaluator(trials).evaluate(policy))
        return replace(tested, valid=scores[Part.VALID], test=scores[Part.TEST])

    def _by_window(self, responses: Responses, count: int) -> list[Estimate | None]:
        targets, metric = self.targets, self.settings.valid_metric.lower()
        windows = (targets.counts & (targets.window == n) for n in range(count))
        return [
            self.scored(responses, own, for_intervals=True).estimate(metric)
            if own.any() and is_estimated(metric)
            else None
            for own in windows
        ]

    def scored(
        self, responses: Responses, entries: Mask, for_intervals: bool = False
    ) -> ScoredRatings | ScoredRanks:
        """Return some targets with their weights, ready for any metric."""
        data, held_out = self._data, self.held_out(entries)
        log, value = data.log.take(held_out.rows), responses.value[entries]
        if self.settings.task == "rating":
            assert log.rating is not None
            impute = (
                None if held_out.is_random else partial(self._impute, held_out, responses.predict)
            )
            ticket = data.tie_order[log.item + 1] if data.has_labels else None
            weights = held_out.weight, held_out.cells
            return ScoredRatings(log.user, log.rating, value, data.scale, *weights, impute, ticket)
        # A pair that recurs is ranked once. Each of its rows stands for 1 / p cells, so they add.
        query = responses.query[entries]
        _, once, pair = np.unique(query * log.n_items + log.item, True, True)
        user, item, row_weights = log.user[once], log.item[once], None
        if fitted := self.reweighting:
            weigh = fitted.for_later_rows if data.split.by_time else fitted.for_random_rows
            row_weights = weigh(user, item)
        weight = np.bincount(pair, held_out.weight)
        scored = ScoredRanks(user, query[once], value[once], log.n_users, weight, row_weights)
        # Without a cutoff, users are tested on dates of their own, and share no swing in demand.
        if not for_intervals or data.split.cutoff is None:
            return scored
        return self._with_shared_demand(scored, np.flatnonzero(entries)[once], responses.lists)

    def _with_shared_demand(self, scored: ScoredRanks, targets: Ints, lists: Ints) -> ScoredRanks:
        """Add the bursts and swings in demand that these targets share."""
        log = self._data.log
        rows = self.targets.row[targets]
        scored = replace(scored, bursts=self._bursts.take(targets))
        time = log.time_or_zero[rows]
        demand = self._history.demand_until(time.min(), time.max())
        if demand is None:
            return scored
        _, first, list_number = np.unique(scored.query, return_index=True, return_inverse=True)
        segment = segment_lists(lists[targets[first]])[list_number]
        matched = MatchedDemand.match(demand, time, scored.user, log.item[rows], segment)
        return replace(scored, demand=matched)

    def held_out(self, entries: Mask) -> HeldOutWeights:
        key, rows = np.packbits(entries).tobytes(), self.targets.row[entries]
        return self._held_out.setdefault(
            key, HeldOutWeights(self.splitter.weighted_log, self.settings, rows)
        )

    def effective_rows(self, part: Part, metric: str) -> float:
        """Return what this part's targets are worth under the metric's weights."""
        entries = self.targets.of_part(part)
        if not split_metric_name(metric)[0]:
            return int(entries.sum())
        return effective_sample_size(self.held_out(entries).weight)

    @cached_property
    def reweighting(self) -> Reweighting | None:
        log, settings = self._data.log, self.settings
        if settings.reference_date is None:
            return None
        reference = reference_time(log, settings.reference_date)
        return Reweighting.fit(log, reference, settings.reweight_items)

    @cached_property
    def _audiences(self) -> BeyondAccuracyMetrics:
        return BeyondAccuracyMetrics(self._data.log)

    @cached_property
    def _bursts(self) -> Bursts:
        return Bursts.measure(self.targets.window, self._data.log.item[self.targets.row])

    @cached_property
    def _history(self) -> InteractionHistory:
        log = self._data.log
        rows = np.flatnonzero(log.is_positive & log.is_organic)
        return InteractionHistory.from_unsorted(
            log.time_or_zero[rows], log.user[rows], log.item[rows]
        )

    def _impute(
        self, held_out: HeldOutWeights, predict: Callable[[Log], Floats] | None
    ) -> ImputedRatings:
        if held_out.weighted_log not in self._imputers:
            self._imputers[held_out.weighted_log] = Imputer(held_out.weighted_log, self.settings)
        return self._imputers[held_out.weighted_log].impute(held_out, predict)

    def _list(self, fit: "Fit", part: Part, entries: Mask, responses: Responses) -> None:
        """Fill in the responses for these targets, from the lists of one model."""
        settings, data, scorer = self.settings, self._data, fit.scorer(part)
        rows, time, playback = self.targets.row[entries], self.targets.time[entries], None
        log, updates = data.log.take(rows), scorer.updates
        # Where a sequence model has the held-out rows, it makes a list for each of them.
        by_row = fit.spec.reads_sequences and fit.data.log is data.log
        if by_row or isinstance(self.splitter, Replay):
            responses.query[entries], time = rows, log.time_or_zero
        if isinstance(self.splitter, Replay):
            playback = Playback(updates, self.splitter.later_rows(part), self.splitter.feed)
        else:
            time = time.clip(max=updates.fit_end)
        by_time = np.lexsort((responses.query[entries], time))
        line = np.empty(len(rows), np.int64)
        line[by_time] = pd.factorize(responses.query[entries][by_time])[0]
        first, item_ids = np.unique(line, return_index=True)[1], updates.items.all
        own = log.with_ids(np.array(updates.users.all, object), np.array(item_ids, object))
        queries = scorer.queries(own.user[first] + 1, time[first])
        if by_row:
            queries = replace(queries, row=log.take(first).row)
        is_known = data.has_history[rows[first]] if by_row else None
        listing = Listing(
            scorer, queries, log.user_ids[log.user[first]], is_known, line, own.item + 1, playback
        )
        mode, negatives = modes_in(settings.eval_args)[part.name.lower()], None
        if mode != "full" and not isinstance(self.splitter, Backtest | Replay):
            known = fit.data.log.take((fit.roles != LEFT_OUT) & (fit.roles <= part))
            negatives = Negatives(mode, known, len(item_ids) + 1, [data.seed, part])
        request = Request(self._k, None, settings.repeatable, settings.existing_items_only)
        responses.value[entries], lists, candidates = listing.run(request, negatives)
        responses.lists[entries] = np.r_[0, indices_of(item_ids, log.item_ids) + 1][lists][line]
        responses.candidates[entries] = candidates[line]
