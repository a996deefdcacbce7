"""Which rows of a log count. The others are named and counted, or the log is refused."""

import logging
import re
import time as wall_clock
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Ints, Mask, Texts
from recbole_dancer.data.log import Log
from recbole_dancer.data.time_policy import CLOCK_SKEW, credible_period, is_crowd
from recbole_dancer.errors import LogError
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.values.ids import is_placeholder
from recbole_dancer.io.values.times import format_date
from recbole_dancer.notices import logger

FEW_ROWS = 10
_NOTABLE_SHARE, _NOTABLE_LEAD = 0.01, 10  # of the rows, and over those of the median id
_ZEROS = re.compile(r"[0-]+")


@dataclass(frozen=True)
class _Reason:
    cause: str
    remedy: str = ""  # without one, the user asked for this, and it is no warning
    most: float = 1.0  # share of the rows; a log that loses more is refused
    keeps_pair: bool = False  # whether the user has had the item all the same


def _empty(role: str) -> _Reason:
    remedy = f"Fill it in, or pass --{role}-column none to use every row without it."
    return _Reason(f"the {role} is empty", remedy, most=0.05, keeps_pair=role != "event")


_REASONS = {
    "repeated_header": _Reason("the header comes again"),
    "stored_copy": _Reason("another part of the log has this event too"),
    "other_event": _Reason("--events does not count this kind"),
    "not_clicked": _Reason("the item was not clicked"),
    "quantity_not_positive": _Reason(
        "the quantity is 0 or less, as of a return", "To keep them, pass --quantity-column none."
    ),
    **{
        f"empty_{role}": _Reason(f"the {role} is empty", "Fill it in to keep them.", most=0.5)
        for role in ("user", "item")
    },
    **{
        f"placeholder_{role}": _Reason(
            f"the {role} is a placeholder, with far more rows than is usual",
            f"If it is a real {role}, give it another id.",
            most=0.5,
        )
        for role in ("user", "item")
    },
    **{f"empty_{role}": _empty(role) for role in ("event", "time", "propensity")},
    "stray_time": _Reason(
        "the time lies far from the rest of the log",
        "Correct it, set timezone if it is local, or pass --keep-stray-times if it is right.",
        most=0.05,
        keeps_pair=True,
    ),
    "empty_rating": _Reason(
        "the rating is empty", "To use them, for lists, pass --task=ranking.", keeps_pair=True
    ),
}


@dataclass(frozen=True)
class Screening:
    log: Log  # with all of its rows, and credible times in those that are kept
    is_kept: Mask
    left_out: dict[str, int]  # by reason
    is_seen: Mask  # the rows that are left out, though their items are not new to their users


def check_rows(
    log: Log,
    options: ReadOptions,
    locate: Callable[[int], str],
    unfit: Mapping[str, Mask],
    trust_values: bool = False,
    held_out: Mask | bool = False,
) -> Screening:
    """Judge a log that has -1 or NaN in its empty fields. A row counts under its first reason.

    Args:
        log: All rows of the source.
        options: They say whether outliers keep their times, and how many rows may be left out.
        locate: It gives a row's place in the source.
        unfit: The rows to leave out for reasons that only the caller can see.
        trust_values: Whether placeholder ids and outlying times stay as they are.
        held_out: The rows that are to be scored, and so are never left out for their time.
    """
    keep = np.ones(len(log), bool)
    had = np.zeros(len(log), bool)
    left_out = {}
    unfit = {**unfit, "empty_user": log.user < 0, "empty_item": log.item < 0}
    for role, values in (("event", log.weight), ("time", log.time), ("propensity", log.propensity)):
        if values is not None:
            unfit[f"empty_{role}"] = np.isnan(values)
    if not trust_values:
        # A small test file may well give the real user 0 most of its rows.
        may_be_zeros = held_out is not True
        unfit["placeholder_user"] = _placeholders(log.user, log.user_ids, may_be_zeros)
        unfit["placeholder_item"] = _placeholders(log.item, log.item_ids, may_be_zeros=False)
        is_stray = np.zeros(len(log), bool)
        if not options.keep_stray_times:
            log, is_stray = with_credible_times(log, locate, held_out)
        unfit["stray_time"] = is_stray
        _warn_if_in_future(log, ~is_stray)
    for name, reason in _REASONS.items():
        if name in unfit and (rows := unfit[name] & keep).any():
            left_out[name] = count = int(rows.sum())
            problem = f"{locate(int(rows.argmax()))}: {reason.cause}"
            _report(problem, reason, count, count / keep.sum(), options)
            keep &= ~rows
            had |= rows & reason.keeps_pair
    return Screening(log, keep, left_out, had)


def with_credible_times(
    log: Log, locate: Callable[[int], str], held_out: Mask | bool
) -> tuple[Log, Mask]:
    """Return the log with its outlying times replaced, and the rows that must be left out instead.

    A few rows do no harm at the nearest credible time. A crowd of them would pass there for a
    rush, so they are left out, unless they are `held_out`.
    """
    no_rows = np.zeros(len(log), bool)
    if log.time is None:
        return log, no_rows
    users = log.user + 1  # An empty user or item is -1.
    period = credible_period(log.time, users, wall_clock.time())
    is_outlier = period.excludes(log.time)
    if not is_outlier.any():
        return log, no_rows

    is_training_outlier = is_outlier & np.logical_not(held_out)
    is_harmful = is_training_outlier & is_crowd(users[is_training_outlier], log.n_users)
    is_redated = is_outlier & ~is_harmful
    if not is_redated.any():
        return log, is_harmful
    first_row = int(is_redated.argmax())
    logger.warning(
        "%s: the time %s lies far from the rest of the log, which runs from %s to %s. Such rows "
        "(%d) are kept, and dated as near to that as they can be. Correct them, or pass "
        "--keep-stray-times if they are right.",
        locate(first_row),
        format_date(log.time[first_row]),
        format_date(period.start),
        format_date(period.end),
        is_redated.sum(),
    )
    times = np.where(is_redated, period.redated(log.time, log.item + 1), log.time)
    return replace(log, time=times), is_harmful


def _warn_if_in_future(log: Log, rows: Mask) -> None:
    if log.time is None:
        return
    end = np.fmax.reduce(log.time, where=rows, initial=-np.inf)
    if end > wall_clock.time() + CLOCK_SKEW:
        logger.warning(
            "The log ends in the future, at %s, so new events will seem older than it. If it is "
            "in local time, set timezone, as in --timezone Asia/Tokyo. That places times which "
            "have no offset. Unix times must count from 1970 in UTC.",
            format_date(end),
        )


def _report(problem: str, reason: _Reason, count: int, share: float, options: ReadOptions) -> None:
    is_many = share > (reason.most if count > FEW_ROWS else max(reason.most, 0.5))
    if is_many and not options.drop_incomplete:
        raise LogError(
            f"{problem}, as in {share:.0%} of the rows ({count:,} in all). {reason.remedy} "
            "To leave so many rows out, pass --drop-incomplete."
        )
    level, rows = logging.WARNING if reason.remedy else logging.INFO, "row" + "s" * (count > 1)
    logger.log(level, "%s", f"{problem}. Left out {count} such {rows}. {reason.remedy}".strip())


def _placeholders(codes: Ints, ids: Texts, may_be_zeros: bool) -> Mask:
    """Mark the rows of ids such as `null` and `(not set)` that have far more than is usual.

    `0` is often a real id, so it needs three times as many rows as any other.
    """
    counts = np.bincount(codes + 1, minlength=len(ids) + 1)[1:]
    busiest = pd.Series(counts).nlargest(round(1 / _NOTABLE_SHARE)).index
    named = [n for n in busiest if is_placeholder(ids[n])]
    zeros = [n for n in busiest if may_be_zeros and _ZEROS.fullmatch(ids[n]) and n not in named]
    if not named + zeros:
        return np.zeros(len(codes), bool)
    others = np.delete(counts, named + zeros)
    if not len(others):  # The column holds nothing else.
        return np.isin(codes, [n for n in named if counts[n] > FEW_ROWS])
    median, most = np.median(others), others.max()
    notable = min(most, max(_NOTABLE_SHARE * len(codes), _NOTABLE_LEAD * median))
    found = [n for n in named if counts[n] > max(FEW_ROWS, 2 * median, notable)]
    return np.isin(codes, found + [n for n in zeros if counts[n] > max(FEW_ROWS, 3 * most)])
