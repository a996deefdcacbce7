"""What the paper's `t` stands for: the item's age, the date, the user's tenure, or a cycle.

A `TimeAxis` gives each (user, item, time) a *position* in seconds:

    position = reading(time) - origin(item's birth, user's first time)

Bins and propensity periods are ranges of positions, so no other code needs to know which axis is
in use. To add an axis, subclass `TimeAxis` or `Cycle`, and name it in `AXES` and in settings.py.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, NamedTuple

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.durations import DAY, SECONDS
from recbole_dancer.errors import SettingsError
from recbole_dancer.timezones import DEFAULT_TIMEZONE, QUARTER_HOUR, unix_to_local

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_EPOCH_WEEKDAY = 3  # 1970-01-01 was a Thursday, and Monday is 0.
_MAX_YEARS_OF_CYCLES = 300  # A cycle's spells are found by the quarter hour.


class Span(NamedTuple):
    """The two ends of a range of times or positions, or of many ranges. They broadcast."""

    start: Floats | float
    end: Floats | float


@dataclass(frozen=True)
class TimeAxis:
    """A way to measure time. By default it is the time that has elapsed since some origin."""

    timezone: str = DEFAULT_TIMEZONE
    log_start: float = 0.0  # the time of the log's first row

    name: ClassVar[str]  # the value of the setting `period`
    noun: ClassVar[str]  # as in "ratings vary with the ..."
    depends_on_user: ClassVar[bool] = False

    def reading(self, time: Floats | float) -> Floats:
        """Return what this axis's clock shows at each Unix time, in seconds."""
        return np.asarray(time)

    def origin(self, birth: Floats | float, first_seen: Floats | float) -> Floats | float:
        """Return the reading at position 0, given the item's birth and the user's first time."""
        raise NotImplementedError

    def position(
        self, time: Floats | float, birth: Floats | float, first_seen: Floats | float
    ) -> Floats:
        """Return the position of each (user, item, time). The arguments broadcast."""
        return self.reading(time) - self.origin(birth, first_seen)

    def births_met(self, positions: Span, first_seen: Floats, presence: Span) -> Span:
        """Return, for each user, the births (start, end] of the items that they meet in a period.

        The period is the range [start, end) of `positions`. Unless the origin is the birth, those
        are all the items that exist at the user's last moment in it.
        """
        origin = self.origin(0.0, first_seen)
        readings = Span(origin + positions.start, origin + positions.end)
        return Span(-np.inf, self._last_moment(readings, presence))

    def draw_times(self, readings: Span, within: Span, uniform: Floats) -> Floats:
        """Map numbers in [0, 1) evenly to those times of `within` that have these readings."""
        start = np.maximum(readings.start, within.start)
        end = np.minimum(readings.end, within.end)
        return start + uniform * (end - start)

    def _last_moment(self, readings: Span, presence: Span) -> Floats:
        """Return each user's last time with a reading in [start, end), or minus infinity."""
        last = np.minimum(np.nextafter(readings.end, -np.inf), presence.end)
        return np.where(last >= np.maximum(readings.start, presence.start), last, -np.inf)


class ItemAge(TimeAxis):
    """The time since the item's birth, as in the paper."""

    name = "age"
    noun = "item age"

    def origin(self, birth: Floats | float, first_seen: Floats | float) -> Floats | float:
        return birth

    def births_met(self, positions: Span, first_seen: Floats, presence: Span) -> Span:
        return Span(presence.start - positions.end, presence.end - positions.start)


class Calendar(TimeAxis):
    """The time since the start of the log."""

    name = "calendar"
    noun = "date"

    def origin(self, birth: Floats | float, first_seen: Floats | float) -> Floats | float:
        return self.log_start


class Tenure(TimeAxis):
    """The time since the user's first interaction."""

    name = "tenure"
    noun = "user tenure"
    depends_on_user = True

    def origin(self, birth: Floats | float, first_seen: Floats | float) -> Floats | float:
        return first_seen


class Cycle(TimeAxis):
    """Local time that comes round again. Its reading is the start of a step, such as Monday.

    A *spell* is one stretch of a step, such as one Monday. A period pools all spells of its step.
    """

    unit: ClassVar[str]  # the length of a step, as a key of SECONDS
    step_names: ClassVar[tuple[str, ...]]
    lap: ClassVar[str]  # the length of the whole cycle, as a key of SECONDS

    def step(self, time: Floats | float) -> Ints:
        """Return the step of the cycle that each Unix time is in, from 0."""
        # Steps change on the quarter hour, and rounding makes that so in every zone's history too.
        quarter_hours = np.floor(np.nan_to_num(time) / QUARTER_HOUR) * QUARTER_HOUR
        local_times = unix_to_local(np.ravel(quarter_hours), self.timezone)
        return self._step_of_local(local_times).reshape(np.shape(time))

    def _step_of_local(self, local_times: Floats) -> Ints:
        raise NotImplementedError

    def reading(self, time: Floats | float) -> Floats:
        return self.step(time) * SECONDS[self.unit]

    def origin(self, birth: Floats | float, first_seen: Floats | float) -> Floats | float:
        return 0.0

    def draw_times(self, readings: Span, within: Span, uniform: Floats) -> Floats:
        step_of_draw = self._step_at(readings.start)
        starts, ends, _ = np.broadcast_arrays(within.start, within.end, uniform)
        times = np.empty(len(uniform))
        for step in np.unique(step_of_draw):
            drawn = step_of_draw == step
            spells = self._spells_of(step, within)
            times[drawn] = spells.draw(starts[drawn], ends[drawn], uniform[drawn])
        return times

    def _last_moment(self, readings: Span, presence: Span) -> Floats:
        spells = self._spells_of(self._step_at(readings.start), presence)
        last = spells.last_moment_until(np.asarray(presence.end))
        return np.where(last >= presence.start, last, -np.inf)

    def _step_at(self, reading: Floats | float) -> Ints:
        return np.rint(reading / SECONDS[self.unit]).astype(int)

    def _spells_of(self, step: Ints, covering: Span) -> "_Spells":
        """Return one step's spells, from the earliest of these spans to the latest."""
        times = np.concatenate([np.ravel(covering.start), np.ravel(covering.end)])
        days = times[np.isfinite(times)] // DAY
        if not len(days):
            return _Spells(np.zeros(0), np.zeros(0))
        bounds, step_of_spell = _all_spells(self, int(days.min()), int(days.max()))
        is_of_step = step_of_spell == step
        return _Spells(bounds[:-1][is_of_step], bounds[1:][is_of_step])


class Month(Cycle):
    """The month of the year."""

    name = "month"
    noun = "month of the year"
    unit = "month"
    lap = "year"
    step_names = _MONTHS

    def _step_of_local(self, local_times: Floats) -> Ints:
        days = (local_times // DAY).astype(np.int64).astype("datetime64[D]")
        return days.astype("datetime64[M]").astype(np.int64) % len(self.step_names)


class Weekday(Cycle):
    """The day of the week."""

    name = "weekday"
    noun = "weekday"
    unit = "day"
    lap = "week"
    step_names = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")

    def _step_of_local(self, local_times: Floats) -> Ints:
        return ((local_times // DAY + _EPOCH_WEEKDAY) % len(self.step_names)).astype(np.int64)


class Hour(Cycle):
    """The hour of the day."""

    name = "hour"
    noun = "hour of the day"
    unit = "hour"
    lap = "day"
    step_names = tuple(f"{hour:02d}:00" for hour in range(24))

    def _step_of_local(self, local_times: Floats) -> Ints:
        return (local_times % DAY // SECONDS["hour"]).astype(np.int64)


AXES: dict[str, type[TimeAxis]] = {
    axis.name: axis for axis in (ItemAge, Calendar, Month, Weekday, Hour, Tenure)
}


@dataclass(frozen=True)
class Binning:
    """How a model groups an axis's positions into bins. The last bin is open-ended."""

    axis: TimeAxis
    edges: Floats  # the lower edge of each bin, in seconds

    def bin_of(
        self, time: Floats | float, birth: Floats | float, first_seen: Floats | float
    ) -> Ints:
        """Return the bin of each (user, item, time), from 0. The arguments broadcast.

        A user or an item that is yet to come, or unknown and so dated at infinity, is in bin 0.
        """
        bins = bin_of(self.axis.position(time, birth, first_seen), self.edges)
        shape = np.broadcast_shapes(np.shape(time), np.shape(birth), np.shape(first_seen))
        return bins if bins.shape == shape else np.broadcast_to(bins, shape).copy()


def bin_of(position: Floats, edges: Floats) -> Ints:
    """Return the bin of each position, given the bins' lower edges. A negative one is in bin 0."""
    return np.searchsorted(edges[1:], position, side="right").astype(np.int32)


class _Spells(NamedTuple):
    """The stretches [start, end) of Unix time that make up one step of a cycle, in order."""

    starts: Floats
    ends: Floats

    def last_moment_until(self, time: Floats) -> Floats:
        """Return the last moment of any spell up to each time, or minus infinity."""
        n_begun = self.starts.searchsorted(time, "right")
        last_moments = np.append(-np.inf, np.nextafter(self.ends, -np.inf))
        return np.minimum(last_moments[n_begun], time)

    def draw(self, start: Floats, end: Floats, uniform: Floats) -> Floats:
        """Map numbers in [0, 1) evenly to the spells' moments from each start to its end."""
        # Time is counted on a clock that stops between the spells.
        lengths = self.ends - self.starts
        clock_at_start = np.cumsum(lengths) - lengths
        knots = np.column_stack([self.starts, self.ends]).ravel()
        clock_at_knots = np.column_stack([clock_at_start, clock_at_start + lengths]).ravel()
        low = np.interp(start, knots, clock_at_knots)
        high = np.interp(end, knots, clock_at_knots)
        clock = low + uniform * (high - low)
        spell = clock_at_start.searchsorted(clock, "right") - 1
        time = self.starts[spell] + (clock - clock_at_start[spell])
        return self.last_moment_until(time.clip(start, end))


@lru_cache(maxsize=4)
def _all_spells(cycle: Cycle, first_day: int, last_day: int) -> tuple[Floats, Ints]:
    """Return the bounds of a cycle's spells on these days since 1970, and each spell's step.

    The bounds are Unix times, so a day on which the clocks change has its true length.
    """
    n_years = (last_day - first_day) * DAY / SECONDS["year"]
    if n_years > _MAX_YEARS_OF_CYCLES:
        raise SettingsError(
            f"period={cycle.name}: the log spans {n_years:,.0f} years, and the limit is "
            f"{_MAX_YEARS_OF_CYCLES}. Leave out the rows with stray times."
        )
    end = (last_day + 1) * DAY
    quarter_hours = np.arange(first_day * DAY, end, QUARTER_HOUR)
    steps = cycle.step(quarter_hours)
    starts_spell = np.diff(steps, prepend=-1) != 0
    return np.append(quarter_hours[starts_spell], end), steps[starts_spell]
