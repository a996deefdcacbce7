"""The split that RecBole's `eval_args` asks for."""

from collections.abc import Mapping, Sequence
from typing import Any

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
from recbole_dancer.errors import SettingsError, unknown_name
from recbole_dancer.io.values.times import format_date, parse_date

_LEAVE_OUT = {
    "valid_and_test": (True, True),
    "valid_only": (True, False),
    "test_only": (False, True),
}


def splits_by_time(eval_args: Mapping[str, Any]) -> bool:
    how = eval_args["split"]
    return eval_args["order"] == "TO" or (isinstance(how, dict) and "TS" in how)


def split_rows(repeats: Repeats, eval_args: Mapping[str, Any], seed: int) -> Split:
    """Return `split_log`'s split, with the copies of a row kept together."""
    return repeats.split(
        lambda rows: split_log(repeats.log.take(rows), eval_args, seed), splits_by_time(eval_args)
    )


def split_log(log: Log, eval_args: Mapping[str, Any], seed: int) -> Split:
    """Split by ratio (RS), leave-one-out (LS) or global dates (TS)."""
    how, order = eval_args["split"], eval_args["order"]
    if not isinstance(how, dict) or len(how) != 1:
        raise SettingsError(f"eval_args.split is {how!r}; write it as {{RS: [0.8,0.1,0.1]}}.")
    ((kind, value),) = how.items()
    if kind not in ("RS", "LS", "TS"):
        raise unknown_name("eval_args.split", kind, ("RS", "LS", "TS"))
    if order not in ("RO", "TO"):
        raise unknown_name("eval_args.order", order, ("RO", "TO"))
    if log.time is None and (order == "TO" or kind == "TS"):
        raise SettingsError("The log has no times to split by. Use eval_args: {order: RO}.")
    if kind == "TS":
        split = date_split(log.time_or_zero, _starts(log.time_or_zero, value, log.timezone))
    elif (grouping := str(eval_args["group_by"]).lower()) not in ("user", "none"):
        raise unknown_name("eval_args.group_by", eval_args["group_by"], ("user", "none"))
    elif kind == "RS":
        split = ratio_split(log, _ratios(value), order == "TO", grouping == "user", seed)
    elif str(value) in _LEAVE_OUT:
        split = leave_out_split(log, *_LEAVE_OUT[value], order == "TO", seed)
    else:
        raise unknown_name("eval_args.split.LS", value, _LEAVE_OUT)
    for needed in (Part.TRAIN, Part.TEST):
        if value != "valid_only" and not (split.part == needed).any():
            raise SettingsError(
                f"eval_args.split {how} leaves no {needed.name.lower()} row of the {len(log):,}. "
                "Each share must be above 0, and a user needs two rows to give one up."
            )
    return split


def _ratios(value: Any) -> Floats:
    numbers = isinstance(value, Sequence) and all(isinstance(v, int | float) for v in value)
    if not numbers or len(value) != 3 or min(value) < 0 or not value[0] > 0:
        raise SettingsError(
            f"eval_args.split has {value!r}; it needs three shares, as in [0.8,0.1,0.1]."
        )
    return np.array(value) / sum(value)


def _starts(time: Floats, value: Any, timezone: str) -> list[float]:
    """Three shares, the first date of testing, or the first dates of validation and testing."""
    given = list(value) if isinstance(value, list | tuple) else [value]
    if len(given) == 3:
        return [after_share(time, share) for share in np.cumsum(_ratios(given))[:2]]
    starts = [parse_date(date, "eval_args.split.TS", timezone) for date in given]
    inside = all(time.min() < start <= time.max() for start in starts)
    if len(given) not in (1, 2) or not inside or starts != sorted(starts):
        raise SettingsError(
            f"eval_args.split.TS is {value}; it needs one or two dates in order, after "
            f"{format_date(time.min())} and up to {format_date(time.max())}."
        )
    return starts
