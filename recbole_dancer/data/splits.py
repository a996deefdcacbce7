"""Which rows train, validate and test, from RecBole's `eval_args` and exact times."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.ages import latest, times
from recbole_dancer.data.log import Log
from recbole_dancer.errors import SettingsError, unknown_name
from recbole_dancer.files.times import format_date, parse_date

_LEFT_OUT = {"valid_and_test": (1, 1), "valid_only": (1, 0), "test_only": (0, 1)}
_VALID_SHARE = 0.1  # of the training rows, where the user names no validation rows


class Part(IntEnum):
    TRAIN = 0
    VALID = 1
    TEST = 2


@dataclass(frozen=True)
class Split:
    part: Ints  # a Part per row
    by_time: bool  # held-out rows follow their user's training rows
    cut: float | None = None  # the end of training, where all users share one
    valid_is_borrowed: bool = False  # taken from the file that the user gave for training

    def rows(self, part: Part) -> Ints:
        return np.flatnonzero(self.part == part)

    def training_on(self, *parts: Part) -> "Split":
        """The same split with these parts moved into training, for a refit."""
        moved = np.where(np.isin(self.part, parts), Part.TRAIN, self.part).astype(np.int8)
        return replace(self, part=moved, cut=None, valid_is_borrowed=False)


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
        split = _by_dates(times(log), value)
    else:
        grouping = str(eval_args["group_by"]).lower()
        if grouping not in ("user", "none"):
            raise unknown_name("eval_args.group_by", eval_args["group_by"], ("user", "none"))
        group = log.user if grouping == "user" or kind == "LS" else np.zeros_like(log.user)
        sizes = np.bincount(group)
        counts = _leave_out(sizes, value) if kind == "LS" else _by_ratio(sizes, _ratios(value))
        part = _deal(group, _ordering(log, order == "TO", seed), sizes, *counts)
        shared_cut = order == "TO" and len(sizes) == 1
        cut = float(times(log)[part == Part.TRAIN].max()) if shared_cut else None
        split = Split(part, by_time=order == "TO", cut=cut)
    for needed in (Part.TRAIN, Part.TEST):
        if value != "valid_only" and not (split.part == needed).any():
            raise SettingsError(
                f"eval_args.split {how} leaves no {needed.name.lower()} row of the {len(log):,}. "
                "Each share must be above 0, and a user needs two rows to give one up."
            )
    return split


def given_split(log: Log, part: Ints, seed: int) -> Split:
    """Ready-made files. Without a validation file, a tenth of the training file validates."""
    train, test = part == Part.TRAIN, part == Part.TEST
    time = times(log)
    trained_until = latest(log.user[train], time[train], log.n_users)[log.user[test]]
    by_time = log.time is not None and bool(np.mean(time[test] >= trained_until) > 0.99)
    if (part == Part.VALID).any():
        end = float(time[train].max())
        return Split(part, by_time, cut=end if by_time and end <= time[~train].min() else None)
    training = log.take(train)
    group = training.user if by_time else np.zeros_like(training.user)
    sizes = np.bincount(group)
    counts = _by_ratio(sizes, np.array([1 - _VALID_SHARE, _VALID_SHARE, 0]))
    part = part.copy()
    part[train] = _deal(group, _ordering(training, by_time, seed), sizes, *counts)
    return Split(part, by_time, valid_is_borrowed=True)


def folds(n_rows: int, n_folds: int, seed: int) -> list[Mask]:
    """Which rows each of `n_folds` random folds holds out."""
    fold = np.random.default_rng([seed, n_folds]).permutation(n_rows) % n_folds
    return [fold == k for k in range(min(n_folds, n_rows))]


def _ordering(log: Log, by_time: bool, seed: int) -> Ints:
    if by_time:
        return np.argsort(times(log), kind="stable")
    return np.random.default_rng(seed).permutation(len(log))


def _ratios(value: Any) -> Floats:
    numbers = isinstance(value, Sequence) and all(isinstance(v, int | float) for v in value)
    if not numbers or len(value) != 3 or min(value) < 0 or not value[0] > 0:
        raise SettingsError(
            f"eval_args.split has {value!r}; it needs three shares, as in [0.8,0.1,0.1]."
        )
    return np.array(value) / sum(value)


def _by_ratio(sizes: Ints, ratios: Floats) -> tuple[Ints, Ints]:
    """RecBole's rounding: down, but a part with any share gets a row while training has two."""
    valid, test = (ratios[1] * sizes).astype(int), (ratios[2] * sizes).astype(int)
    for count, ratio in ((test, ratios[2]), (valid, ratios[1])):
        count += (count == 0) & (ratio > 0) & (sizes - valid - test > 1)
    return valid, test


def _leave_out(sizes: Ints, mode: Any) -> tuple[Ints, Ints]:
    if str(mode) not in _LEFT_OUT:
        raise unknown_name("eval_args.split.LS", mode, _LEFT_OUT)
    valid, test = _LEFT_OUT[mode]
    tested = test * (sizes > 1)
    return valid * (sizes - tested > 1), tested


def _deal(group: Ints, order: Ints, sizes: Ints, n_valid: Ints, n_test: Ints) -> Ints:
    """In `order`, each group's last rows test and the ones before them validate."""
    # A stable argsort by group. Sorting (group, place) as one number is ten times faster.
    places = group[order].astype(np.int64) << 32
    places |= np.arange(len(order), dtype=np.int32)
    places.sort()
    places &= 0xFFFFFFFF
    counts = np.column_stack([sizes - n_valid - n_test, n_valid, n_test])
    part = np.empty(len(group), dtype=np.int8)
    part[order[places]] = np.tile(np.array(list(Part), np.int8), len(sizes)).repeat(counts.ravel())
    return part


def _by_dates(time: Floats, value: Any) -> Split:
    """Three shares, the first date of testing, or the first dates of validation and testing."""
    given = list(value) if isinstance(value, list | tuple) else [value]
    if len(given) == 3:
        starts = list(np.quantile(time, np.cumsum(_ratios(given))[:2].clip(max=1)))
        starts = [np.nextafter(start, np.inf) for start in starts]
    else:
        starts = [parse_date(date, "eval_args.split.TS") for date in given]
        inside = all(time.min() < start <= time.max() for start in starts)
        if len(given) not in (1, 2) or not inside or starts != sorted(starts):
            raise SettingsError(
                f"eval_args.split.TS is {value}; it needs one or two dates in order, after "
                f"{format_date(time.min())} and up to {format_date(time.max())}."
            )
        if len(starts) == 1:
            last_trained = np.quantile(time[time < starts[0]], 1 - _VALID_SHARE)
            starts.insert(0, np.nextafter(last_trained, np.inf))
    part = np.searchsorted(starts, time, side="right").astype(np.int8)
    return Split(part, by_time=True, cut=float(np.nextafter(starts[0], -np.inf)))
