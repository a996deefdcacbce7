"""What a sound log seldom has: an id with most of the rows, or a test row in training."""

from dataclasses import replace

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints, Mask, Texts
from recbole_dancer.data.log import Log
from recbole_dancer.data.splits import Part
from recbole_dancer.errors import LogError
from recbole_dancer.notices import logger

MIN_SAMPLE_ROWS = 500  # a smaller sample chooses worse than folds of the log do


def align_sample(sample: Log, log: Log, test: Log) -> Log:
    """The sample under the log's ids, without rows that the log cannot place or that are tested."""
    if sample.rating is None or log.rating is None:
        raise LogError("unbiased_sample and the log both need a rating column.")
    if (sample.time is None) != (log.time is None):
        raise LogError("unbiased_sample must have times if the log does, and only then.")
    aligned = sample.with_ids(log.user_ids, log.item_ids)
    unknown = (aligned.user < 0) | (aligned.item < 0)
    tested = _keys(aligned).isin(_keys(test))
    if tested.mean() > 0.5 or (unknown | tested).all():
        raise LogError(
            f"Of the {len(sample):,} rows of unbiased_sample, {tested.sum():,} are in the log and "
            f"{unknown.sum():,} have a user or item that is not in the log. Give a sample of the "
            "log's users and items that is apart from the test rows."
        )
    counts = {"unknown_id": int(unknown.sum()), "also_tested": int(tested.sum())}
    counts = {reason: count for reason, count in counts.items() if count}
    if counts:
        logger.warning("Left out of unbiased_sample: %s.", counts)
    if (~unknown & ~tested).sum() < MIN_SAMPLE_ROWS:
        logger.warning(
            "unbiased_sample has under %d usable rows, too few to tune on. It is used only if "
            "propensity_model names NaiveBayes.", MIN_SAMPLE_ROWS,
        )  # fmt: skip
    return replace(aligned.take(~unknown & ~tested), left_out={**sample.left_out, **counts})


def _keys(log: Log) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([log.user, log.item] + [log.time] * (log.time is not None))


_FEW_ROWS = 20  # a smaller test file is a probe of the model, and no estimate of its error
_OFF_SCALE = 0.1  # of a file's ratings


def check_ready_made_split(log: Log, part: Ints) -> Mask:
    """Return the held-out rows that are copies of an earlier file's, and so cannot test a model.

    Without times a pair may have come twice, so only a file of mostly such rows is refused.
    """
    minute = log.time_or_zero // 60  # a spreadsheet saves times without their seconds
    rows = {"user": log.user, "item": log.item, "time": minute}
    key = pd.Index(pd.util.hash_pandas_object(pd.DataFrame(rows), index=False))
    copies, is_dated = np.zeros(len(log), bool), log.time is not None
    for own, name in ((Part.VALID, "validation"), (Part.TEST, "test")):
        held, earlier = part == own, part < own
        if not held.any():
            continue
        if (shared := key[held].isin(key[earlier])).any():
            problem = (
                f"{shared.sum():,} of the {held.sum():,} {name} rows are in the training or an "
                "earlier file too, which flatters a model that recalls them."
            )
            is_most = shared.mean() > 0.5
            if is_most and held.sum() >= _FEW_ROWS and (is_dated or log.rating is not None):
                raise LogError(f"{problem} Remove them from one of the files.")
            copies[held] = shared & (is_dated and not is_most)
            remedy = "They are not scored." if copies[held].any() else "Remove any that are copies."
            logger.warning("%s %s", problem, remedy)
        for role, codes in (("user", log.user), ("item", log.item)):
            if not np.isin(codes[held], codes[earlier]).any():
                logger.warning(
                    "No %s of the %s rows is in an earlier file. Are ids spelt alike?", role, name
                )
        if log.rating is not None:
            _check_same_scale(log.rating[held], log.rating[earlier], name)
    return copies


def _check_same_scale(held: Floats, earlier: Floats, name: str) -> None:
    """Refuse held-out ratings that are plainly on another scale, and warn of doubtful ones.

    Ratings of randomly shown items may truly lie lower than those that users chose to give.
    """
    low, high = earlier.min(), earlier.max()
    ranges = (
        f"The {name} ratings run from {held.min():g} to {held.max():g}, and the earlier ones "
        f"from {low:g} to {high:g}."
    )
    is_far = (held > high + (high - low) / 2) | (held < low - (high - low))
    is_shrunk = (
        len(np.unique(held)) > 3 and np.ptp(held) < (high - low) / 2 and held.max() <= high / 2
    )
    if high > low and (is_far.mean() > _OFF_SCALE or is_shrunk):
        raise LogError(f"{ranges} Put all files on one scale.")
    if np.mean((held < low) | (held > high)) > _OFF_SCALE:
        logger.warning("%s Check that all files are on one scale.", ranges)


def warn_of_dominant_ids(log: Log) -> None:
    _warn_if_one_dominates("user", log.user, log.user_ids, log.item, log.n_items)
    _warn_if_one_dominates("item", log.item, log.item_ids, log.user, log.n_users)


def _warn_if_one_dominates(role: str, own: Ints, ids: Texts, other: Ints, n_others: int) -> None:
    counts = np.bincount(own, minlength=len(ids))
    if len(counts) < 5 or counts.max() < 10:
        return
    top, (second, first) = counts.argmax(), np.sort(counts)[-2:]
    is_huge = first >= max(3 * second, 0.05 * len(own), 20)
    is_everywhere = first >= 1.5 * second and len(np.unique(other[own == top])) >= 0.95 * n_others
    if is_huge or (is_everywhere and role == "item"):
        logger.warning(
            "The %s %r has %.0f%% of the rows, %.1f times as many as the next. If it is a "
            "placeholder or a robot, leave it out: empty its cells, or set "
            '%s_inter_num_interval="[1,%d]".',
            *(
                role,
                ids[top],
                100 * first / len(own),
                first / max(second, 1),
                role,
                (first + second) // 2,
            ),
        )
