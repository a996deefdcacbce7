"""The rows of a log that can speak about item age, and the contrasts that they can identify."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.log import Log
from recbole_dancer.evaluation.findings.age_effects.rating_context import Occasions
from recbole_dancer.notices import logger

MAX_ROWS = 400_000
MAX_ITEMS = 20_000
_CALENDAR_SLICES = 48
_FEWEST_ROWS_IN_A_BIN = 50
_ROWS_PER_ITEM_TO_SURFACE = 6  # then an item of half the average popularity has one with chance 95%


@dataclass(frozen=True)
class AgedRows:
    """Rows in order of time, with users and items renumbered from 0."""

    user: Ints
    item: Ints
    time: Floats
    rating: Floats | None
    log: Log  # the whole log
    log_row: Ints  # where each row is in it
    birth: Floats  # per item
    entry: Floats  # per item: its first interaction, or its birth if later; all rows follow it
    wait: Floats  # per item: the exposure between birth and entry, 0 if they coincide
    edges: Floats  # lower edges of the age bins, thin bins having joined a neighbour

    @property
    def age(self) -> Floats:
        return self.time - self.birth[self.item]

    @property
    def bin(self) -> Ints:
        # Compared as dates, so that a row on an edge falls where the item's calendar puts it.
        born = self.birth[self.item]
        return np.sum([self.time >= born + edge for edge in self.edges], axis=0) - 1

    @cached_property
    def occasions(self) -> Occasions:
        return Occasions.of(self.log, self.log_row)

    def calendar_slice(self) -> Ints:
        return np.searchsorted(self.slice_starts(), np.arange(len(self.time)), side="right") - 1

    def slice_starts(self) -> Ints:
        """The first rows of calendar slices that hold about equally many rows."""
        slices = min(_CALENDAR_SLICES, max(1, len(self.time) // _FEWEST_ROWS_IN_A_BIN))
        even = np.arange(slices) * len(self.time) // slices
        return np.unique(np.searchsorted(self.time, self.time[even]))

    def counts(self) -> Ints:
        return np.bincount(self.item, minlength=len(self.birth))

    def entry_rows(self) -> Ints:
        """Per item, the first row that could have chosen it."""
        return np.searchsorted(self.time, self.entry, side="right")

    def born_within_log(self) -> Mask:
        """Per item, whether it is new since the log began, and so is no survivor of earlier years.

        An item that is dated by its first row counts once the older ones have had time to surface.
        """
        assert self.log.time is not None
        n_items = len(np.unique(self.log.item))
        opening_share = min(1.0, _ROWS_PER_ITEM_TO_SURFACE * n_items / len(self.log))
        opening_ends = np.quantile(self.log.time, opening_share)
        return self.birth > np.where(self.birth == self.entry, opening_ends, self.time[0])

    def clock(self) -> Floats:
        """(rows + 1,): how often an item would have been chosen before each row, by even choice."""
        return _even_choice_clock(self.entry_rows(), len(self.time))

    def share_within_items(self) -> float:
        """Of the variance of ages: how much is items growing older, and not their differing."""
        return self._variance_within_items() / float(np.var(self.age))

    def typical_span(self) -> float:
        """The seconds over which a typical item's rows are spread, if they are spread evenly."""
        return max(1.0, float(np.sqrt(12 * self._variance_within_items())))

    def _variance_within_items(self) -> float:
        means = np.bincount(self.item, self.age) / np.maximum(np.bincount(self.item), 1)
        return float(np.var(self.age - means[self.item]))

    def mean_ages(self) -> Floats:
        return np.bincount(self.bin, self.age) / np.bincount(self.bin)

    def seniority(self) -> Floats:
        """Per item, how much older it is than others on any one date.

        The unit is the distance between the mean ages of the youngest and the oldest bin.
        """
        return (self.birth.mean() - self.birth) / np.ptp(self.mean_ages())

    def bends(self) -> Floats:
        """(bins, bins): row b takes bin b's distance from the straight line through all bins.

        A line takes two bins, so with only two there are no rows.
        """
        bins = len(self.edges)
        if bins < 3:
            return np.empty((0, bins))
        mean_age = self.mean_ages()
        line = np.column_stack([np.ones(bins), mean_age / mean_age.max()])
        root = np.sqrt(np.bincount(self.bin))
        return np.eye(bins) - line @ np.linalg.pinv(line * root[:, None]) * root


def aged_rows(log: Log, birth: Floats, edges: Floats, seed: int) -> AgedRows:
    """Leave out each item's first instant: it is in the log because the item is, at any age."""
    assert log.time is not None
    first = np.full(log.n_items, np.inf)
    np.minimum.at(first, log.item, log.time)
    entry = np.maximum(first, birth)
    rng = np.random.default_rng(seed)
    listed = np.flatnonzero(np.isfinite(entry))
    items = np.sort(rng.permutation(listed)[:MAX_ITEMS])
    usable = log.time > entry[log.item]
    kept = _limit_users(log, usable & np.isin(log.item, items), rng)
    logger.info(
        "Testing for age effects on %d of %d usable rows; %d more are an item's first or precede "
        "its release.",
        kept.sum(),
        usable.sum(),
        len(log) - usable.sum(),
    )
    rows = np.flatnonzero(kept)
    rows = rows[np.argsort(log.time[rows], kind="stable")]
    return AgedRows(
        user=np.unique(log.user[rows], return_inverse=True)[1],
        item=np.searchsorted(items, log.item[rows]),
        time=log.time[rows],
        rating=None if log.rating is None else log.rating[rows],
        log=log,
        log_row=rows,
        birth=birth[items],
        entry=entry[items],
        wait=_waits(log.time, birth[listed], entry[listed])[np.searchsorted(listed, items)],
        edges=_join_thin_bins(edges, log.time[rows] - birth[log.item[rows]]),
    )


def _even_choice_clock(first_row_on_offer: Ints, n_rows: int) -> Floats:
    on_offer = np.bincount(first_row_on_offer, minlength=n_rows).cumsum()[:n_rows]
    return np.append(0, np.cumsum(1 / on_offer.clip(min=1)))


def _waits(time: Floats, birth: Floats, entry: Floats) -> Floats:
    born, entered = np.searchsorted(np.sort(time), [birth, entry])
    clock = _even_choice_clock(born, len(time))
    return clock[entered] - clock[born]


def _limit_users(log: Log, rows: Mask, rng: np.random.Generator) -> Mask:
    """The rows of users taken in random order until they make MAX_ROWS."""
    order = rng.permutation(log.n_users)
    counts = np.bincount(log.user[rows], minlength=log.n_users)[order]
    chosen = np.zeros(log.n_users, dtype=bool)
    chosen[order] = counts.cumsum() - counts < MAX_ROWS
    return rows & chosen[log.user]


def _join_thin_bins(edges: Floats, age: Floats) -> Floats:
    younger = np.searchsorted(np.sort(age), edges)
    kept = [0]
    for edge in range(1, len(edges)):
        below, above = younger[edge] - younger[kept[-1]], len(age) - younger[edge]
        if min(below, above) >= _FEWEST_ROWS_IN_A_BIN:
            kept.append(edge)
    return edges[kept]
