"""Checks of a loaded log: copied test rows, dominant ids, and the rows of an unbiased sample."""

from dataclasses import replace

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints, Mask, Texts
from recbole_dancer.data.log import Log
from recbole_dancer.data.splits import Part
from recbole_dancer.errors import LogError
from recbole_dancer.notices import logger

MIN_SAMPLE_ROWS = 500  # A smaller unbiased sample tunes worse than folds of the log do.

_MIN_TEST_ROWS = 20  # A smaller test file is a probe of the model, and no estimate of its error.
_MAX_OFF_SCALE_SHARE = 0.1  # of a file's ratings

# With fewer ids than this, or fewer rows for the top one, no id can be called dominant.
_MIN_IDS = 5
_MIN_TOP_ROWS = 10
# An id is huge if it has so many times the rows of the next, this share of all, and so many rows.
_HUGE_RATIO = 3
_HUGE_SHARE = 0.05
_HUGE_ROWS = 20
# An item is everywhere if it has so many times the rows of the next, from this share of the users.
_EVERYWHERE_RATIO = 1.5
_EVERYWHERE_SHARE = 0.95


def check_ready_made_split(log: Log, part: Ints) -> Mask:
    """Check the user's validation and test files, and mark the rows that copy an earlier file's.

    Such rows cannot test a model, so they are not scored.
    """
    minute = log.time_or_zero // 60  # A spreadsheet saves times without their seconds.
    rows = pd.DataFrame({"user": log.user, "item": log.item, "time": minute})
    row_hash = pd.Index(pd.util.hash_pandas_object(rows, index=False))
    is_copy = np.zeros(len(log), bool)
    for held_out_part, name in ((Part.VALID, "validation"), (Part.TEST, "test")):
        is_held_out = part == held_out_part
        is_earlier = part < held_out_part
        if not is_held_out.any():
            continue
        is_shared = row_hash[is_held_out].isin(row_hash[is_earlier])
        if is_shared.any():
            is_copy[is_held_out] = _check_shared_rows(log, is_shared, name)
        for role, column in (("user", log.user), ("item", log.item)):
            if not np.isin(column[is_held_out], column[is_earlier]).any():
                logger.warning(
                    "No %s of the %s rows is in an earlier file. Are ids spelt alike?", role, name
                )
        if log.rating is not None:
            _check_same_scale(log.rating[is_held_out], log.rating[is_earlier], name)
    return is_copy


def warn_of_dominant_ids(log: Log) -> None:
    """Warn of a user or an item with so many rows that it may be a placeholder or a robot."""
    _warn_if_one_dominates("user", log.user, log.user_ids, log)
    _warn_if_one_dominates("item", log.item, log.item_ids, log)


def align_sample(sample: Log, log: Log, test: Log) -> Log:
    """Return an unbiased sample, of ratings of randomly shown items, indexed by the log's ids.

    Rows are dropped if the log lacks their user or item, or if they are test rows too.
    """
    if sample.rating is None or log.rating is None:
        raise LogError("unbiased_sample and the log both need a rating column.")
    if (sample.time is None) != (log.time is None):
        raise LogError("unbiased_sample must have times if the log does, and only then.")
    aligned = sample.with_ids(log.user_ids, log.item_ids)
    is_unknown = (aligned.user < 0) | (aligned.item < 0)
    is_tested = _row_keys(aligned).isin(_row_keys(test))
    is_usable = ~is_unknown & ~is_tested
    if is_tested.mean() > 0.5 or not is_usable.any():
        raise LogError(
            f"Of the {len(sample):,} rows of unbiased_sample, {is_tested.sum():,} are in the log "
            f"and {is_unknown.sum():,} have a user or item that is not in the log. Give a sample "
            "of the log's users and items that is apart from the test rows."
        )
    if not is_usable.all():
        logger.warning(
            "Some rows of unbiased_sample are left out: %d have a user or item that is not in the "
            "log, and %d are test rows too.",
            is_unknown.sum(),
            is_tested.sum(),
        )
    if is_usable.sum() < MIN_SAMPLE_ROWS:
        logger.warning(
            "unbiased_sample has under %d usable rows, too few to tune on. It is used only if "
            "propensity_model names NaiveBayes.",
            MIN_SAMPLE_ROWS,
        )
    counts = {"unknown_id": int(is_unknown.sum()), "also_tested": int(is_tested.sum())}
    left_out = sample.left_out | {reason: count for reason, count in counts.items() if count}
    return replace(aligned.take(is_usable), left_out=left_out)


def _check_shared_rows(log: Log, is_shared: Mask, part_name: str) -> Mask:
    """Mark the rows of a held-out file that duplicate an earlier file's, and warn or refuse.

    Without times, a user may truly have had an item twice, so no row is then marked.
    """
    problem = (
        f"{is_shared.sum():,} of the {len(is_shared):,} {part_name} rows are in the training or an "
        "earlier file too, which flatters a model that recalls them."
    )
    has_times = log.time is not None
    is_mostly_shared = is_shared.mean() > 0.5
    may_be_repeat_clicks = not has_times and log.rating is None
    if is_mostly_shared and len(is_shared) >= _MIN_TEST_ROWS and not may_be_repeat_clicks:
        raise LogError(f"{problem} Remove them from one of the files.")
    if has_times and not is_mostly_shared:
        logger.warning("%s They are not scored.", problem)
        return is_shared
    logger.warning("%s Remove any that are copies.", problem)
    return np.zeros(len(is_shared), bool)


def _check_same_scale(held_out: Floats, earlier: Floats, part_name: str) -> None:
    """Refuse held-out ratings that are plainly on another scale, and warn of doubtful ones.

    Ratings of randomly shown items may truly lie lower than those that users chose to give, so
    there is more room below the earlier ratings than above them.
    """
    low = earlier.min()
    high = earlier.max()
    width = high - low
    ranges = (
        f"The {part_name} ratings run from {held_out.min():g} to {held_out.max():g}, and the "
        f"earlier ones from {low:g} to {high:g}."
    )
    is_far_off = (held_out > high + width / 2) | (held_out < low - width)
    has_many_levels = len(np.unique(held_out)) > 3
    is_scaled_down = has_many_levels and np.ptp(held_out) < width / 2 and held_out.max() <= high / 2
    if width > 0 and (is_far_off.mean() > _MAX_OFF_SCALE_SHARE or is_scaled_down):
        raise LogError(f"{ranges} Put all files on one scale.")
    if np.mean((held_out < low) | (held_out > high)) > _MAX_OFF_SCALE_SHARE:
        logger.warning("%s Check that all files are on one scale.", ranges)


def _warn_if_one_dominates(role: str, column: Ints, ids: Texts, log: Log) -> None:
    """Warn if one id has far more rows than the next, in the log's column of users or of items."""
    counts = np.bincount(column, minlength=len(ids))
    if len(counts) < _MIN_IDS or counts.max() < _MIN_TOP_ROWS:
        return
    top = counts.argmax()
    next_rows, top_rows = np.sort(counts)[-2:]
    is_huge = top_rows >= max(_HUGE_RATIO * next_rows, _HUGE_SHARE * len(log), _HUGE_ROWS)
    is_everywhere = (
        role == "item"
        and top_rows >= _EVERYWHERE_RATIO * next_rows
        and len(np.unique(log.user[column == top])) >= _EVERYWHERE_SHARE * log.n_users
    )
    if is_huge or is_everywhere:
        logger.warning(
            "The %s %r has %.0f%% of the rows, %.1f times as many as the next. If it is a "
            "placeholder or a robot, remove its rows from the log, or set "
            '%s_inter_num_interval="[1,%d]".',
            role,
            ids[top],
            100 * top_rows / len(log),
            top_rows / max(next_rows, 1),
            role,
            (top_rows + next_rows) // 2,
        )


def _row_keys(log: Log) -> pd.MultiIndex:
    """Return each row's user, item and time, for matching the rows of two logs."""
    return pd.MultiIndex.from_arrays([log.user, log.item, log.time_or_zero])
