"""The backtest: at each of several cuts, train on the past alone and list what exists then."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Ints, Mask
from recbole_dancer.dancer.propensity.weighted_log import WeightedLog
from recbole_dancer.data.ages import earliest_per_group
from recbole_dancer.data.events import Events
from recbole_dancer.data.leaks import without_leaks
from recbole_dancer.data.log import Log, concatenate
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.data.splits import LEFT_OUT, Part, Split, date_split
from recbole_dancer.data.windows import Window, default_horizon, last_windows
from recbole_dancer.durations import duration_in_words, format_duration
from recbole_dancer.errors import SettingsError
from recbole_dancer.evaluation.splitters import Fold, Targets, warn_of_repeats
from recbole_dancer.io.loading.filters import depends_on_other_rows, passes_counts
from recbole_dancer.io.loading.promotions import promoted_picks
from recbole_dancer.io.readers.log import RawLog
from recbole_dancer.io.values.times import format_date
from recbole_dancer.notices import logger
from recbole_dancer.settings import Settings

_USUAL_WINDOWS, _MOST_WINDOWS = 3, 12
_MOST_SHORT_WINDOWS = 5  # each costs a fit, so past this a horizon that was not given is doubled
_LEAST_TRAINING = 0.05  # of the rows, before the first cut
_FEW_RETURN = 0.1  # of the picks
_ENOUGH_USERS = 100  # in each of tuning, validation and testing


class NoBacktest(SettingsError):
    """This log or these settings allow no backtest."""


@dataclass(frozen=True)
class Backtest:
    """A period to tune on, then the validation windows, then as many test windows."""

    weighted_log: WeightedLog
    settings: Settings
    horizon: float
    tuning: Window
    windows: list[Window]
    targets: Targets

    @classmethod
    def of(cls, data: SplitLog, settings: Settings, is_asked: bool = True) -> "Backtest":
        """Place the windows at the end of the log, or raise NoBacktest and say why not.

        Unless it `is_asked` for, it also declines a log in which few users come back.
        """
        log, events, repeats = data.log, Events.from_log(data.log), settings.repeatable
        count = settings.windows or _USUAL_WINDOWS
        horizon = settings.horizon_seconds or default_horizon(events, 2 * count + 1)
        if not settings.windows:
            count, horizon = _for_enough_users(events, horizon, repeats, not settings.horizon)
        on_clock = last_windows(events.end, horizon, 2 * count + 1)
        tuning, *windows = (
            Window(*events.clock.to_calendar_time(np.array(astuple(w)))) for w in on_clock
        )
        asked = f"With windows={count} and horizon={format_duration(horizon)},"
        if np.mean(events.time < on_clock[0].start) < _LEAST_TRAINING:
            raise NoBacktest(
                f"{asked} testing, validation and tuning take {2 * count + 1} windows, which "
                f"leave next to nothing to train on: the log spans "
                f"{duration_in_words(events.span)}. Ask "
                "for fewer or shorter ones."
            )
        every, repeated = _picks(log, windows, settings)
        targets = every.take(~repeated | repeats)
        n_empty = sum(not len(events.time[events.between(w.start, w.end)]) for w in on_clock[1:])
        pause = f" {n_empty} of the {len(windows)} windows hold no row, as the log has gaps."
        for part, name in ((Part.VALID, "validation"), (Part.TEST, "test")):
            if not targets.of_part(part).any():
                raise NoBacktest(
                    f"{asked} no user comes back in the {name} windows"
                    f"{'' if repeats else ' for an item that is new to them'}."
                    f"{pause * bool(n_empty)} If users do come back, try a longer horizon"
                    f"{'' if repeats or not repeated.any() else ', or repeatable=true'}."
                )
        if not is_asked and every.counts.mean() < _FEW_RETURN:
            raise NoBacktest(
                f"{asked} only {every.counts.mean():.0%} of the picks are by users who come back."
            )
        if n_empty:
            logger.warning("%s%s A longer horizon would fill them.", asked, pause)
        warn_of_repeats(repeated[every.counts], settings)
        logger.info("Backtesting lists on %d windows of %s.", count, duration_in_words(horizon))
        weighted_log = cut_at(data, windows[0].start, windows[count].start)
        return cls(
            weighted_log, settings, horizon, _stretched(log, tuning, settings), windows, targets
        )

    @property
    def n_tests(self) -> int:
        return len(self.windows) // 2

    def folds(self) -> Iterator[Fold]:
        for number in np.unique(self.targets.window):
            cut, entries = self.windows[number].start, self.targets.window == number
            yield fold_before(self.weighted_log.data, self.settings, cut, entries)

    def for_tuning(self) -> WeightedLog | None:
        return tuning_rows(self.weighted_log.data, self.settings, self.tuning)


def tuning_rows(data: SplitLog, settings: Settings, window: Window) -> WeightedLog | None:
    """Return the rows up to a window's end, of which returning users' picks in it validate.

    It is None if no user comes back in the window.
    """
    past = log_before(data, settings, window.end, counted_until=window.start)
    rows = _returning_picks(past.log, window, settings)
    part = np.where(past.log.time_or_zero < window.start, Part.TRAIN, LEFT_OUT).astype(np.int8)
    part[rows] = Part.VALID
    split = Split(part, by_time=True, cutoff=np.nextafter(window.start, -np.inf))
    return WeightedLog(past.with_split(split)) if len(rows) else None


def fold_before(data: SplitLog, settings: Settings, cut: float, entries: Mask) -> Fold:
    past = log_before(data, settings, cut)
    past = past.with_split(past.split)
    return Fold(WeightedLog(past), entries, past.split.part)


def cut_at(data: SplitLog, valid: float, test: float) -> WeightedLog:
    """Return the whole log, split at the first instants of validation and of testing.

    No repeat is merged here: a later row must not stand for an earlier one.
    """
    split = date_split(data.log.time_or_zero, [valid, test])
    side_information = without_leaks(data.side_information, data.log, split.part)
    return WeightedLog(
        replace(data, split=split, side_information=side_information, impressions=None)
    )


def log_before(
    data: SplitLog, settings: Settings, cut: float, counted_until: float = np.inf
) -> SplitLog:
    """Return the log as it stood at the cut, filtered by what was known of it then."""
    past = RawLog(
        data.log.take(data.log.time_or_zero < cut),
        [data.excluded_rows] if data.excluded_rows else [],
    )
    if settings.promotions and past.log.is_promoted is not None:
        past = replace(past, log=replace(past.log, is_promoted=None), reading=data.read_options)
        past = past.without(promoted_picks(past, settings.promotions, quiet=True), "promoted")
    keep = passes_counts(past.log, settings, past.log.time_or_zero < counted_until)
    if not keep.any():
        raise SettingsError(f"The filters leave no row before {format_date(cut)}. Relax them.")
    past = past.without(~keep, "filtered")
    aside = concatenate(past.set_aside) if past.set_aside else None
    return data.truncated_to(past.log, aside and aside.take(aside.time_or_zero < cut), settings)


def _for_enough_users(
    events: Events, horizon: float, repeats: bool, may_lengthen: bool
) -> tuple[int, float]:
    """Return a number of windows and a horizon that give validation and testing enough users.

    They grow until that holds, or until the windows would hold half of the rows.
    """
    first_seen = earliest_per_group(events.user, events.time, events.n_users)

    def n_users(windows: Sequence[Window]) -> int:
        returning: set[int] = set()
        for window in windows:
            rows = events.between(window.start, window.end)
            user = events.user[rows] if repeats else events.user[rows][events.is_first[rows]]
            returning.update(np.unique(user[first_seen[user] < window.start]).tolist())
        return len(returning)

    count = _USUAL_WINDOWS
    while count < _MOST_WINDOWS:
        windows = last_windows(events.end, horizon, 2 * count)
        if min(n_users(windows[:count]), n_users(windows[count:])) >= _ENOUGH_USERS:
            break
        lengthens = may_lengthen and count == _MOST_SHORT_WINDOWS
        more, longer = (_USUAL_WINDOWS, 2 * horizon) if lengthens else (count + 1, horizon)
        if events.end - (2 * more + 1) * longer < events.time[len(events) // 2]:
            break
        count, horizon = more, longer
    return count, horizon


def _picks(log: Log, windows: Sequence[Window], settings: Settings) -> tuple[Targets, Mask]:
    """Return each user's distinct items in each window, and which of them the user had before.

    Items born after the cut are among them. Users and items that the filters removed are not.
    """
    time, starts = log.time_or_zero, np.array([window.start for window in windows])
    pair, pairs = pd.factorize(log.pair)
    rows = np.flatnonzero((starts[0] <= time) & (time < windows[-1].end) & log.is_organic)
    rows = rows[np.argsort(time[rows], kind="stable")]
    window = starts.searchsorted(time[rows], "right") - 1
    is_target = ~pd.Index(window * len(pairs) + pair[rows]).duplicated()
    for number, start in enumerate(starts if depends_on_other_rows(settings) else ()):
        is_target &= (window != number) | passes_counts(log, settings, time < start)[rows]
    rows, window = rows[is_target], window[is_target]
    part = np.where(window < len(windows) // 2, Part.VALID, Part.TEST)
    returning = earliest_per_group(log.user, time, log.n_users)[log.user[rows]] < starts[window]
    repeated = earliest_per_group(pair, time, len(pairs))[pair[rows]] < starts[window]
    return Targets(rows, part, window, starts[window], returning), repeated


def _returning_picks(log: Log, window: Window, settings: Settings) -> Ints:
    picks, repeated = _picks(log, [window], settings)
    return picks.row[picks.counts & (~repeated | settings.repeatable)]


def _stretched(log: Log, window: Window, settings: Settings) -> Window:
    """Double a window's length backwards until it has enough users, or leaves too few rows."""
    time = log.time_or_zero
    while len(np.unique(log.user[_returning_picks(log, window, settings)])) < _ENOUGH_USERS:
        longer = Window(2 * window.start - window.end, window.end)
        if (time < longer.start).sum() < 0.7 * (time < window.end).sum():
            break
        window = longer
    return window
