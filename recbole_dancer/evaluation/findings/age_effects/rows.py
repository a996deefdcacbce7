"""The rows of a log that are evidence on item age, and the contrasts that they can identify.

An item's *exposure* is measured here in choices: it is how often the item would have been chosen,
had every row of the log chosen uniformly among the items that were available then.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.ages import earliest_per_group
from recbole_dancer.data.log import Log
from recbole_dancer.evaluation.findings.age_effects.rating_context import RatingContext
from recbole_dancer.notices import logger

MAX_ROWS = 400_000
MAX_ITEMS = 20_000

_CALENDAR_SLICES = 48
_MIN_ROWS_IN_A_BIN = 50
# After so many rows per item, one of half the average popularity has appeared with chance 95%.
_ROWS_PER_ITEM_TO_APPEAR = 6


@dataclass(frozen=True)
class AgedRows:
    """A sample of a log's rows in order of time, with users and items renumbered from 0."""

    user: Ints
    item: Ints
    time: Floats
    rating: Floats | None
    log: Log  # the whole log
    log_row: Ints  # each row's index in it
    birth: Floats  # per item
    entry: Floats  # per item: its first interaction, or its birth if later; all rows follow it
    wait: Floats  # per item: the exposure between birth and entry, 0 if they coincide
    edges: Floats  # the lower edges of the age bins, after thin bins have joined a neighbour

    def __len__(self) -> int:
        return len(self.time)

    @property
    def n_items(self) -> int:
        return len(self.birth)

    @property
    def age(self) -> Floats:
        """The age of each row's item, in seconds."""
        return self.time - self.birth[self.item]

    @property
    def bin(self) -> Ints:
        """The age bin of each row."""
        # Dates are compared, not ages, so that rounding puts a row on an edge into its right spell.
        birth = self.birth[self.item]
        return np.sum([self.time >= birth + edge for edge in self.edges], axis=0) - 1

    @cached_property
    def context(self) -> RatingContext:
        return RatingContext.from_log(self.log, self.log_row)

    def calendar_slice(self) -> Ints:
        """Return each row's calendar slice. The slices hold about equally many rows."""
        return np.searchsorted(self.slice_starts(), np.arange(len(self)), side="right") - 1

    def slice_starts(self) -> Ints:
        """Return the first row of each calendar slice. Rows with equal times share a slice."""
        n_slices = min(_CALENDAR_SLICES, max(1, len(self) // _MIN_ROWS_IN_A_BIN))
        even_starts = np.arange(n_slices) * len(self) // n_slices
        return np.unique(np.searchsorted(self.time, self.time[even_starts]))

    def rows_per_item(self) -> Ints:
        return np.bincount(self.item, minlength=self.n_items)

    def entry_rows(self) -> Ints:
        """Return for each item the index of the first row that could have chosen it."""
        return np.searchsorted(self.time, self.entry, side="right")

    def is_born_within_log(self) -> Mask:
        """Mark the items that are new since the log began, and so are not survivors from before.

        An item that is dated by its first row counts once the older ones have had time to appear.
        """
        assert self.log.time is not None
        n_logged_items = len(np.unique(self.log.item))
        opening_share = min(1.0, _ROWS_PER_ITEM_TO_APPEAR * n_logged_items / len(self.log))
        opening_end = np.quantile(self.log.time, opening_share)
        return self.birth > np.where(self.birth == self.entry, opening_end, self.time[0])

    def cumulative_exposure(self) -> Floats:
        """Return (rows + 1,): how often uniform choices before each row would have hit one item."""
        return _cumulative_exposure(self.entry_rows(), len(self))

    def share_within_items(self) -> float:
        """Return the share of the variance of ages that comes from items growing older."""
        return self._age_variance_within_items() / float(np.var(self.age))

    def typical_span(self) -> float:
        """Return the seconds over which a typical item's rows lie, if they are spread evenly."""
        # A uniform distribution over a span s has the variance s ** 2 / 12.
        return max(1.0, float(np.sqrt(12 * self._age_variance_within_items())))

    def mean_ages(self) -> Floats:
        """Return the mean age of the rows in each age bin."""
        return np.bincount(self.bin, self.age) / np.bincount(self.bin)

    def seniority(self) -> Floats:
        """Return how much earlier each item was born than the average item.

        The unit is the distance between the mean ages of the youngest and the oldest bin.
        """
        return (self.birth.mean() - self.birth) / np.ptp(self.mean_ages())

    def bend_contrasts(self) -> Floats:
        """Return a matrix that turns the age bins' effects into their distances from a line.

        The line is fitted through all bins, weighted by their rows. It fits two bins exactly, so
        with only two the matrix has no rows.
        """
        n_bins = len(self.edges)
        if n_bins < 3:
            return np.empty((0, n_bins))
        return distances_from_line(self.mean_ages(), np.bincount(self.bin))

    def _age_variance_within_items(self) -> float:
        item_mean = np.bincount(self.item, self.age) / np.maximum(np.bincount(self.item), 1)
        return float(np.var(self.age - item_mean[self.item]))


def distances_from_line(position: Floats, n_rows: Ints) -> Floats:
    """Return a matrix that turns groups' effects into their residuals from a weighted line."""
    design = np.column_stack([np.ones(len(position)), position / position.max()])
    root_weight = np.sqrt(n_rows)
    fitted = design @ np.linalg.pinv(design * root_weight[:, None]) * root_weight
    return np.eye(len(position)) - fitted


def aged_rows(log: Log, birth: Floats, edges: Floats, seed: int) -> AgedRows:
    """Select the rows on which age effects are tested, sampling items and users of a large log.

    Each item's first instant is left out: those rows are in the log because the item is, so they
    would fake a high rate at age 0.
    """
    assert log.time is not None
    entry = np.maximum(earliest_per_group(log.item, log.time, log.n_items), birth)
    rng = np.random.default_rng(seed)
    logged_items = np.flatnonzero(np.isfinite(entry))
    items = np.sort(rng.permutation(logged_items)[:MAX_ITEMS])
    is_usable = log.time > entry[log.item]
    is_kept = sample_users(log, is_usable & np.isin(log.item, items), MAX_ROWS, rng)
    logger.info(
        "Testing for age effects on %s of %s usable rows. Another %s cannot be used, as each is "
        "its item's first interaction or precedes its release.",
        f"{is_kept.sum():,}",
        f"{is_usable.sum():,}",
        f"{len(log) - is_usable.sum():,}",
    )
    rows = np.flatnonzero(is_kept)
    rows = rows[np.argsort(log.time[rows], kind="stable")]
    waits = _exposure_before_entry(log.time, birth[logged_items], entry[logged_items])
    return AgedRows(
        user=np.unique(log.user[rows], return_inverse=True)[1],
        item=np.searchsorted(items, log.item[rows]),
        time=log.time[rows],
        rating=None if log.rating is None else log.rating[rows],
        log=log,
        log_row=rows,
        birth=birth[items],
        entry=entry[items],
        wait=waits[np.searchsorted(logged_items, items)],
        edges=_join_thin_bins(edges, log.time[rows] - birth[log.item[rows]]),
    )


def _cumulative_exposure(first_available_row: Ints, n_rows: int) -> Floats:
    """Return (n_rows + 1,): the running sum of 1 / (items available) over the rows, from 0.

    `first_available_row` has an entry for each item.
    """
    n_available = np.bincount(first_available_row, minlength=n_rows).cumsum()[:n_rows]
    return np.append(0, np.cumsum(1 / n_available.clip(min=1)))


def _exposure_before_entry(time: Floats, birth: Floats, entry: Floats) -> Floats:
    """Return how often uniform choices would have hit each item between its birth and its entry."""
    birth_row, entry_row = np.searchsorted(np.sort(time), [birth, entry])
    exposure = _cumulative_exposure(birth_row, len(time))
    return exposure[entry_row] - exposure[birth_row]


def sample_users(log: Log, rows: Mask, max_rows: int, rng: np.random.Generator) -> Mask:
    """Narrow these rows to those of random users, who are added until they have `max_rows`."""
    order = rng.permutation(log.n_users)
    counts = np.bincount(log.user[rows], minlength=log.n_users)[order]
    is_sampled = np.zeros(log.n_users, dtype=bool)
    is_sampled[order] = counts.cumsum() - counts < max_rows
    return rows & is_sampled[log.user]


def _join_thin_bins(edges: Floats, age: Floats) -> Floats:
    """Return the bins' lower edges, without those that would leave a bin with too few ages."""
    n_younger = np.searchsorted(np.sort(age), edges)
    kept = [0]
    for index in range(1, len(edges)):
        n_below = n_younger[index] - n_younger[kept[-1]]
        n_above = len(age) - n_younger[index]
        if min(n_below, n_above) >= _MIN_ROWS_IN_A_BIN:
            kept.append(index)
    return edges[kept]
