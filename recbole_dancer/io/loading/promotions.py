"""Finding the rows that a promotion caused: those beyond the item's usual share of all rows.

Time is measured here in rows of the time-sorted log, so that a busy season is no promotion.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.log import Log, indices_of
from recbole_dancer.durations import DAY
from recbole_dancer.errors import SettingsError
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.readers.log import RawLog
from recbole_dancer.io.readers.promotions import read_promotions
from recbole_dancer.io.values.ids import integer_spelling
from recbole_dancer.notices import logger

if TYPE_CHECKING:
    from recbole_dancer.data.campaigns import Campaign

AUTO = "auto"
_PASSES = 3
_MIN_EXCESS = 2.0  # in standard deviations; a smaller excess may be chance, and is left alone
_REFERENCE_SHARE = 1 / 16  # of the log's rows, for the period that shows an item's usual rate
_REFERENCE_SPANS = 4  # that period is at least this many times as long as the promotion
_MAX_NAMED_ITEMS = 10
_DAY_BITS = 24  # so that one integer holds a user and a day
_GOLDEN_RATIO_FRACTION = 0.6180339887  # its multiples, modulo 1, spread evenly over 0 to 1
_EPSILON = 1e-9


def mark_promoted_rows(raw: RawLog, promotions: str | list[Any], quiet: bool = False) -> Mask:
    """Mark the rows that promotions caused. `promotions` is a path, a list of rows, or "auto".

    `quiet` skips the checks and messages, for part of a log that has had them already.
    """
    log = raw.log
    if log.time is None:
        raise SettingsError("--promotions needs a log with times, and this one has none.")
    if log.is_impression_log:
        logger.warning("promotions: no effect, as the log records what was shown.")
        return np.zeros(len(log), bool)
    if isinstance(promotions, str) and promotions.lower() == AUTO:
        return mark_rows_added_by_bursts(log, _detect_ended_bursts(log, quiet))

    table = read_promotions(
        promotions, ReadOptions(**{**raw.read_options, "timezone": log.timezone})
    )
    item = indices_of([integer_spelling(item_id) for item_id in table["item"]], log.item_ids)
    is_known = item >= 0
    if not quiet:
        _check_promotions(table, is_known, log.time)
    start = table["start"].to_numpy(float)[is_known]
    end = table["end"].to_numpy(float)[is_known]
    return _mark_excess_rows(log, item[is_known], start, end)


def mark_rows_added_by_bursts(log: Log, bursts: "Sequence[Campaign]") -> Mask:
    """Mark the rows that these bursts added, beyond what their items would have had anyway."""
    item = np.array([burst.item for burst in bursts], int)
    start = np.array([burst.start for burst in bursts], float)
    end = np.array([burst.end for burst in bursts], float)
    return _mark_excess_rows(log, item, start, end)


def _detect_ended_bursts(log: Log, quiet: bool) -> "Sequence[Campaign]":
    """Return the bursts in demand that have come and gone, and name their items unless `quiet`."""
    from recbole_dancer.data.campaigns import ended_campaigns, first_of_each_pair

    bursts = ended_campaigns(first_of_each_pair(log))
    if not quiet:
        items = ", ".join(log.item_ids[[burst.item for burst in bursts[:_MAX_NAMED_ITEMS]]])
        examples = f", as of {items}" if items else ""
        logger.info("Bursts that have ended: %d%s.", len(bursts), examples)
    return bursts


def _check_promotions(table: pd.DataFrame, is_known: Mask, time: Floats) -> None:
    """Report promotions of items that the log lacks, and a file that misses the log's dates."""
    unknown_items = table["item"][~is_known]
    if len(unknown_items):
        problem = f"{len(unknown_items)} of the promotions are of items that the log lacks"
        if not is_known.any():
            raise SettingsError(f"All {problem}, such as {unknown_items.iloc[0]!r}. Check the ids.")
        logger.warning("%s, such as %r.", problem, unknown_items.iloc[0])
    if not ((table["start"] <= time.max()) & (table["end"] >= time.min())).any():
        logger.warning("No promotion falls within the log's dates. Check the file.")


class _Span(NamedTuple):
    """A range of rows of the time-sorted log."""

    start: int
    stop: int

    def select(self, rows: Ints) -> Ints:
        """Return those of some sorted rows that lie in this range."""
        first, last = rows.searchsorted([self.start, self.stop])
        return rows[first:last]


def _mark_excess_rows(log: Log, item: Ints, start: Floats, end: Floats) -> Mask:
    """Mark all but as many of each promotion's rows as its item would have had anyway.

    Promotion n is of `item[n]`, from `start[n]` to `end[n]`. The rows that stay are spread over
    the promotion, and are first of all by users who chose an unpromoted item on the same day.
    """
    order = np.argsort(log.time_or_zero, kind="stable")
    log = log.take(order)
    time = log.time_or_zero
    rows_by_item = pd.Series(log.item).groupby(log.item).indices
    spans_by_item = _merge_spans(item, time.searchsorted(start), time.searchsorted(end, "right"))
    promoted_items = spans_by_item.keys() & rows_by_item.keys()
    in_promotion = np.zeros(len(log), bool)
    for promoted_item in promoted_items:
        for span in spans_by_item[promoted_item]:
            in_promotion[span.select(rows_by_item[promoted_item])] = True

    user_day = log.user.astype(np.int64) << _DAY_BITS | ((time - time[0]) // DAY).astype(np.int64)
    came_only_for_promotions = ~pd.Index(user_day).isin(user_day[~in_promotion])
    is_repeat = pd.Index(log.pair).duplicated()
    typical_share = np.median([len(rows) for rows in rows_by_item.values()]) / len(log)

    is_excess = np.zeros(len(log), bool)
    for _ in range(_PASSES):
        # The clock counts the organic rows before each row, as the last pass found them.
        clock = np.r_[0, (~is_excess).cumsum()]
        is_excess = np.zeros(len(log), bool)
        for promoted_item in promoted_items:
            item_rows = rows_by_item[promoted_item]
            spans = spans_by_item[promoted_item]
            unpromoted_rows = item_rows[~in_promotion[item_rows]]
            for span in spans:
                rows = span.select(item_rows)
                reference, ticks = _reference_rows(
                    unpromoted_rows, item_rows[0], span, spans, clock
                )
                usual_share = len(reference) / ticks if ticks else typical_share
                expected = usual_share * (clock[span.stop] - clock[span.start])
                if len(rows) <= expected + _MIN_EXCESS * np.sqrt(expected + 1):
                    continue
                n_kept = round(expected)
                if not len(unpromoted_rows):  # The item must not vanish from the log.
                    n_kept = max(n_kept, 1)
                repeat_share = is_repeat[reference].mean() if len(reference) else 0.0
                priority = _keeping_order(
                    is_repeat[rows], repeat_share, came_only_for_promotions[rows]
                )
                is_excess[rows[priority[n_kept:]]] = True
    return is_excess[order.argsort()]


def _merge_spans(item: Ints, start: Ints, stop: Ints) -> dict[int, list[_Span]]:
    """Return each item's spans in order, with those that overlap or touch merged into one."""
    spans_by_item: dict[int, list[_Span]] = {}
    for index in np.argsort(start, kind="stable"):
        spans = spans_by_item.setdefault(item[index], [])
        if spans and start[index] <= spans[-1].stop:
            spans[-1] = _Span(spans[-1].start, max(spans[-1].stop, stop[index]))
        else:
            spans.append(_Span(start[index], stop[index]))
    return spans_by_item


def _reference_rows(
    unpromoted_rows: Ints, first_row: int, span: _Span, all_spans: list[_Span], clock: Ints
) -> tuple[Ints, int]:
    """Return the rows that show an item's usual share, and the length of their period.

    They are its unpromoted rows shortly before the promotion, and the length is in ticks of
    `clock`. Rows over ticks is the item's usual share of all rows. If too little time came before,
    as when an item is promoted from its launch, the period after is used. If neither serves, the
    length is 0.
    """
    length = max(int(_REFERENCE_SHARE * len(clock)), _REFERENCE_SPANS * (span.stop - span.start))
    before = (max(span.start - length, first_row), span.start)
    after = (span.stop, span.stop + length)
    span_ticks = abs(clock[span.stop] - clock[span.start])
    min_ticks = min(span_ticks, length // _REFERENCE_SPANS) / _REFERENCE_SPANS
    for start, stop in np.clip([before, after], 0, len(clock) - 1):
        promoted_ticks = np.diff(clock[np.clip(all_spans, start, max(start, stop))]).sum()
        ticks = clock[stop] - clock[start] - promoted_ticks
        if ticks > 0 and ticks >= min_ticks:
            return _Span(start, stop).select(unpromoted_rows), int(ticks)
    return unpromoted_rows[:0], 0


def _keeping_order(is_repeat: Mask, repeat_share: float, is_kept_last: Mask) -> Ints:
    """Return the order in which a promotion's rows are kept.

    Any first part of it is spread evenly in time, and has `repeat_share` of repeat interactions.
    Among repeats, and among the others, the rows that `is_kept_last` marks come last.
    """
    spread = np.arange(len(is_repeat)) * _GOLDEN_RATIO_FRACTION % 1
    order = np.argsort(is_kept_last + spread)
    # The nth repeat is due once n / repeat_share rows are kept, and likewise the nth other row.
    repeat_due = is_repeat[order].cumsum() / (repeat_share + _EPSILON)
    other_due = (~is_repeat[order]).cumsum() / (1 + _EPSILON - repeat_share)
    return order[np.where(is_repeat[order], repeat_due, other_due).argsort()]
