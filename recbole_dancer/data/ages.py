"""Item births, item ages and user presence, from exact times."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.log import Log
from recbole_dancer.durations import SECONDS
from recbole_dancer.errors import SettingsError
from recbole_dancer.notices import logger

if TYPE_CHECKING:  # `recommend` starts sooner without pydantic.
    from recbole_dancer.settings import DataKeys

MAX_PERIODS = 1000

# The paper has seven age bins and twenty propensity periods, on a log that spans 22 years.
PAPER_BINS = (0, 1, 3, 5, 8, 11, 15)
_PAPER_PERIODS = 20
_PAPER_SPAN = 22

_MIN_UNITS_IN_SPAN = 5  # The default unit of age fits this many times into the oldest age.
_OPENING_SHARE = 0.05  # of a log's span; an item that appears so early may be older than the log


@dataclass(frozen=True)
class Timeline:
    """When each item exists, when each user is present, and how item ages are grouped.

    Models of ratings group ages into *bins*, and models of propensities into *periods* of equal
    length. A log without times is one instant.
    """

    birth: Floats  # per item
    first_seen: Floats  # per user
    last_seen: Floats  # per user
    unit: str  # a key of SECONDS
    bins: tuple[float, ...]  # the lower edge of each bin, in `unit`
    period: float  # the length of a period, in seconds
    n_periods: int  # The last one is open-ended.

    @property
    def edges(self) -> Floats:
        """The lower edge of each age bin, in seconds."""
        return np.array(self.bins) * SECONDS[self.unit]

    def age(self, log: Log) -> Floats:
        """Return the age of each row's item at the time of that row, in seconds."""
        return log.time_or_zero - self.birth[log.item]

    def age_in_units(self, log: Log) -> Floats:
        """Return the age of each row's item at the time of that row, in `self.unit`."""
        return (self.age(log) / SECONDS[self.unit]).astype(np.float32)

    def age_bin(self, log: Log) -> Ints:
        """Return the age bin of each row, from 0."""
        return bin_of(self.age(log), self.edges)

    def age_period(self, log: Log) -> Ints:
        """Return the propensity period of each row, from 0."""
        periods = np.floor(self.age(log) / self.period)
        return np.clip(periods, 0, self.n_periods - 1).astype(np.int32)


def bin_of(age: Floats, edges: Floats) -> Ints:
    """Return the bin of each age, given the bins' lower edges. A negative age is in bin 0."""
    return np.searchsorted(edges[1:], age, side="right").astype(np.int32)


def earliest_per_group(group: Ints, time: Floats, n_groups: int) -> Floats:
    """Return each group's first time, or infinity for a group without rows."""
    earliest = np.full(n_groups, np.inf)
    np.minimum.at(earliest, group, time)
    return earliest


def latest_per_group(group: Ints, time: Floats, n_groups: int) -> Floats:
    """Return each group's last time, or minus infinity for a group without rows."""
    return -earliest_per_group(group, -time, n_groups)


def build_timeline(log: Log, settings: "DataKeys", quiet: bool = False) -> Timeline:
    """Date a log's items and users, and choose the age bins and periods that the settings omit.

    Births and presence are facts about the log, so they use every row's time, held out or not.
    """
    time = log.time_or_zero
    first_interaction = earliest_per_group(log.item, time, log.n_items)
    birth = _item_births(log, first_interaction)
    oldest_age = float((time - birth[log.item]).max())

    unit: str = settings.age_unit or _default_unit(oldest_age)
    bins = tuple(settings.age_bins or _default_bins(oldest_age / SECONDS[unit]))
    period = _period_in_seconds(settings.propensity_period or 1.0, unit)
    n_periods = _count_periods(oldest_age, bins[-1] * SECONDS[unit], period)
    if not quiet:
        _report_ages(log, first_interaction, unit, bins)
    return Timeline(
        birth=birth,
        first_seen=earliest_per_group(log.user, time, log.n_users),
        last_seen=latest_per_group(log.user, time, log.n_users),
        unit=unit,
        bins=bins,
        period=period,
        n_periods=n_periods,
    )


def warn_of_cut_off_ages(log: Log) -> None:
    """Warn if most items seem older than the log, so that their ages are too low."""
    if log.time is None or log.release is not None:
        return
    first_interaction = earliest_per_group(log.item, log.time, log.n_items)
    opening_end = log.time.min() + _OPENING_SHARE * np.ptp(log.time)
    early_share = np.mean(first_interaction[np.isfinite(first_interaction)] < opening_end)
    if early_share > 0.5:
        logger.warning(
            "%.0f%% of items first appear in the first twentieth of the log, so they are probably "
            "older than it and their ages are cut off. If you have release dates, pass them in a "
            "--catalogue, or name their field with birth_field.",
            100 * early_share,
        )


def _item_births(log: Log, first_interaction: Floats) -> Floats:
    """Return each item's release time or its first interaction, whichever is earlier."""
    if log.time is None:
        return np.zeros(log.n_items)
    if log.release is None:
        return first_interaction
    return np.fmin(log.release, first_interaction)


def _default_unit(oldest_age: float) -> str:
    """Return the longest unit that fits several times into this age, which is in seconds."""
    for unit, seconds in SECONDS.items():
        if oldest_age >= _MIN_UNITS_IN_SPAN * seconds:
            return unit
    return "hour"


def _default_bins(oldest_age: float) -> tuple[float, ...]:
    """Return the paper's age bins, stretched to this oldest age and at least one unit wide."""
    stretched = (
        max(index, round(edge * oldest_age / _PAPER_SPAN)) for index, edge in enumerate(PAPER_BINS)
    )
    return tuple(edge for edge in stretched if edge == 0 or edge < oldest_age)


def _period_in_seconds(period: str | float, age_unit: str) -> float:
    """Convert a period, which is the name of a unit or a number of age units, to seconds."""
    return SECONDS[period] if isinstance(period, str) else period * SECONDS[age_unit]


def _count_periods(oldest_age: float, last_bin_start: float, period: float) -> int:
    """Return the number of propensity periods, from lengths in seconds, or raise SettingsError.

    The periods reach as far past the start of the last bin as the paper's do. There are at least
    as many as in the paper, unless fewer cover the oldest age.
    """
    n_like_paper = math.ceil(last_bin_start / period * _PAPER_PERIODS / PAPER_BINS[-1])
    n_to_cover_log = math.floor(oldest_age / period) + 1
    n_periods = min(n_to_cover_log, max(_PAPER_PERIODS, n_like_paper))
    if n_periods > MAX_PERIODS:
        raise SettingsError(
            f"These ages make {n_periods:,} propensity periods and the limit is {MAX_PERIODS:,}. "
            "Choose a longer propensity_period or age_unit."
        )
    return n_periods


def _report_ages(log: Log, first_interaction: Floats, unit: str, bins: tuple[float, ...]) -> None:
    """Tell the user how the items were dated, and which age bins are used."""
    if log.time is None:
        logger.info("The log has no times, so there is one period and age plays no part.")
        return
    if log.release is not None:
        n_undated = np.sum(np.isnan(log.release) & np.isfinite(first_interaction))
        n_used_early = np.sum(log.release > first_interaction)
        if n_undated or n_used_early:
            logger.info(
                "For items without a release date (%d), or with an interaction before it (%d), age "
                "is counted from their first interaction.",
                n_undated,
                n_used_early,
            )
    edges = ", ".join(f"{edge:g}" for edge in bins)
    logger.info("Item ages are in %ss, in bins that start at %s.", unit, edges)
