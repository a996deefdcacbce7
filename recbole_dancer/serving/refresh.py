"""What a later export lacks or has changed, beside the log of the model that it would replace."""

from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints, Texts
from recbole_dancer.data.features import Features
from recbole_dancer.data.log import KindCount, Log
from recbole_dancer.files.ids import without_point
from recbole_dancer.files.times import format_date
from recbole_dancer.serving.facts import LogFacts
from recbole_dancer.serving.profile import LogProfile, users_between

_ENOUGH = 20  # rows or ids; fewer can vanish by chance
_SILENCE = 5.0  # times the mean gap between a kind's rows


def log_changes(
    earlier: LogFacts, log: Log, kinds: Mapping[str, KindCount], named: Mapping[str, float] | None
) -> Iterator[str]:
    """Yield a sentence for each sign of a broken export. `named` holds the weights of --events.

    A log that has grown, or whose window has moved on, shows none.
    """
    was, now = earlier.log_profile, LogProfile.of(log, kinds)
    for name in was.columns:
        if name not in now.columns:
            yield f"That log had {name}, and this one has none."
    if 2 * len(log) < len(earlier.history):
        yield f"This log has {len(log):,} rows, where that one had {len(earlier.history):,}."
    if log.time is not None and was.sure_end is not None:
        yield from _lost_times(earlier, was, log)
    for role, known, codes, ids in (
        ("user", earlier.user_ids, log.user, log.user_ids),
        ("item", earlier.item_ids, log.item, log.item_ids),
    ):
        if change := _changed_ids(role, known, codes, ids, log.time, earlier):
            yield change
    if named and kinds:
        yield from _changed_kinds(was.kinds, kinds, named)
    if earlier.scale and was.ratings and now.ratings:
        yield from _changed_scale(was.ratings, now.ratings, log)


def feature_changes(name: str, earlier: Features | None, now: Features | None) -> Iterator[str]:
    """Yield the same for the catalogue or the users' features, which `name` names."""
    if earlier is None or now is None:
        return
    for header, column in earlier.columns.items():
        later = now.columns.get(header)
        if later is None or (column.is_filled and not later.is_filled):
            yield f"The {name} has lost its column {header!r}."
        elif column.is_filled and column.is_numeric != later.is_numeric:
            yield f"In the {name}, {header!r} was a {column.kind} and is now a {later.kind}."
    if 2 * len(now.ids) < len(earlier.ids):
        yield f"The {name} has {len(now.ids):,} rows, where it had {len(earlier.ids):,}."


def _lost_times(earlier: LogFacts, was: LogProfile, log: Log) -> Iterator[str]:
    assert was.sure_end is not None and earlier.last_time is not None and log.time is not None
    first, last = log.time.min(), log.time.max()
    if last < was.sure_end:
        ends = (format_date(end) for end in (last, earlier.last_time))
        yield "This log ends at {}, and that one went on to {}.".format(*ends)
    stretches = zip(pairwise(was.times), was.users, users_between(log, was.times), strict=True)
    for (start, end), had, has in stretches:
        if first <= start and end <= last and had >= _ENOUGH and 2 * has < had:
            yield (
                f"From {format_date(start)} to {format_date(end)} this log has rows of {has:,} "
                f"users, where that one had {had:,}."
            )
            return


def _changed_ids(
    role: str, known: list[str], codes: Ints, ids: Texts, time: Floats | None, earlier: LogFacts
) -> str | None:
    """Compare the ids in the period that both logs cover, and then those of the newer rows."""
    is_known = pd.Index(ids).isin([*known, *map(without_point, known)])
    start, end = next(iter(earlier.log_profile.times), -np.inf), earlier.last_time
    is_shared = np.True_ if time is None or end is None else (start <= time) & (time <= end)
    shared = np.unique(codes[is_shared])
    if not len(shared) and role == "item" and not is_known.any():
        shared = np.unique(codes)
    if 2 * is_known[shared].sum() < min(len(shared), len(known)):
        return (
            f"Most {role}s have other ids than before: this log has "
            f"{ids[shared[~is_known[shared]][0]]!r}, and that one had {known[0]!r}."
        )
    if time is None or end is None:
        return None
    in_time = codes[np.argsort(time, kind="stable")]
    n_newer = int((time > end).sum())
    if not 0 < 3 * n_newer < len(codes):
        return None
    # As many rows just before show how many of a night's ids are usually old ones.
    newer, before = np.unique(in_time[-n_newer:]), np.unique(in_time[-2 * n_newer : -n_newer])
    usual = np.isin(before, in_time[: -2 * n_newer]).mean()
    if usual * len(newer) >= _ENOUGH and is_known[newer].mean() < usual / _ENOUGH:
        return (
            f"The rows since {format_date(end)} have next to no {role} that came before, where "
            f"{usual:.0%} is usual. Their ids are such as {ids[newer[~is_known[newer]][0]]!r}."
        )
    return None


def _changed_kinds(
    was: Mapping[str, KindCount], now: Mapping[str, KindCount], named: Mapping[str, float]
) -> Iterator[str]:
    """A kind that counts may fall silent for a while, and a new one may appear, but not both."""
    new: Collection[str] = [name for name in now if was and name not in was and name not in named]
    end, rows = max(own.last for own in now.values()), sum(own.rows for own in now.values())
    for name in (name for name in named if name in was and was[name].rows >= _ENOUGH):
        own, share = now.get(name), was[name].rows / sum(each.rows for each in was.values())
        if own is None:
            problem = f"The event {name!r} had {was[name].rows:,} rows, and now has none"
        elif new and end - own.last > _SILENCE * (own.last - own.first) / own.rows:
            problem = f"The event {name!r} stops at {format_date(own.last)}"
        elif new and 2 * own.rows < share * rows and 2 * own.rows < was[name].rows:
            problem = f"The event {name!r} had {was[name].rows:,} rows, and now has {own.rows:,}"
        else:
            continue
        listed = ", ".join(map(repr, new))
        yield problem + (f"; --events does not name the new {listed}." if new else ".")


def _changed_scale(was: list[float], now: list[float], log: Log) -> Iterator[str]:
    (low, high), stars = was, log.rating if log.stars is None else log.stars
    assert stars is not None
    margin = (high - low) / 4
    outside = np.count_nonzero((stars < low - margin) | (stars > high + margin))
    if 2 * outside >= _ENOUGH or 2 * (now[1] - now[0]) <= high - low:
        yield f"The ratings ran from {low:g} to {high:g}, and now from {now[0]:g} to {now[1]:g}."
