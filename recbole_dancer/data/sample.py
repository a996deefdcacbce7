"""The unbiased sample: ratings of randomly shown items, set beside a log."""

from dataclasses import replace

import pandas as pd

from recbole_dancer.data.log import Log
from recbole_dancer.errors import LogError
from recbole_dancer.notices import logger

MIN_SAMPLE_ROWS = 500  # a smaller sample chooses worse than folds of the log do


def align_sample(sample: Log, log: Log, test: Log) -> Log:
    """The sample under the log's ids, without rows that the log cannot place or that are tested."""
    if sample.rating is None or log.rating is None:
        raise LogError("unbiased_sample and the log both need a rating column.")
    if (sample.time is None) != (log.time is None):
        raise LogError("unbiased_sample must have times if the log does, and only then.")
    aligned = sample.under_ids(log.user_ids, log.item_ids)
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
