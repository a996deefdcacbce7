"""Which of a log's rows count for a task. Raw logs and RecBole's datasets both pass here."""

from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Mask
from recbole_dancer.data.impressions import Impressions, is_heavy_user_row
from recbole_dancer.data.log import is_binary
from recbole_dancer.data.splits import Part, Split, is_split_by_time
from recbole_dancer.errors import LogError, SettingsError
from recbole_dancer.io.loading.filters import depends_on_other_rows, passes_counts, passes_values
from recbole_dancer.io.loading.promotions import promoted_picks
from recbole_dancer.io.loading.splitting import split_log
from recbole_dancer.io.readers.log import RawLog
from recbole_dancer.notices import logger
from recbole_dancer.settings import DataSettings
from recbole_dancer.timezones import QUARTER_HOUR

# How rows will be held out. A backtest filters the past of each of its cuts by itself.
HeldOutBy: TypeAlias = Literal["split", "windows", "nothing"]
_ROWS_PER_INSTANT = 100  # a time that more rows share is only a date or an hour


def clean(
    raw: RawLog, settings: DataSettings, held_out_by: HeldOutBy, passes: Mask | None = None
) -> tuple[RawLog, Split | None]:
    """Return the rows that count, and their split if it had to be made before the filters.

    `passes` marks the rows that meet `val_interval`, where RecBole has applied that already.
    """
    log = replace(raw.log, row=np.arange(len(raw.log), dtype=np.int32))
    if passes is None:
        passes = passes_values(log, settings.val_interval or {})
    if log.rating is not None and settings.missing_rating:
        is_code = np.isin(log.rating, settings.missing_rating)
        log = replace(log, rating=np.where(is_code, np.nan, log.rating))
    raw, split = _without_copies(replace(raw, log=log)), None
    if (log := raw.log).is_impression_log and log.rating is not None and held_out_by == "split":
        # Clicks must have no say in the split, so it is made of all impressions.
        if (part := raw.part) is None:
            part = (split := split_log(log, settings.eval_args, settings.seed)).part
        kept = passes[log.row] & ~np.isnan(log.rating)
        raw = replace(
            raw, shown=Impressions.from_log(log.take(kept), part[kept], settings.test_is_random)
        )
    if settings.test_is_random and log.is_random is not None and raw.part is not None:
        is_chosen = (raw.part == Part.TEST) & (log.is_random == 0)
        raw = raw.without(is_chosen, "not_random", had=np.zeros(len(log), bool))
    raw = (_rated if settings.task == "rating" else _positives)(raw, settings)
    raw = raw.without(~passes[raw.log.row], "filtered")
    if settings.promotions is not None and len(raw.log):
        is_promoted = promoted_picks(raw, settings.promotions)
        if held_out_by == "windows":  # each cut then finds them anew, from its past alone
            raw = replace(raw, log=replace(raw.log, is_promoted=is_promoted))
        else:
            raw = raw.without(is_promoted, "promoted")
    split = split and replace(
        split, part=split.part[np.asarray(log.row).searchsorted(np.asarray(raw.log.row))]
    )
    if depends_on_other_rows(settings) and held_out_by != "windows" and len(raw.log):
        raw, split = _within_counts(raw, settings, held_out_by, split)
    if not len(raw.log):
        counts = ", ".join(f"{reason}: {n:,}" for reason, n in raw.log.left_out.items())
        raise LogError(f"No row of the log is left ({counts}). Check the filters.")
    log = raw.log.renumbered()
    if log.rating is not None and np.isnan(log.rating).any():
        logger.info("Not every row has a rating, so all are read as clicks.")
        log = replace(log, rating=None)
    return replace(raw, log=log), split


def _without_copies(raw: RawLog) -> RawLog:
    """Drop an impression that was logged twice.

    Only a fine clock can tell that from a repeat, and only if a user is one person.
    """
    log = raw.log
    if not log.is_impression_log or log.time is None or not (log.time % QUARTER_HOUR).any():
        return raw
    rows = pd.DataFrame(
        {"pair": log.pair, "time": log.time, "click": log.rating, "position": log.position}
    )
    is_instant = rows.groupby("time")["time"].transform("size") <= _ROWS_PER_INSTANT
    is_copy = (rows.duplicated() & is_instant).to_numpy() & ~is_heavy_user_row(log)
    return raw.without(is_copy, "copied_impression", had=np.zeros(len(log), bool))


def _rated(raw: RawLog, settings: DataSettings) -> RawLog:
    if raw.log.rating is None or not (is_empty := np.isnan(raw.log.rating)).any():
        return raw
    logger.warning(
        "Left out %d rows with no rating. To use them, for lists, pass --task=ranking.",
        is_empty.sum(),
    )
    return raw.without(is_empty, "empty_rating")


def _positives(raw: RawLog, settings: DataSettings) -> RawLog:
    """Drop the ratings under `threshold`, or else the 0s and -1s of a log of 1s."""
    if raw.log.is_impression_log:
        raw = _clicks(raw)
    if (rating := raw.log.rating) is None:
        return raw
    least = min(settings.threshold.values()) if settings.threshold else None
    if least is None and not is_binary(np.abs(rating[~np.isnan(rating)])):
        logger.warning(
            "For lists, every rating counts as a click. To count only good ones, set threshold, "
            "as in {%s: 4}.", settings.get("RATING_FIELD") or "rating",
        )  # fmt: skip
        return raw
    if (is_low := rating < (1 if least is None else least)).all():
        raise SettingsError(f"threshold: no rating is {least} or more.")
    # What was shown and passed over is still new; what was rated is not.
    return raw.without(is_low, "not_positive", had=rating < 0 if least is None else is_low)


def _clicks(raw: RawLog) -> RawLog:
    """Drop the impressions that were passed over. Training rows may be ratings, which stay."""
    rating = np.nan_to_num(np.asarray(raw.log.rating), nan=1)
    is_rated = np.full(len(rating), not is_binary(rating)) & (raw.part != Part.TEST)
    stars = np.where(is_rated, rating, rating.max()) if is_rated.any() else None
    raw = replace(raw, log=replace(raw.log, rating=stars, is_impression_log=False))
    return raw.without(~is_rated & (rating == 0), "not_positive", had=np.zeros(len(rating), bool))


def _within_counts(
    raw: RawLog, settings: DataSettings, held_out_by: HeldOutBy, split: Split | None
) -> tuple[RawLog, Split | None]:
    """Apply the filters that count rows. Under a split by time they count training rows alone."""
    if settings.rm_dup_inter and raw.log.time is not None:  # RecBole sorts, and numbers ids so
        order = np.argsort(raw.log.time)
        split = split and replace(split, part=split.part[order])
        raw = replace(
            raw, log=raw.log.take(order), part=None if raw.part is None else raw.part[order]
        )
    log, decides = raw.log, np.ones(len(raw.log), bool)
    if held_out_by == "split" and raw.part is not None and is_split_by_time(log, raw.part):
        decides = raw.part == Part.TRAIN
    elif held_out_by == "split" and raw.part is None and settings.eval_args.is_by_time:
        split = split or split_log(log, settings.eval_args, settings.seed)
        decides = split.part == Part.TRAIN
    keep = passes_counts(log, settings, decides)
    return raw.without(~keep, "filtered"), split and replace(split, part=split.part[keep])
