"""Splitting a log's rows as `eval_args` asks."""

import numpy as np

from recbole_dancer.arrays import Floats
from recbole_dancer.data.log import Log
from recbole_dancer.data.repeats import Repeats
from recbole_dancer.data.splits import (
    Part,
    Split,
    after_share,
    date_split,
    leave_out_split,
    ratio_split,
)
from recbole_dancer.errors import SettingsError
from recbole_dancer.eval_args import (
    DateSplit,
    EvalArgs,
    LeaveOneOutSplit,
    RatioSplit,
    TimeShareSplit,
    bad_shares,
)
from recbole_dancer.io.values.times import format_date, parse_date


def split_with_repeats(repeats: Repeats, eval_args: EvalArgs, seed: int) -> Split:
    """Split a log as `split_log` does, but keep the repeats of a row in the same part."""
    return repeats.split(
        lambda rows: split_log(repeats.log.take(rows), eval_args, seed), eval_args.is_by_time
    )


def split_log(log: Log, eval_args: EvalArgs, seed: int) -> Split:
    """Assign each row to training, validation or testing, or raise `SettingsError`."""
    split = assign_parts(log, eval_args, seed)
    method = eval_args.split
    if isinstance(method, LeaveOneOutSplit) and not method.has_test:
        return split
    for part in (Part.TRAIN, Part.TEST):
        if not (split.part == part).any():
            raise SettingsError(
                f"eval_args.split {method.to_config()} leaves no {part.name.lower()} row of the "
                f"{len(log):,}. Each share must be above 0, and a user needs two rows to give one "
                "up."
            )
    return split


def assign_parts(log: Log, eval_args: EvalArgs, seed: int) -> Split:
    """Split a log as `eval_args` says, even if that leaves a part with no row."""
    if log.time is None and eval_args.is_by_time:
        raise SettingsError("The log has no times to split by. Use eval_args: {order: RO}.")
    time = log.time_or_zero
    in_time_order = eval_args.order == "TO"
    method = eval_args.split
    match method:
        case RatioSplit():
            by_user = eval_args.group_by == "user"
            return ratio_split(log, _normalised(method.shares), in_time_order, by_user, seed)
        case LeaveOneOutSplit():
            return leave_out_split(log, method.has_valid, method.has_test, in_time_order, seed)
        case TimeShareSplit():
            shares_before = np.cumsum(_normalised(method.shares))[:2]
            return date_split(time, [after_share(time, share) for share in shares_before])
        case DateSplit():
            return date_split(time, _start_times(method, time, log.timezone))


def _normalised(shares: tuple[float, ...]) -> Floats:
    """Return the three parts' shares, scaled to add up to 1."""
    if len(shares) != len(Part):
        raise bad_shares(list(shares))
    return np.array(shares) / sum(shares)


def _start_times(method: DateSplit, time: Floats, timezone: str) -> list[float]:
    """Return the split's dates as Unix times, which must be in order and within the log."""
    starts = [parse_date(date, "eval_args.split.TS", timezone) for date in method.starts]
    are_within_log = all(time.min() < start <= time.max() for start in starts)
    if len(starts) not in (1, 2) or not are_within_log or starts != sorted(starts):
        raise SettingsError(
            f"eval_args.split.TS is {list(method.starts)}; it needs one or two dates in order, "
            f"after {format_date(time.min())} and up to {format_date(time.max())}."
        )
    return starts
