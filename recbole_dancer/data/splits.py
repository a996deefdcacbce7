"""Which rows train, validate and test, from exact times."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask, stable_argsort
from recbole_dancer.data.ages import latest_per_group
from recbole_dancer.data.log import Log

_VALID_SHARE = 0.1  # of the training rows, where the user names no validation rows


LEFT_OUT = -1  # in place of a Part


class Part(IntEnum):
    TRAIN = 0
    VALID = 1
    TEST = 2


@dataclass(frozen=True)
class Split:
    part: Ints  # a Part per row, or LEFT_OUT
    by_time: bool  # held-out rows follow their user's training rows
    cutoff: float | None = None  # the end of training, where all users share one
    valid_is_borrowed: bool = False  # taken from the file that the user gave for training
    unmerged: Ints | None = None  # `part`, before repeats within a part were left out

    @property
    def assigned(self) -> Ints:
        return self.part if self.unmerged is None else self.unmerged

    def rows(self, part: Part) -> Ints:
        return np.flatnonzero(self.part == part)

    def training_on(self, *parts: Part) -> "Split":
        """The same split with these parts moved into training, for a refit."""
        moved = np.where(np.isin(self.assigned, parts), Part.TRAIN, self.assigned).astype(np.int8)
        return Split(moved, self.by_time)


def whole_split(log: Log) -> Split:
    """Every row trains."""
    part = np.full(len(log), Part.TRAIN, np.int8)
    return Split(part, False) if log.time is None else Split(part, True, float(log.time.max()))


def ratio_split(log: Log, ratios: Floats, by_time: bool, per_user: bool, seed: int) -> Split:
    """Three shares, of each user's rows or of all."""
    group = log.user if per_user else np.zeros_like(log.user)
    return _ordered_split(log, group, _by_ratio(np.bincount(group), ratios), by_time, seed)


def leave_out_split(log: Log, valid: bool, test: bool, by_time: bool, seed: int) -> Split:
    """One row of each user for either part, while the user has another to train on."""
    sizes = np.bincount(log.user)
    tested = int(test) * (sizes > 1)
    return _ordered_split(log, log.user, (int(valid) * (sizes - tested > 1), tested), by_time, seed)


def date_split(time: Floats, starts: Sequence[float]) -> Split:
    """From the first instants of validation and of testing, or from the second alone."""
    if len(starts) == 1:
        starts = [after_share(time[time < starts[0]], 1 - _VALID_SHARE), *starts]
    part = np.searchsorted(starts, time, side="right").astype(np.int8)
    return Split(part, by_time=True, cutoff=float(np.nextafter(starts[0], -np.inf)))


def after_share(time: Floats, share: float) -> float:
    """The first instant that comes after this share of the rows."""
    return float(np.nextafter(np.quantile(time, min(share, 1)), np.inf))


def is_split_by_time(log: Log, part: Ints) -> bool:
    """Whether ready-made files are a split by time."""
    train, test, time = part == Part.TRAIN, part == Part.TEST, log.time_or_zero
    trained_until = latest_per_group(log.user[train], time[train], log.n_users)[log.user[test]]
    return log.time is not None and bool(np.mean(time[test] >= trained_until) > 0.99)


def ready_made_split(log: Log, part: Ints, by_time: bool, seed: int) -> Split:
    """Ready-made files. Without a validation file, a tenth of the training file validates."""
    train, time = part == Part.TRAIN, log.time_or_zero
    if (part == Part.VALID).any():
        end = float(time[train].max())
        return Split(part, by_time, cutoff=end if by_time and end <= time[~train].min() else None)
    shares, part = np.array([1 - _VALID_SHARE, _VALID_SHARE, 0]), part.copy()
    part[train] = ratio_split(log.take(train), shares, by_time, by_time, seed).part
    return Split(part, by_time, valid_is_borrowed=True)


def inner_split(log: Log, split: Split, validation: Ints, seed: int) -> Split:
    """The training rows alone, split as the log was, to tune on. The rest count as test rows.

    Each user, or the log under a shared cut, gives up as many as it has `validation` rows, or a
    tenth if the log has none.
    """
    train = split.assigned == Part.TRAIN
    for group in [log.user] * (split.cutoff is None) + [np.zeros_like(log.user)]:
        sizes = np.bincount(group[train])
        if len(validation):
            wanted = np.bincount(group[validation], minlength=len(sizes))[: len(sizes)]
        else:
            wanted = np.maximum(_VALID_SHARE * sizes, 1).astype(int)
        if (counts := np.minimum(wanted, sizes // 2)).any():
            break
    inner = _ordered_split(log.take(train), group[train], (counts, 0 * counts), split.by_time, seed)
    part = np.where(split.assigned == LEFT_OUT, LEFT_OUT, Part.TEST).astype(np.int8)
    part[train] = inner.part
    return replace(inner, part=part)


def random_folds(n_rows: int, n_folds: int, seed: int) -> list[Mask]:
    """Which rows each of `n_folds` random folds holds out."""
    fold = np.random.default_rng([seed, n_folds]).permutation(n_rows) % n_folds
    return [fold == k for k in range(min(n_folds, n_rows))]


def _ordered_split(
    log: Log, group: Ints, counts: tuple[Ints, Ints], by_time: bool, seed: int
) -> Split:
    sizes = np.bincount(group)
    part = _assign_parts(group, _ordering(log, by_time, seed), sizes, *counts)
    shared_cut = by_time and len(sizes) == 1
    return Split(
        part, by_time, float(log.time_or_zero[part == Part.TRAIN].max()) if shared_cut else None
    )


def _ordering(log: Log, by_time: bool, seed: int) -> Ints:
    if by_time:
        return np.argsort(log.time_or_zero, kind="stable")
    return np.random.default_rng(seed).permutation(len(log))


def _by_ratio(sizes: Ints, ratios: Floats) -> tuple[Ints, Ints]:
    """RecBole's rounding: down, but a part with any share gets a row while training has two."""
    valid, test = (ratios[1] * sizes).astype(int), (ratios[2] * sizes).astype(int)
    for count, ratio in ((test, ratios[2]), (valid, ratios[1])):
        count += (count == 0) & (ratio > 0) & (sizes - valid - test > 1)
    return valid, test


def _assign_parts(group: Ints, order: Ints, sizes: Ints, n_valid: Ints, n_test: Ints) -> Ints:
    """In `order`, each group's last rows test and the ones before them validate."""
    places = stable_argsort(group[order])
    counts = np.column_stack([sizes - n_valid - n_test, n_valid, n_test])
    part = np.empty(len(group), dtype=np.int8)
    part[order[places]] = np.tile(np.array(list(Part), np.int8), len(sizes)).repeat(counts.ravel())
    return part
