"""Which picks a promotion caused: those beyond the item's usual share of all picks."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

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
_BY_CHANCE = 2.0  # standard deviations; a smaller excess is left alone
_LOOK_BACK = 1 / 16  # of the log's picks; it is longer for a long promotion


def promoted_picks(raw: RawLog, promotions: str | list[Any], quiet: bool = False) -> Mask:
    """Mark the picks that promotions caused. `quiet` is for part of a log that was checked."""
    if (log := raw.log).time is None:
        raise SettingsError("--promotions needs a log with times, and this one has none.")
    if log.is_impression_log:
        logger.warning("promotions: no effect, as the log records what was shown.")
        return np.zeros(len(log), bool)
    if isinstance(promotions, str) and promotions.lower() == AUTO:
        from recbole_dancer.data.campaigns import ended_campaigns, first_of_each_pair

        bursts = ended_campaigns(first_of_each_pair(log))
        items = ", ".join(log.item_ids[[burst.item for burst in bursts[:10]]])
        if not quiet:
            logger.info("Bursts that have ended: %d%s.", len(bursts), items and f", as of {items}")
        return caused_by(log, bursts)
    options = ReadOptions(**{**raw.reading, "timezone": log.timezone})
    table = read_promotions(promotions, options)
    item = indices_of([*map(integer_spelling, table["item"])], log.item_ids)
    if not quiet:
        _check(table, item < 0, log.time)
    start, end = (table[name].to_numpy(float)[item >= 0] for name in ("start", "end"))
    return caused_picks(log, item[item >= 0], start, end)


def caused_by(log: Log, bursts: "Sequence[Campaign]") -> Mask:
    item, start, end = np.reshape([(own.item, own.start, own.end) for own in bursts], (-1, 3)).T
    return caused_picks(log, item.astype(int), start, end)


def caused_picks(log: Log, item: Ints, start: Floats, end: Floats) -> Mask:
    """Mark all but as many of a promotion's picks as its item would have had anyway.

    Those that stay are spread over the promotion, and are first of all by users who picked
    something else that day.
    """
    order = np.argsort(log.time_or_zero, kind="stable")
    log, time = log.take(order), log.time_or_zero[order]
    rows_of = pd.Series(log.item).groupby(log.item).indices
    first, last = time.searchsorted(start), time.searchsorted(end, "right")
    is_pushed, spans = np.zeros(len(log), bool), dict[int, list[tuple[int, int]]]()
    for n in np.argsort(first, kind="stable"):
        own, rows = spans.setdefault(item[n], []), rows_of.get(item[n], np.zeros(0, int))
        is_pushed[rows[slice(*rows.searchsorted([first[n], last[n]]))]] = True
        if own and first[n] <= own[-1][1]:  # promotions that overlap or touch are one
            own[-1] = own[-1][0], max(own[-1][1], last[n])
        else:
            own.append((first[n], last[n]))

    day = log.user.astype(np.int64) << 24 | ((time - time[0]) // DAY).astype(np.int64)
    is_lone, is_repeat = ~pd.Index(day).isin(day[~is_pushed]), pd.Index(log.pair).duplicated()
    typical = np.median([len(rows) for rows in rows_of.values()]) / len(log)
    caused = np.zeros(len(log), bool)
    for _ in range(_PASSES):  # the clock counts the usual picks, as the last pass found them
        clock, caused = np.r_[0, (~caused).cumsum()], np.zeros(len(log), bool)
        for promoted in spans.keys() & rows_of.keys():
            rows = rows_of[promoted]
            others = rows[~is_pushed[rows]]
            for span in spans[promoted]:
                during = rows[slice(*rows.searchsorted(span))]
                usual, ticks = _usual_rows(others, rows[0], span, spans[promoted], clock)
                due = (len(usual) / ticks if ticks else typical) * (clock[span[1]] - clock[span[0]])
                if len(during) > due + _BY_CHANCE * np.sqrt(due + 1):
                    n_kept = max(round(due), not len(others))  # so that no item is forgotten
                    repeats = is_repeat[usual].mean() if len(usual) else 0.0
                    turn = _turns(is_repeat[during], repeats, is_lone[during])
                    caused[during[turn[n_kept:]]] = True
    return caused[order.argsort()]


def _usual_rows(
    rows: Ints, born: int, span: tuple[int, int], spans: list[tuple[int, int]], clock: Ints
) -> tuple[Ints, int]:
    """Return an item's unpromoted rows shortly before a span, and the clock's ticks in that time.

    An item that was promoted from its launch has those after the span in their place.
    """
    reach = max(int(_LOOK_BACK * len(clock)), 4 * (span[1] - span[0]))
    before, after = (max(span[0] - reach, born), span[0]), (span[1], span[1] + reach)
    for low, high in np.clip([before, after], 0, len(clock) - 1):
        promoted = clock[np.clip(spans, low, max(low, high))]
        ticks = clock[high] - clock[low] - np.diff(promoted).sum()
        if 4 * ticks >= min(np.ptp(clock[[*span]]), reach // 4) and ticks > 0:
            return rows[slice(*rows.searchsorted([low, high]))], int(ticks)
    return rows[:0], 0


def _turns(is_repeat: Mask, usual_repeats: float, is_lone: Mask) -> Ints:
    """Return the order in which picks are kept, which mixes in repeats at their usual share."""
    evenly = np.arange(len(is_repeat)) * 0.6180339887 % 1
    order = np.argsort(is_lone + evenly)
    repeats, others = is_repeat[order].cumsum(), (~is_repeat[order]).cumsum()
    due = np.where(
        is_repeat[order], repeats / (usual_repeats + 1e-9), others / (1 + 1e-9 - usual_repeats)
    )
    return order[due.argsort()]


def _check(table: pd.DataFrame, is_unknown: Mask, time: Floats) -> None:
    if len(unknown := table["item"][is_unknown]):
        problem = f"{len(unknown)} of the promotions are of items that the log lacks"
        if is_unknown.all():
            raise SettingsError(f"All {problem}, such as {unknown.iloc[0]!r}. Check the ids.")
        logger.warning("%s, such as %r.", problem, unknown.iloc[0])
    if not ((table["start"] <= time.max()) & (table["end"] >= time.min())).any():
        logger.warning("No promotion falls within the log's dates. Check the file.")
