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

if TYPE_CHECKING:  # `recommend` starts sooner without pydantic
    from recbole_dancer.settings import Settings


MAX_PERIODS = 1000

# The paper's seven bins and twenty periods, on a log that spans 22 years.
PAPER_BINS, _PAPER_PERIODS, _PAPER_SPAN = (0, 1, 3, 5, 8, 11, 15), 20, 22


@dataclass(frozen=True)
class Timeline:
    """When each item exists and each user is present. A log without times is one instant."""

    birth: Floats  # per item
    first_seen: Floats  # per user
    last_seen: Floats
    unit: str
    bins: tuple[float, ...]  # lower edges, in `unit`
    period: float  # seconds
    n_periods: int  # the last one is open-ended

    @property
    def edges(self) -> Floats:
        return np.array(self.bins) * SECONDS[self.unit]

    def age(self, log: Log) -> Floats:
        return log.time_or_zero - self.birth[log.item]

    def age_in_units(self, log: Log) -> Floats:
        return (self.age(log) / SECONDS[self.unit]).astype(np.float32)

    def age_bin(self, log: Log) -> Ints:
        return bin_of(self.age(log), self.edges)

    def age_period(self, log: Log) -> Ints:
        periods = np.floor(self.age(log) / self.period)
        return np.clip(periods, 0, self.n_periods - 1).astype(np.int32)


def bin_of(age: Floats, edges: Floats) -> Ints:
    """The bin of each age. An item that is not born yet counts as new."""
    return np.searchsorted(edges[1:], age, side="right").astype(np.int32)


def earliest_per_group(group: Ints, time: Floats, size: int) -> Floats:
    """Each group's first time; infinity for a group without rows."""
    first = np.full(size, np.inf)
    np.minimum.at(first, group, time)
    return first


def latest_per_group(group: Ints, time: Floats, size: int) -> Floats:
    return -earliest_per_group(group, -time, size)


def build_timeline(log: Log, settings: "Settings", quiet: bool = False) -> Timeline:
    """Births and presence are facts about the log, so they use every row's time."""
    time = log.time_or_zero
    first = earliest_per_group(log.item, time, log.n_items)
    birth = first if log.release is None else np.fmin(log.release, first)
    birth = np.zeros(log.n_items) if log.time is None else birth
    oldest = float((time - birth[log.item]).max())
    fitting = next((u for u, s in SECONDS.items() if oldest >= 5 * s), "hour")
    unit: str = settings.age_unit or fitting
    span = oldest / SECONDS[unit]
    bins = settings.age_bins or _default_bins(span)
    length = settings.propensity_period or 1.0
    period = SECONDS[length] if isinstance(length, str) else length * SECONDS[unit]
    reach = bins[-1] * SECONDS[unit] / period * _PAPER_PERIODS / PAPER_BINS[-1]
    n_periods = min(math.floor(oldest / period) + 1, max(_PAPER_PERIODS, math.ceil(reach)))
    if n_periods > MAX_PERIODS:
        raise SettingsError(
            f"These ages make {n_periods:,} propensity periods and the limit is {MAX_PERIODS:,}. "
            "Choose a longer propensity_period or age_unit."
        )
    if not quiet:
        _announce(log, first, unit, bins)
    return Timeline(
        birth=birth,
        first_seen=earliest_per_group(log.user, time, log.n_users),
        last_seen=latest_per_group(log.user, time, log.n_users),
        unit=unit,
        bins=tuple(bins),
        period=period,
        n_periods=n_periods,
    )


def _default_bins(span: float) -> tuple[float, ...]:
    """The paper's bins, stretched to this log's oldest age and at least one unit wide."""
    stretched = (max(k, round(edge * span / _PAPER_SPAN)) for k, edge in enumerate(PAPER_BINS))
    return tuple(edge for edge in stretched if edge == 0 or edge < span)


def _announce(log: Log, first: Floats, unit: str, bins: tuple[float, ...]) -> None:
    if log.time is None:
        logger.info("The log has no times, so there is one period and age plays no part.")
        return
    if log.release is not None:
        undated, premature = np.isnan(log.release) & np.isfinite(first), log.release > first
        if undated.any() or premature.any():
            logger.info(
                "Items without a release date (%d), or used before theirs (%d), are born at their "
                "first interaction.", undated.sum(), premature.sum(),
            )  # fmt: skip
    logger.info("Item ages in %ss, bins from %s.", unit, ", ".join(f"{b:g}" for b in bins))


def warn_of_cut_off_ages(log: Log) -> None:
    """Warn if most items seem older than the log, so that their age bins are too low."""
    if log.time is None or log.release is not None:
        return
    first = earliest_per_group(log.item, log.time, log.n_items)
    start, end = log.time.min(), log.time.max()
    if (early := np.mean(first[np.isfinite(first)] < start + 0.05 * (end - start))) > 0.5:
        logger.warning(
            "%.0f%% of items first appear in the first twentieth of the log, so they are probably "
            "older than it and their ages are cut off. If you have release dates, pass them in a "
            "--catalogue, or name their field with birth_field.", 100 * early,
        )  # fmt: skip
