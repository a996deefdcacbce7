"""Bursts in an item's share of new rows, which is the trace that a campaign leaves in a log.

Windows count rows and not days, so a busy week for the whole site is no burst. A burst is measured
against the item's recent past, so a launch is none either.

Throughout, `pairs` is a log as `first_of_each_pair` returns it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.stats import binom, poisson

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.ages import earliest_per_group
from recbole_dancer.data.log import Log
from recbole_dancer.data.repeats import rows_in_time_order

MIN_LIFT = 2.0  # A burst must be shown to multiply the item's share by more than this.
FALSE_ALARM = 0.05  # the chance of listing anything in a log whose shares never rise that much

_N_WINDOWS = 128
_BURST_WIDTHS = (1, 2, 4, 8, 16)  # in windows
_LOOK_BACK = 32  # windows
_MIN_BURST_ROWS = 10
# An item is bursting above the first share of a burst's excess, and back to usual below the second.
_HIGH_EXCESS = 0.5
_LOW_EXCESS = 0.2
# A burst has ended once the item's share is shown, at this significance level, to be so much lower.
_FALL_AFTER_END = 3.0
_SIGNIFICANCE_OF_END = 0.01


@dataclass(frozen=True)
class Campaign:
    """A span of time in which one item had far more rows than its earlier share implies."""

    item: int
    start: float
    end: float
    rows: int
    expected: float  # rows, at the item's earlier share

    @property
    def excess(self) -> float:
        return self.rows - self.expected


class _Burst(NamedTuple):
    """A run of whole windows in which an item's share is raised. Tuples sort strongest first."""

    p_value: float
    negative_share: float  # during the burst; it breaks ties between p-values of 0
    item_index: int  # among the scanned items
    first_edge: int
    last_edge: int
    earlier_share: float


def first_of_each_pair(log: Log) -> Log:
    """Return each user's first row on each item, in order of time."""
    return log.take(rows_in_time_order(log, repeats=False))


def find_campaigns(pairs: Log) -> list[Campaign]:
    """Return the bursts of single items in a log, with the largest excess of rows first."""
    time = pairs.time_or_zero
    edges = _window_edges(time)
    items = np.flatnonzero(np.bincount(pairs.item) > _MIN_BURST_ROWS)
    rows_by_item = _rows_by_item(pairs, items)
    cumulative = np.array([rows.searchsorted(edges) for rows in rows_by_item])
    cumulative = cumulative.reshape(-1, len(edges))
    window = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
    birth_window = earliest_per_group(pairs.item, window.astype(float), pairs.n_items)[items]

    campaigns_by_item: dict[int, list[Campaign]] = {}
    for burst in _scan_for_bursts(cumulative, edges, birth_window.astype(int)):
        item = int(items[burst.item_index])
        item_rows = rows_by_item[burst.item_index]
        start, end = time[_first_and_last_row(burst, item_rows, edges)]
        stronger = campaigns_by_item.setdefault(item, [])
        if all(end < other.start or other.end < start for other in stronger):
            first = time.searchsorted(start)
            stop = time.searchsorted(end, side="right")
            n_rows = item_rows.searchsorted(stop) - item_rows.searchsorted(first)
            expected = burst.earlier_share * (stop - first)
            stronger.append(Campaign(item, start, end, int(n_rows), float(expected)))
    campaigns = [campaign for found in campaigns_by_item.values() for campaign in found]
    return sorted(campaigns, key=lambda campaign: -campaign.excess)


def ended_campaigns(pairs: Log) -> list[Campaign]:
    """Return the bursts after which the item's share fell back, and so not the lasting hits."""
    ended, _ = split_by_ending(pairs)
    return ended


def split_by_ending(pairs: Log) -> tuple[list[Campaign], list[Campaign]]:
    """Return the bursts that have clearly ended, and those that may still be running."""
    ended: list[Campaign] = []
    running: list[Campaign] = []
    for burst in find_campaigns(pairs):
        end = _clear_end(pairs, burst)
        if end is None:
            running.append(burst)
        else:
            ended.append(replace(burst, end=end))
    return ended, running


def prolonged(pairs: Log, burst: Campaign) -> Campaign:
    """Extend a burst to the end of the log, if its item's share is still raised there.

    The scan looks for short bursts, so it finds only the beginning of a long one.
    """
    first, stop = _row_range(pairs, burst)
    n_latest = np.count_nonzero(pairs.item[-(stop - first) :] == burst.item)
    is_raised = n_latest - burst.expected > _LOW_EXCESS * burst.excess
    return _extended_to_end(pairs, burst) if is_raised else burst


def recurring(pairs: Log, bursts: Sequence[Campaign]) -> list[Campaign]:
    """Return one span for each item that bursts more than once, from its first listed burst on.

    The scan may list only one of an item's bursts, as the others raise its usual share.
    """
    first_bursts: dict[int, Campaign] = {}
    for burst in sorted(bursts, key=lambda burst: burst.start):
        first_bursts.setdefault(burst.item, burst)
    return [
        _extended_to_end(pairs, burst)
        for burst in first_bursts.values()
        if _count_rises(pairs, burst) > 1
    ]


def _window_edges(sorted_times: Floats) -> Ints:
    """Return the row indices that cut a log into windows of about equal size, ends included.

    Rows with equal times may be sorted by item, so no edge falls among them.
    """
    even_starts = np.arange(_N_WINDOWS) * len(sorted_times) // _N_WINDOWS
    starts = sorted_times.searchsorted(sorted_times[even_starts])
    return np.unique([*starts, len(sorted_times)])


def _rows_by_item(pairs: Log, items: Ints) -> list[Ints]:
    """Return the sorted row indices of each of these items."""
    order = np.argsort(pairs.item, kind="stable")
    bounds = pairs.item[order].searchsorted([items, items + 1]).T
    return [order[start:stop] for start, stop in bounds]


def _scan_for_bursts(cumulative: Ints, edges: Ints, birth_window: Ints) -> list[_Burst]:
    """Test every run of windows for a rise in every item's share, and sort the significant ones.

    `cumulative` is (items, edges), and counts an item's rows before each edge. Given its rows in a
    run and the look-back before it, the number in the run is binomial. Bonferroni's correction
    covers the whole scan.
    """
    n_tests = max(1, cumulative.size * len(_BURST_WIDTHS))
    bursts: list[_Burst] = []
    for width in _BURST_WIDTHS:
        item, first = np.nonzero(cumulative[:, width:] - cumulative[:, :-width] >= _MIN_BURST_ROWS)
        # The window of an item's birth is only partly its past.
        past_start = np.maximum(first - _LOOK_BACK, birth_window[item] + 1)
        has_past = past_start < first
        item = item[has_past]
        first = first[has_past]
        past_start = past_start[has_past]
        last = first + width

        n_during = cumulative[item, last] - cumulative[item, first]
        n_before = cumulative[item, first] - cumulative[item, past_start]
        length = edges[last] - edges[first]
        past_length = edges[first] - edges[past_start]
        chance_in_run = MIN_LIFT * length / (MIN_LIFT * length + past_length)
        p_value = binom.sf(n_during - 1, n_during + n_before, chance_in_run)
        earlier_share = np.maximum(n_before, 0.5) / past_length

        is_significant = p_value < FALSE_ALARM / n_tests
        columns = (p_value, -n_during / length, item, first, last, earlier_share)
        bursts += map(_Burst, *(column[is_significant].tolist() for column in columns))
    return sorted(bursts)


def _first_and_last_row(burst: _Burst, item_rows: Ints, edges: Ints) -> Ints:
    """Return the two rows at which a burst begins and ends, searching a window beyond each edge.

    They bound the run of the item's rows with the highest Poisson likelihood ratio of the raised
    share against the earlier one.
    """
    search_start = edges[max(burst.first_edge - 1, 0)]
    search_stop = edges[min(burst.last_edge + 1, len(edges) - 1)]
    rows = item_rows[item_rows.searchsorted(search_start) : item_rows.searchsorted(search_stop)]

    raised = -burst.negative_share
    usual = burst.earlier_share
    evidence: Floats = np.arange(len(rows)) * np.log(raised / usual) - rows * (raised - usual)
    last = int(np.argmax(evidence - np.minimum.accumulate(evidence)))
    first = int(np.argmin(evidence[: last + 1]))
    return rows[[first, last]]


def _count_rises(pairs: Log, burst: Campaign) -> int:
    """Count how often the item rises from about its usual share to half of this burst's excess."""
    first, stop = _row_range(pairs, burst)
    length = stop - first
    rows = np.flatnonzero(pairs.item == burst.item)
    starts = np.arange(rows[0], len(pairs), max(length // 4, 1))
    excess = rows.searchsorted(starts + length) - rows.searchsorted(starts) - burst.expected
    height = excess / burst.excess
    is_high = height > _HIGH_EXCESS
    is_low = height < _LOW_EXCESS
    return int(np.count_nonzero(np.diff(is_high[is_high | is_low].astype(int)) > 0))


def _row_range(pairs: Log, burst: Campaign) -> tuple[int, int]:
    """Return the index of the log's first row during a burst, and of the first row after it."""
    time = pairs.time_or_zero
    return int(time.searchsorted(burst.start)), int(time.searchsorted(burst.end, "right"))


def _clear_end(pairs: Log, burst: Campaign) -> float | None:
    """Return the time after which the item is shown to have fallen back, if there is one."""
    first, stop = _row_range(pairs, burst)
    length = stop - first
    # Most of the excess must be gone, and what is left must be a small part of the burst.
    max_rows = min(burst.rows / _FALL_AFTER_END, burst.expected + _LOW_EXCESS * burst.excess)
    for end in (stop, stop + length // 8):  # The scan may end a burst a little early.
        later_items = pairs.item[end : end + _LOOK_BACK * len(pairs) // _N_WINDOWS]
        n_later = np.count_nonzero(later_items == burst.item)
        if poisson.cdf(n_later, max_rows * len(later_items) / length) < _SIGNIFICANCE_OF_END:
            return float(pairs.time_or_zero[end - 1])
    return None


def _extended_to_end(pairs: Log, burst: Campaign) -> Campaign:
    """Return the burst as if it lasted until the log's last row, with its rows counted anew."""
    first, stop = _row_range(pairs, burst)
    n_rows = np.count_nonzero(pairs.item[first:] == burst.item)
    expected = burst.expected * (len(pairs) - first) / (stop - first)
    return replace(burst, end=float(pairs.time_or_zero[-1]), rows=int(n_rows), expected=expected)
