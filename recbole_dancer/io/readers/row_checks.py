"""Deciding which rows of a log count. The others are reported, or the log is refused."""

import logging
import re
import time as wall_clock
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Ints, Mask, Texts
from recbole_dancer.data.log import Log
from recbole_dancer.data.time_policy import CLOCK_SKEW, credible_period, is_crowd
from recbole_dancer.errors import LogError
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.table import Locate
from recbole_dancer.io.values.ids import is_placeholder
from recbole_dancer.io.values.times import format_date
from recbole_dancer.notices import logger

# So few rows are too little evidence to refuse a log, or to call an id a placeholder.
FEW_ROWS = 10
# An id stands out if it has this share of all rows, and this multiple of the median id's rows.
_NOTABLE_SHARE = 0.01
_NOTABLE_MULTIPLE = 10
_ALL_ZEROS = re.compile(r"[0-]+")


@dataclass(frozen=True)
class _Reason:
    """Why a row is left out, and what follows from that."""

    cause: str
    remedy: str = ""  # If there is none, the user expects this, and it gets no warning.
    max_share: float = 1.0  # A log that loses a larger share of its rows is refused.
    item_stays_seen: bool = False  # If true, the item still counts as seen by the row's user.


def _empty_id(role: str) -> _Reason:
    remedy = "Fill it in to keep them."
    if role == "user":
        remedy = "That is right for guests' rows. Otherwise, fill it in to keep them."
    return _Reason(f"the {role} is empty", remedy, max_share=0.5)


def _placeholder_id(role: str) -> _Reason:
    return _Reason(
        f"the {role} is a placeholder, with far more rows than is usual",
        f"If it is a real {role}, give it another id.",
        max_share=0.5,
    )


def _empty_field(role: str, item_stays_seen: bool) -> _Reason:
    remedy = f"Fill it in, or pass --{role}-column none to use every row without it."
    return _Reason(f"the {role} is empty", remedy, max_share=0.05, item_stays_seen=item_stays_seen)


# A row is counted under the first reason that applies. The keys appear in result.json.
_REASONS = {
    "repeated_header": _Reason("the header comes again"),
    "other_event": _Reason("--events does not count this event type"),
    "not_clicked": _Reason("the item was not clicked"),
    "quantity_not_positive": _Reason(
        "the quantity is 0 or less, as it is for a return",
        "To keep them, pass --quantity-column none.",
    ),
    "empty_user": _empty_id("user"),
    "empty_item": _empty_id("item"),
    "placeholder_user": _placeholder_id("user"),
    "placeholder_item": _placeholder_id("item"),
    "empty_event": _empty_field("event", item_stays_seen=False),
    "empty_time": _empty_field("time", item_stays_seen=True),
    "empty_propensity": _empty_field("propensity", item_stays_seen=True),
    "stray_time": _Reason(
        "the time lies far from the rest of the log",
        "Correct it, set timezone if it is local, or pass --keep-stray-times if it is right.",
        max_share=0.05,
        item_stays_seen=True,
    ),
    "empty_rating": _Reason(
        "the rating is empty",
        "To use such rows for ranking, pass --task=ranking.",
        item_stays_seen=True,
    ),
}


@dataclass(frozen=True)
class CheckedRows:
    """The verdict on each row of a log."""

    log: Log  # It still has every row, and those that are kept have credible times.
    is_kept: Mask
    left_out: dict[str, int]  # The number of rows that are left out, by reason.
    is_seen: Mask  # It marks the rows that are left out, but whose items still count as seen.


def check_rows(
    log: Log,
    options: ReadOptions,
    locate: Locate,
    rejected: Mapping[str, Mask],
    trust_values: bool = False,
    held_out: Mask | bool = False,
) -> CheckedRows:
    """Decide which rows to keep, and report the others. Refuse a log that would lose too many.

    Args:
        log: All rows of the source, with -1 or NaN in empty fields.
        options: They say whether outliers keep their times, and how many rows may be left out.
        locate: It gives a row's location in the source.
        rejected: The rows to leave out for reasons that only the caller can see, by reason.
        trust_values: If true, placeholder ids and outlying times stay as they are.
        held_out: The rows that are to be scored, and so are never left out for their time.
    """
    rejected = {**rejected, "empty_user": log.user < 0, "empty_item": log.item < 0}
    for role, values in (("event", log.weight), ("time", log.time), ("propensity", log.propensity)):
        if values is not None:
            rejected[f"empty_{role}"] = np.isnan(values)
    if not trust_values:
        # A small test file may well give the real user 0 most of its rows.
        is_test_file = held_out is True
        rejected["placeholder_user"] = _has_placeholder_id(
            log.user, log.user_ids, suspect_zeros=not is_test_file
        )
        rejected["placeholder_item"] = _has_placeholder_id(
            log.item, log.item_ids, suspect_zeros=False
        )
        has_outlying_time = np.zeros(len(log), bool)
        if not options.keep_stray_times:
            log, has_outlying_time = with_credible_times(log, locate, held_out)
        rejected["stray_time"] = has_outlying_time
        _warn_if_in_future(log, is_counted=~has_outlying_time)

    is_kept = np.ones(len(log), bool)
    is_seen = np.zeros(len(log), bool)
    left_out = {}
    for name, reason in _REASONS.items():
        if name not in rejected:
            continue
        is_dropped = rejected[name] & is_kept
        if not is_dropped.any():
            continue
        left_out[name] = int(is_dropped.sum())
        first_location = locate(int(is_dropped.argmax()))
        _report_or_refuse(reason, first_location, left_out[name], int(is_kept.sum()), options)
        is_kept &= ~is_dropped
        if reason.item_stays_seen:
            is_seen |= is_dropped
    return CheckedRows(log, is_kept, left_out, is_seen)


def _report_or_refuse(
    reason: _Reason, first_location: str, n_dropped: int, n_rows: int, options: ReadOptions
) -> None:
    """Log that `n_dropped` of `n_rows` rows are left out, or refuse the log if that is too many."""
    problem = f"{first_location}: {reason.cause}"
    share = n_dropped / n_rows
    max_share = reason.max_share if n_dropped > FEW_ROWS else max(reason.max_share, 0.5)
    if share > max_share and not options.drop_incomplete:
        raise LogError(
            f"{problem}, as in {share:.0%} of the rows ({n_dropped:,} in all). {reason.remedy} "
            "To leave so many rows out, pass --drop-incomplete."
        )
    noun = "row" if n_dropped == 1 else "rows"
    message = f"{problem}. Left out {n_dropped} such {noun}. {reason.remedy}".strip()
    logger.log(logging.WARNING if reason.remedy else logging.INFO, "%s", message)


def with_credible_times(log: Log, locate: Locate, held_out: Mask | bool) -> tuple[Log, Mask]:
    """Return the log with its outlying times replaced, and the rows that must be left out instead.

    A few rows do no harm at the nearest credible time. Those of many users would pass there for a
    surge in demand, so they are left out, unless they are `held_out`.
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


def _warn_if_in_future(log: Log, is_counted: Mask) -> None:
    """Warn if the last of the marked rows is later than the machine's clock."""
    if log.time is None:
        return
    end = np.fmax.reduce(log.time, where=is_counted, initial=-np.inf)
    if end > wall_clock.time() + CLOCK_SKEW:
        logger.warning(
            "The log ends in the future, at %s, so new events will seem older than it. If it is "
            "in local time, set timezone, as in --timezone Asia/Tokyo. That applies to times which "
            "have no offset. Unix times must count from 1970 in UTC.",
            format_date(end),
        )


def _has_placeholder_id(codes: Ints, ids: Texts, suspect_zeros: bool) -> Mask:
    """Mark the rows of ids such as `null` and `(not set)` that have far more rows than is usual.

    With `suspect_zeros`, an id of zeros counts too. As `0` is often a real id, it needs three
    times as many rows as any other.
    """
    n_rows_by_id = np.bincount(codes + 1, minlength=len(ids) + 1)[1:]  # An empty id is -1.
    busiest = pd.Series(n_rows_by_id).nlargest(round(1 / _NOTABLE_SHARE)).index
    word_codes = [code for code in busiest if is_placeholder(ids[code])]
    zero_codes = [
        code
        for code in busiest
        if suspect_zeros and _ALL_ZEROS.fullmatch(ids[code]) and code not in word_codes
    ]
    if not word_codes and not zero_codes:
        return np.zeros(len(codes), bool)
    n_rows_of_others = np.delete(n_rows_by_id, word_codes + zero_codes)
    if not len(n_rows_of_others):  # The column holds nothing else.
        return np.isin(codes, [code for code in word_codes if n_rows_by_id[code] > FEW_ROWS])

    median = np.median(n_rows_of_others)
    maximum = n_rows_of_others.max()
    notable = min(maximum, max(_NOTABLE_SHARE * len(codes), _NOTABLE_MULTIPLE * median))
    word_threshold = max(FEW_ROWS, 2 * median, notable)
    zero_threshold = max(FEW_ROWS, 3 * maximum)
    placeholders = [code for code in word_codes if n_rows_by_id[code] > word_threshold]
    placeholders += [code for code in zero_codes if n_rows_by_id[code] > zero_threshold]
    return np.isin(codes, placeholders)
