"""The backtest: at each of several cutoffs, train on the past and rank the items that exist."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from typing_extensions import TypedDict

from recbole_dancer.arrays import Array, Floats, Ints, Mask
from recbole_dancer.dancer.propensity.weighted_log import WeightedLog
from recbole_dancer.data.ages import earliest_per_group
from recbole_dancer.data.events import Events
from recbole_dancer.data.log import Log
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.data.splits import LEFT_OUT, Part, Split
from recbole_dancer.data.windows import Window, default_horizon, last_windows
from recbole_dancer.durations import duration_in_words, format_duration
from recbole_dancer.errors import SettingsError
from recbole_dancer.evaluation.baselines import POPULARITY_BASELINE, best_baseline, lift
from recbole_dancer.evaluation.cutoffs import KeptFolds, log_before, split_at
from recbole_dancer.evaluation.intervals.estimates import MIN_USERS, Change
from recbole_dancer.evaluation.scores import ModelEvaluation
from recbole_dancer.evaluation.splitters import Fold, Holdout, Splitter, Targets, warn_of_repeats
from recbole_dancer.io.loading.filters import depends_on_other_rows, passes_counts
from recbole_dancer.io.values.times import format_date
from recbole_dancer.notices import logger
from recbole_dancer.settings import ProtocolSettings
from recbole_dancer.wording import format_count

_DEFAULT_TEST_WINDOWS = 3
_MAX_TEST_WINDOWS = 12  # when their number grows to find enough users
_MAX_SHORT_WINDOWS = 5  # each window costs a fit, so past this a default horizon is doubled
_ENOUGH_USERS = 100  # in each of tuning, validation and testing
_MIN_TRAINING_SHARE = 0.05  # of all rows, before the first cutoff
_MIN_TUNING_TRAINING_SHARE = 0.7  # of the rows up to the end of the tuning period, before it
_LAST_SHARE = 0.1  # of the rows, which a fit on a whole log holds out for a trial
_MIN_RETURNING_SHARE = 0.1  # of the targets; with fewer, a backtest is not chosen by default


class NoBacktest(SettingsError):
    """This log or these settings allow no backtest."""


class WindowSummary(TypedDict):
    part: Literal["valid", "test"]
    start: str
    end: str
    returning_users: int
    new_users: int
    unborn_share: float | None  # of returning users' targets, those of items born after the cutoff
    score: float | None
    recent_popularity: float | None
    lift: Change | None  # over recent popularity
    lift_over_rival: Change | None  # over the best simple baseline, as in the headline


class BacktestSummary(TypedDict):
    metric: str
    horizon: str
    repeats: bool
    tuning: list[str]  # the first and the last instant
    windows: list[WindowSummary]
    returning_users: int  # in any of the test windows
    recent_popularity: dict[str, float]
    lift: Change | None


@dataclass(frozen=True)
class Backtest(Splitter):
    """A period to tune on, then the validation windows, then as many test windows."""

    weighted_log: WeightedLog
    targets: Targets
    settings: ProtocolSettings
    horizon: float  # the length of a window, in seconds
    tuning_period: Window
    windows: list[Window]

    has_cutoffs = True

    @classmethod
    def from_log(
        cls, data: SplitLog, settings: ProtocolSettings, is_required: bool = True
    ) -> "Backtest":
        """Place the windows at the end of the log, or raise `NoBacktest` with the reason.

        Unless the backtest `is_required`, a log in which few users come back is declined too.
        """
        layout = _Layout.choose(Events.from_log(data.log), settings)
        layout.check_training_rows()
        tuning_period, *windows = layout.dated_windows()

        interactions = _interactions_in(data.log, windows, settings)
        targets = interactions.listable(settings.repeatable)
        layout.check_users_return(targets, interactions.is_repeat, settings.repeatable)
        is_returning = interactions.targets.is_counted
        if not is_required and is_returning.mean() < _MIN_RETURNING_SHARE:
            raise NoBacktest(
                f"{layout.preamble} only {is_returning.mean():.0%} of the interactions are by "
                "users who come back."
            )
        if layout.note_on_gaps:
            logger.warning(
                "%s%s A longer horizon would fill them.", layout.preamble, layout.note_on_gaps
            )
        warn_of_repeats(interactions.is_repeat[is_returning], settings)

        n_tests = layout.n_test_windows
        logger.info(
            "Backtesting rankers on %s of %s.",
            format_count(n_tests, "window"),
            duration_in_words(layout.horizon),
        )
        weighted_log = split_at(data, windows[0].start, windows[n_tests].start)
        tuning_period = _extend_tuning_period(data.log, tuning_period, settings)
        return cls(weighted_log, targets, settings, layout.horizon, tuning_period, windows)

    @property
    def n_windows(self) -> int:
        return len(self.windows)

    @property
    def n_test_windows(self) -> int:
        return len(self.windows) // 2

    def folds(self) -> Iterator[Fold]:
        for number in np.unique(self.targets.window):
            yield self._folds.before(self.windows[number].start, self.targets.window == number)

    def implied_settings(self) -> dict[str, Any]:
        return {"horizon": format_duration(self.horizon)}

    def for_tuning(self, stops_early: bool) -> Splitter | None:
        return self._tuning_holdout

    def item_coverage(self, lists: Ints) -> float:
        """Return the share of existing items that some list holds, averaged over test windows."""
        shares = []
        for number in range(self.n_test_windows, self.n_windows):
            in_window = self.targets.is_counted & (self.targets.window == number)
            if in_window.any():
                existing_items = np.flatnonzero(self._item_birth < self.windows[number].start) + 1
                shares.append(np.isin(existing_items, lists[in_window]).mean())
        return float(np.mean(shares))

    def warn_of_repeats(self, settings: ProtocolSettings) -> None:
        """Do nothing, as `from_log` has warned already."""

    def test_window_numbers(self, time: Floats) -> Ints:
        starts = [window.start for window in self.windows[self.n_test_windows :]]
        return np.searchsorted(starts, time, side="right")

    def prediction_columns(self, selected: Ints) -> dict[str, Array]:
        return {
            "window": self.test_window_numbers(self.targets.time[selected]),
            "returning": self.targets.is_counted[selected],
        }

    def repeatable_settings(self) -> dict[str, Any]:
        return {"windows": self.n_test_windows}

    def summarise(
        self,
        model: str,
        tested: ModelEvaluation,
        baselines: Mapping[str, ModelEvaluation],
        metric: str,
    ) -> dict[str, Any]:
        """Describe the windows, with the model's lift over popularity and the best baseline."""
        popularity = baselines[POPULARITY_BASELINE]
        best = baselines[best_baseline(baselines, metric)]
        is_tested = self.targets.is_counted & (self.targets.window >= self.n_test_windows)
        tested_users = np.unique(self.data.log.user[self.targets.row[is_tested]])
        summary: BacktestSummary = {
            "metric": metric,
            "horizon": format_duration(self.horizon),
            "repeats": self.settings.repeatable,
            "tuning": [format_date(self.tuning_period.start), format_date(self.tuning_period.end)],
            "windows": [
                self._summarise_window(number, tested, popularity, best)
                for number in range(self.n_windows)
            ],
            "returning_users": len(tested_users),
            "recent_popularity": popularity.test.metrics,
            "lift": lift(tested.test.estimates.get(metric), popularity.test.estimates.get(metric)),
        }
        return {"backtest": summary}

    def _summarise_window(
        self,
        number: int,
        tested: ModelEvaluation,
        popularity: ModelEvaluation,
        best: ModelEvaluation,
    ) -> WindowSummary:
        """Describe one window's users, and a model's score there beside two baselines'."""
        log = self.data.log
        window = self.windows[number]
        in_window = self.targets.window == number
        returning_rows = self.targets.row[in_window & self.targets.is_counted]
        cold_start_rows = self.targets.row[in_window & ~self.targets.is_counted]
        is_unborn = self._item_birth[log.item[returning_rows]] >= window.start

        score = tested.by_window[number]
        popularity_score = popularity.by_window[number]
        has_enough_users = score is not None and score.n_users >= MIN_USERS
        return {
            "part": "test" if number >= self.n_test_windows else "valid",
            "start": format_date(window.start),
            "end": format_date(window.end),
            "returning_users": len(np.unique(log.user[returning_rows])),
            "new_users": len(np.unique(log.user[cold_start_rows])),
            "unborn_share": float(is_unborn.mean()) if len(is_unborn) else None,
            "score": score.value if score else None,
            "recent_popularity": popularity_score.value if popularity_score else None,
            "lift": lift(score, popularity_score) if has_enough_users else None,
            "lift_over_rival": lift(score, best.by_window[number]) if has_enough_users else None,
        }

    @cached_property
    def _folds(self) -> KeptFolds:
        return KeptFolds(self.data, self.settings, self.n_windows)

    @cached_property
    def _tuning_holdout(self) -> Holdout | None:
        return holdout_on_period(self.data, self.settings, self.tuning_period)

    @cached_property
    def _item_birth(self) -> Floats:
        """The time of each item's first row."""
        log = self.data.log
        return earliest_per_group(log.item, log.time_or_zero, log.n_items)


def holdout_on_last_rows(
    data: SplitLog, settings: ProtocolSettings, in_real_time: bool
) -> Holdout | None:
    """Return `holdout_on_period` for the log's last tenth, or more if that has too few users."""
    time = data.log.time_or_zero
    start = float(np.quantile(time, 1 - _LAST_SHARE, method="higher"))
    if start == time.min():
        return None
    period = Window(start, np.nextafter(time.max(), np.inf))
    if not in_real_time:
        period = _extend_tuning_period(data.log, period, settings)
    return holdout_on_period(data, settings, period, in_real_time)


def holdout_on_period(
    data: SplitLog, settings: ProtocolSettings, period: Window, in_real_time: bool = False
) -> Holdout | None:
    """Return a holdout that trains before the period, and validates on returning users in it.

    It holds no row after the period. Return None if no user comes back in the period. For lists
    `in_real_time`, a user who is new in the period counts too, if they have a second row.
    """
    past = log_before(data, settings, period.end, counted_until=period.start)
    valid_rows = _rows_of_returning_users(past.log, period, settings)
    if in_real_time:
        rows = _interactions_in(past.log, [period], settings).listable(settings.repeatable).row
        valid_rows = rows[np.bincount(past.log.user)[past.log.user[rows]] > 1]
    if not len(valid_rows):
        return None
    part = np.where(past.log.time_or_zero < period.start, Part.TRAIN, LEFT_OUT).astype(np.int8)
    part[valid_rows] = Part.VALID
    split = Split(part, by_time=True, cutoff=np.nextafter(period.start, -np.inf))
    return Holdout.from_split(WeightedLog(past.with_split(split)))


@dataclass(frozen=True)
class _Layout:
    """The number and the length of the windows, on the events' clock, which skips long pauses."""

    events: Events
    n_test_windows: int
    horizon: float

    @classmethod
    def choose(cls, events: Events, settings: ProtocolSettings) -> "_Layout":
        """Return the layout that the settings ask for, with what they leave open fitted to the log.

        The windows grow in number, and then in length, until validation and testing each have
        enough users, or until they would hold half of the rows.
        """
        count = settings.windows or _DEFAULT_TEST_WINDOWS
        horizon = settings.horizon_seconds or default_horizon(events, 2 * count + 1)
        layout = cls(events, count, horizon)
        if settings.windows:
            return layout

        first_seen = earliest_per_group(events.user, events.time, events.n_users)
        median_time = events.time[len(events) // 2]
        while layout.n_test_windows < _MAX_TEST_WINDOWS:
            if layout._has_enough_users(first_seen, settings.repeatable):
                break
            if layout.n_test_windows == _MAX_SHORT_WINDOWS and not settings.horizon:
                larger = cls(events, _DEFAULT_TEST_WINDOWS, 2 * layout.horizon)
            else:
                larger = cls(events, layout.n_test_windows + 1, layout.horizon)
            if events.end - len(larger.windows) * larger.horizon < median_time:
                break
            layout = larger
        return layout

    @cached_property
    def windows(self) -> list[Window]:
        """The tuning period, the validation windows and the test windows, in that order."""
        return last_windows(self.events.end, self.horizon, 2 * self.n_test_windows + 1)

    def dated_windows(self) -> list[Window]:
        """Return `windows` in the log's real times."""
        to_dates = self.events.clock.to_calendar_time
        return [Window(*to_dates(np.array([window.start, window.end]))) for window in self.windows]

    @property
    def preamble(self) -> str:
        """The words that open a message about this layout."""
        return f"With windows={self.n_test_windows} and horizon={format_duration(self.horizon)},"

    @cached_property
    def note_on_gaps(self) -> str:
        """A sentence on how many windows hold no row, or an empty string if all hold some."""
        events = self.events
        scored = self.windows[1:]
        sizes = [len(events.time[events.between(window.start, window.end)]) for window in scored]
        if all(sizes):
            return ""
        return f" {sizes.count(0)} of the {len(scored)} windows hold no row, as the log has gaps."

    def check_training_rows(self) -> None:
        """Raise `NoBacktest` if too few rows come before the first window."""
        if np.mean(self.events.time < self.windows[0].start) < _MIN_TRAINING_SHARE:
            raise NoBacktest(
                f"{self.preamble} testing, validation and tuning take {len(self.windows)} windows, "
                "which leave next to nothing to train on: the log spans "
                f"{duration_in_words(self.events.span)}. Ask for fewer or shorter ones."
            )

    def check_users_return(self, targets: Targets, is_repeat: Mask, allows_repeats: bool) -> None:
        """Raise `NoBacktest` unless validation and testing each have a returning user's target."""
        condition = "" if allows_repeats else " for an item that is new to them"
        remedy = "a longer horizon"
        if is_repeat.any() and not allows_repeats:
            remedy += ", or repeatable=true"
        for part, name in ((Part.VALID, "validation"), (Part.TEST, "test")):
            if not targets.counted_in(part).any():
                raise NoBacktest(
                    f"{self.preamble} no user comes back in the {name} windows{condition}."
                    f"{self.note_on_gaps} If users do come back, try {remedy}."
                )

    def _has_enough_users(self, first_seen: Floats, allows_repeats: bool) -> bool:
        """Return whether validation and testing each have enough returning users."""
        events = self.events

        def count_returning_users(windows: Sequence[Window]) -> int:
            returning: set[int] = set()
            for window in windows:
                rows = events.between(window.start, window.end)
                user = events.user[rows]
                if not allows_repeats:
                    user = user[events.is_first[rows]]
                returning.update(np.unique(user[first_seen[user] < window.start]).tolist())
            return len(returning)

        validation = self.windows[1 : 1 + self.n_test_windows]
        test = self.windows[1 + self.n_test_windows :]
        return min(count_returning_users(validation), count_returning_users(test)) >= _ENOUGH_USERS


class _Interactions(NamedTuple):
    """Each user's distinct items in each window. Those of returning users are counted."""

    targets: Targets
    is_repeat: Mask  # whether the user had the item before the window

    def listable(self, allows_repeats: bool) -> Targets:
        """Return the targets that a list may hold."""
        return self.targets if allows_repeats else self.targets.take(~self.is_repeat)


def _interactions_in(
    log: Log, windows: Sequence[Window], settings: ProtocolSettings
) -> _Interactions:
    """Return each user's distinct items in each of some consecutive windows.

    Items born after a window's start are included. Users and items that the filters would have
    removed at its start are not.
    """
    time = log.time_or_zero
    starts = np.array([window.start for window in windows])
    pair, distinct_pairs = pd.factorize(log.pair)

    rows = np.flatnonzero((starts[0] <= time) & (time < windows[-1].end) & log.is_organic)
    rows = rows[np.argsort(time[rows], kind="stable")]
    window = starts.searchsorted(time[rows], side="right") - 1
    is_target = ~pd.Index(window * len(distinct_pairs) + pair[rows]).duplicated()
    if depends_on_other_rows(settings):
        for number, start in enumerate(starts):
            is_target &= (window != number) | passes_counts(log, settings, time < start)[rows]
    rows = rows[is_target]
    window = window[is_target]

    part = np.where(window < len(windows) // 2, Part.VALID, Part.TEST)
    cutoff = starts[window]
    is_returning = earliest_per_group(log.user, time, log.n_users)[log.user[rows]] < cutoff
    is_repeat = earliest_per_group(pair, time, len(distinct_pairs))[pair[rows]] < cutoff
    return _Interactions(Targets(rows, part, window, cutoff, is_returning), is_repeat)


def _rows_of_returning_users(log: Log, window: Window, settings: ProtocolSettings) -> Ints:
    """Return the window's rows that a list could hold, of users who have an earlier row."""
    targets = _interactions_in(log, [window], settings).listable(settings.repeatable)
    return targets.row[targets.is_counted]


def _extend_tuning_period(log: Log, period: Window, settings: ProtocolSettings) -> Window:
    """Double a period backwards until it has enough users, or would leave too few rows before."""
    time = log.time_or_zero
    min_training_rows = _MIN_TUNING_TRAINING_SHARE * (time < period.end).sum()
    while True:
        users = np.unique(log.user[_rows_of_returning_users(log, period, settings)])
        longer = Window(2 * period.start - period.end, period.end)
        if len(users) >= _ENOUGH_USERS or (time < longer.start).sum() < min_training_rows:
            return period
        period = longer
