"""Bursts in an item's share of new rows, which is the trace that a campaign leaves in a log.

The clock counts rows and not days, so a busy week for the whole site is no burst. A burst is
measured against the item's own recent past, so a launch is none either.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import binom, poisson

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.ages import earliest_per_group
from recbole_dancer.data.log import Log
from recbole_dancer.data.repeats import rows_in_time_order

MIN_LIFT = 2.0  # a burst must be shown to multiply the item's share by more than this
FALSE_ALARM = 0.05  # the chance of listing anything in a log whose shares never rise that much

_WINDOWS = 128
_WIDTHS = (1, 2, 4, 8, 16)  # of a burst, in windows
_LOOK_BACK = 32  # windows
_MIN_ROWS = 10  # in a burst
_HIGH = 0.5  # of a burst's excess: with more, the item is bursting
_LOW = 0.2  # and with less, it is back at its usual share
_SUBSIDED, _SURE = 3.0, 0.01  # after its end a share is shown, at this level, to be so much lower


@dataclass(frozen=True)
class Campaign:
    item: int
    start: float
    end: float
    rows: int
    expected: float  # rows, at the item's earlier share


def first_of_each_pair(log: Log) -> Log:
    """Return each user's first row on each item, in order of time."""
    return log.take(rows_in_time_order(log, repeats=False))


def find_campaigns(pairs: Log) -> list[Campaign]:
    """Largest excess first. `pairs` has one row per user and item, in order of time."""
    # Rows with equal times may be sorted by item, so no window's edge falls among them.
    time = pairs.time_or_zero
    cuts = np.arange(_WINDOWS) * len(pairs) // _WINDOWS
    edges = np.unique([*time.searchsorted(time[cuts]), len(pairs)])
    window = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
    items = np.flatnonzero(np.bincount(pairs.item) > _MIN_ROWS)
    order = np.argsort(pairs.item, kind="stable")
    bounds = pairs.item[order].searchsorted([items, items + 1]).T
    places = [order[low:high] for low, high in bounds]
    so_far = np.array([own.searchsorted(edges) for own in places]).reshape(-1, len(edges))
    born = earliest_per_group(pairs.item, window.astype(float), pairs.n_items)[items].astype(int)

    found: dict[int, list[Campaign]] = {}
    for line, first, last, share in _bursts(so_far, edges, born):
        span = edges[max(first - 1, 0)], edges[min(last + 1, len(edges) - 1)]
        own = places[line][slice(*places[line].searchsorted(span))]
        burst_share = (so_far[line, last] - so_far[line, first]) / (edges[last] - edges[first])
        start, end = time[own[list(_densest_run(own, share, burst_share))]]
        earlier = found.setdefault(line, [])
        if all(end < other.start or other.end < start for other in earlier):
            during = time.searchsorted(start), time.searchsorted(end, side="right")
            rows, everyone = np.ptp(places[line].searchsorted(during)), np.ptp(during)
            earlier.append(
                Campaign(int(items[line]), start, end, int(rows), float(share * everyone))
            )
    campaigns = [campaign for own in found.values() for campaign in own]
    return sorted(campaigns, key=lambda campaign: campaign.expected - campaign.rows)


def ended_campaigns(pairs: Log) -> list[Campaign]:
    """Return those after which the item fell back. A hit that lasts, or may yet, is none."""
    return split_by_ending(pairs)[0]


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
    """Make a burst last until the end of the log, if its item is still raised then.

    The scan looks for short bursts, so it finds only the beginning of a long one.
    """
    first, last = _rows_during(pairs, burst)
    latest_rows = np.count_nonzero(pairs.item[-(last - first) :] == burst.item)
    is_raised = latest_rows - burst.expected > _LOW * (burst.rows - burst.expected)
    return _until_the_end(pairs, burst) if is_raised else burst


def recurring(pairs: Log, bursts: Sequence[Campaign]) -> list[Campaign]:
    """Return one span for each item that bursts more than once, from its first listed burst on.

    The scan may list only one of an item's bursts, as the others raise its usual share.
    """
    first_bursts: dict[int, Campaign] = {}
    for burst in sorted(bursts, key=lambda burst: burst.start):
        first_bursts.setdefault(burst.item, burst)
    return [
        _until_the_end(pairs, burst)
        for burst in first_bursts.values()
        if _count_rises(pairs, burst) > 1
    ]


def _count_rises(pairs: Log, burst: Campaign) -> int:
    """Count how often the item rises from about its usual share to half of this burst's excess."""
    first, last = _rows_during(pairs, burst)
    length = last - first
    rows = np.flatnonzero(pairs.item == burst.item)
    starts = np.arange(rows[0], len(pairs), max(length // 4, 1))
    excess = rows.searchsorted(starts + length) - rows.searchsorted(starts) - burst.expected
    height = excess / (burst.rows - burst.expected)
    is_high = height > _HIGH
    is_low = height < _LOW
    return int(np.count_nonzero(np.diff(is_high[is_high | is_low].astype(int)) > 0))


def _rows_during(pairs: Log, burst: Campaign) -> tuple[int, int]:
    time = pairs.time_or_zero
    return int(time.searchsorted(burst.start)), int(time.searchsorted(burst.end, "right"))


def _clear_end(pairs: Log, burst: Campaign) -> float | None:
    """Return the time after which the item is shown to have fallen back, if there is one."""
    first, last = _rows_during(pairs, burst)
    # Most of the excess must be gone, and what is left a small part of the burst.
    bound = min(burst.rows / _SUBSIDED, burst.expected + _LOW * (burst.rows - burst.expected))
    for end in (last, last + (last - first) // 8):  # the scan may end a burst a little early
        later = pairs.item[end : end + _LOOK_BACK * len(pairs) // _WINDOWS]
        due = bound * len(later) / (last - first)
        if poisson.cdf(np.count_nonzero(later == burst.item), due) < _SURE:
            return float(pairs.time_or_zero[end - 1])
    return None


def _until_the_end(pairs: Log, burst: Campaign) -> Campaign:
    first, last = _rows_during(pairs, burst)
    rows = np.count_nonzero(pairs.item[first:] == burst.item)
    expected = burst.expected * (len(pairs) - first) / (last - first)
    return replace(burst, end=float(pairs.time_or_zero[-1]), rows=int(rows), expected=expected)


def _bursts(so_far: Ints, edges: Ints, born: Ints) -> list[tuple[int, int, int, float]]:
    """(line, first edge, last edge, earlier share) of each burst, the least likely first.

    `so_far` is (items, edges): an item's rows before each edge. Of its rows in a stretch and the
    look-back before it, those in the stretch are binomial; Bonferroni covers the whole scan.
    """
    tests = max(1, so_far.size * len(_WIDTHS))
    bursts: list[tuple] = []
    for width in _WIDTHS:
        line, first = np.nonzero(so_far[:, width:] - so_far[:, :-width] >= _MIN_ROWS)
        # The window of an item's birth is only partly its past.
        back = np.maximum(first - _LOOK_BACK, born[line] + 1)
        line, first, back = (values[back < first] for values in (line, first, back))
        last = first + width
        during = so_far[line, last] - so_far[line, first]
        before = so_far[line, first] - so_far[line, back]
        length, past = edges[last] - edges[first], edges[first] - edges[back]
        chance = MIN_LIFT * length / (MIN_LIFT * length + past)
        p_value = binom.sf(during - 1, during + before, chance)
        columns = p_value, -during / length, line, first, last, np.maximum(before, 0.5) / past
        bursts += zip(*(c[p_value < FALSE_ALARM / tests].tolist() for c in columns), strict=True)
    return [burst[2:] for burst in sorted(bursts)]


def _densest_run(places: Ints, usual: float, raised: float) -> tuple[int, int]:
    """The first and last of `places` in the run most likely to have the raised share."""
    evidence: Floats = np.arange(len(places)) * np.log(raised / usual) - places * (raised - usual)
    last = int(np.argmax(evidence - np.minimum.accumulate(evidence)))
    return int(np.argmin(evidence[: last + 1])), last
