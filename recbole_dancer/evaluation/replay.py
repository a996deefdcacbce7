"""The replay: train once, then judge each next event from all the events before it."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.dancer.propensity.weighted_log import WeightedLog
from recbole_dancer.data.ages import earliest_per_group
from recbole_dancer.data.log import Log
from recbole_dancer.data.repeats import rows_in_time_order
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.data.splits import Part
from recbole_dancer.data.windows import Window
from recbole_dancer.errors import SettingsError
from recbole_dancer.evaluation.backtest import cut_at, fold_before, log_before, tuning_rows
from recbole_dancer.evaluation.splitters import Fold, Targets
from recbole_dancer.io.loading.filters import depends_on_other_rows, passes_counts
from recbole_dancer.io.readers.log import RawLog
from recbole_dancer.models.lists import Request
from recbole_dancer.models.updates import Updates
from recbole_dancer.notices import logger
from recbole_dancer.settings import Settings

_STARTS = (0.7, 0.8, 0.9)  # of tuning, validation and testing, as shares of the picks
_MOST_QUERIES = 2000  # in each of those
STRETCHES = 4  # of equal numbers of queries, in each part
# What a model is told after its fit: all rows, the asking user's own, or none.
Feed = Literal["updates", "history", "nothing"]


class NoReplay(SettingsError):
    """This log allows no replay."""


@dataclass(frozen=True)
class Replay:
    """Each target is a query of its own, at its own time, by a user who has an earlier row."""

    weighted_log: WeightedLog
    settings: Settings
    starts: Floats  # of tuning, validation and testing
    targets: Targets
    feed: Feed = "updates"
    lesser_feeds: tuple[Feed, ...] = ("history", "nothing")  # under which the test is repeated
    parts: tuple[Part, ...] = (Part.VALID, Part.TEST)  # whose queries a model is asked

    @classmethod
    def of(cls, data: SplitLog, settings: Settings) -> "Replay":
        """Cut the log near its end, or raise NoReplay and say why not."""
        time = data.log.time_or_zero
        picks = rows_in_time_order(data.log, settings.repeatable)
        starts = time[picks[(np.array(_STARTS) * len(picks)).astype(int)]]
        periods = Window(*starts[1:]), Window(starts[2], np.inf)
        parts = [
            _queries(data.log, picks, period, part, settings)
            for part, period in zip((Part.VALID, Part.TEST), periods, strict=True)
        ]
        if starts[1] == time.min() or not all(map(len, parts)):
            raise NoReplay(
                "A replay needs users who pick an item after an earlier one, in each of the last "
                "two tenths of the log. Its times are too few, or each user has only one."
            )
        logger.info("Replaying %s and %s events.", *(f"{len(own):,}" for own in parts))
        columns = (np.concatenate(own) for own in zip(*map(astuple, parts), strict=True))
        return cls(cut_at(data, *starts[1:]), settings, starts, Targets(*columns))

    def folds(self) -> Iterator[Fold]:
        for part in np.intersect1d(self.targets.part, self.parts):
            entries = self.targets.part == part
            yield fold_before(
                self.weighted_log.data, self.settings, float(self.starts[part]), entries
            )

    def later_rows(self, part: Part) -> RawLog:
        """Return the rows that a model meets after its fit for this part."""
        data, end = self.weighted_log.data, self.targets.time[self.targets.part == part].max()

        def between(log: Log) -> Log:
            return log.take(
                (self.starts[part] <= log.time_or_zero) & (log.time_or_zero < end)
            ).renumbered()

        return RawLog(
            between(data.log), [between(data.excluded_rows)] if data.excluded_rows else []
        )

    def for_tuning(self) -> WeightedLog | None:
        """Return a split of the rows before validation, on which a model can stop early."""
        return tuning_rows(self.weighted_log.data, self.settings, Window(*self.starts[:2]))

    def earlier(self) -> "Replay | None":
        """Return the replay that validates on the tuning period, and has no later row."""
        period, data = Window(*self.starts[:2]), self.weighted_log.data
        if period.start == data.log.time_or_zero.min():
            return None
        past = log_before(data, self.settings, period.end, counted_until=period.start)
        picks = rows_in_time_order(past.log, self.settings.repeatable)
        targets = _queries(past.log, picks, period, Part.VALID, self.settings)
        if not len(targets):
            return None
        starts = np.array([-np.inf, period.start, period.end])
        return replace(self, weighted_log=cut_at(past, *starts[1:]), starts=starts, targets=targets)


def _queries(log: Log, picks: Ints, period: Window, part: Part, settings: Settings) -> Targets:
    time = log.time_or_zero
    is_query = (period.start <= time) & (time < period.end) & log.is_organic
    is_query &= earliest_per_group(log.user, time, log.n_users)[log.user] < time
    if depends_on_other_rows(settings):
        is_query &= passes_counts(log, settings, time < period.start)
    rows = picks[is_query[picks]]
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _MOST_QUERIES)).astype(int)]
    stretch = np.linspace(0, STRETCHES, len(rows), endpoint=False).astype(int)
    stretch += STRETCHES * (part == Part.TEST)
    return Targets(rows, np.full(len(rows), part), stretch, time[rows], np.ones(len(rows), bool))


class Playback:
    """Tells a model of the later rows as their time passes, as far as the feed allows."""

    def __init__(self, updates: Updates, later: RawLog, feed: Feed) -> None:
        self._updates, self._feed, self._done = updates, feed, 0
        rows = updates.number(later.log)
        self._rows = rows[np.argsort(rows["time"], kind="stable")]
        self._times = self._rows["time"].copy()
        for log in later.set_aside if feed == "updates" else ():
            updates.set_aside(updates.number(log))
        by_user = pd.Series(self._times).groupby(self._rows["user"])
        self._of_user = by_user.indices if feed == "history" else {}

    def request_at(self, time: float, user: int, name: str, usual: Request) -> Request:
        """Go on to just before this time, and return what this user then asks."""
        usual = replace(usual, on_request=True)
        if user in self._of_user:
            own = self._rows[self._of_user[user]]
            is_fitted = own["item"] <= len(self._updates.items.fitted)
            return replace(usual, histories={name: own[is_fitted]})
        if self._feed == "updates" and (end := self._times.searchsorted(time)) > self._done:
            self._updates.add(self._rows[self._done : end])
            self._done = int(end)
        return usual
