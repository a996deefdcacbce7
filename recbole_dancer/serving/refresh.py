"""What a later export lacks or has changed, beside the log of the model that it would replace."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Mask
from recbole_dancer.data.features import Features
from recbole_dancer.data.log import EventTypeCount, Log
from recbole_dancer.durations import duration_in_words
from recbole_dancer.io.values.ids import integer_spelling
from recbole_dancer.io.values.times import format_date
from recbole_dancer.models.facts import LogFacts
from recbole_dancer.models.profile import LogProfile, activity_between

_ENOUGH = 20  # rows or ids; fewer can vanish by chance
_MANY = 200  # rows of one kind of event, whose absence is no chance even if they come in bursts
_SAMPLED_USERS = 500
_MOST_ERASED = 0.25  # of the rows
# More of these say nothing of the new rows.
_LEFT_OUT_ANYWHERE = {"other_event", "filtered", "stray_time", "repeated_header", "stored_copy"}
_LASTING = 0.2  # of the ids in the second half of a log, that its first half has too
_SILENCE = 5.0  # times the mean gap between a kind's rows


def log_changes(
    earlier: LogFacts,
    log: Log,
    kinds: Mapping[str, EventTypeCount],
    named: Mapping[str, float] | None,
) -> Iterator[str]:
    """Yield a sentence for each sign of a broken export. `named` holds the weights of --events.

    A log that has grown, or whose window has moved on, shows none.
    """
    was, now = earlier.profile, LogProfile.from_log(log, kinds)
    for name in was.columns:
        if name not in now.columns:
            yield f"That log had {name}, and this one has none."
    if 2 * len(log) < was.n_rows:
        yield f"This log has {len(log):,} rows, where that one had {was.n_rows:,}."
    if log.time is not None and was.sure_end is not None:
        yield from _lost_times(earlier, was, log)
    yield from _unusable_new_rows(earlier, log)
    shared = _shared_rows(earlier, log)
    changes = [_changed_ids(role, earlier, log, shared) for role in ("user", "item")]
    yield from filter(None, changes) if any(changes) else _changed_pairs(earlier, log, shared)
    if named and kinds:
        yield from _changed_kinds(was, now, named)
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
    if was.times and last - first < (was.times[-1] - was.times[0]) / _ENOUGH:
        spans = (duration_in_words(span) for span in (last - first, was.times[-1] - was.times[0]))
        yield "This log spans {}, where that one spanned {}.".format(*spans)
    if was.times:
        yield from _lost_stretches(was, log, first, last)


def _lost_stretches(was: LogProfile, log: Log, first: float, last: float) -> Iterator[str]:
    """A short stretch is judged by its users, so that erasing one busy user raises no alarm."""
    times = np.array(was.times)
    times = times[is_covered := (first <= times) & (times <= last)]
    had_users, had_rows = (
        np.array(own)[is_covered[:-1] & is_covered[1:]] for own in (was.users, was.rows)
    )
    users, rows = activity_between(log, times.tolist())
    had, has = (np.r_[0, np.cumsum(own)] for own in (had_users, users))
    for start, end in enumerate(had.searchsorted(had + _ENOUGH)):
        if end < len(had) and 2 * (has[end] - has[start]) < had[end] - had[start]:
            yield (
                f"From {format_date(times[start])} to {format_date(times[end])} this log has "
                "under half as many users as that one had."
            )
            return
    if had_rows.sum() - sum(rows) > max(_ENOUGH, _MOST_ERASED * had_rows.sum()):
        yield f"In the period that both cover, {had_rows.sum():,} rows have become {sum(rows):,}."


def _unusable_new_rows(earlier: LogFacts, log: Log) -> Iterator[str]:
    """Otherwise a broken feed would be refitted on its old rows night after night."""
    if (before := earlier.profile.left_out) is None:
        return
    n_newer = 0 if log.time is None else int((log.time > (earlier.last_time or 0)).sum())
    n_before = earlier.profile.n_rows
    gained = max(n_newer, len(log) - n_before)
    for reason in log.left_out.keys() - _LEFT_OUT_ANYWHERE:
        lost = log.left_out[reason] - before.get(reason, 0)
        usual = n_before / (n_before + before.get(reason, 0))  # the share that counts
        if lost * usual >= _ENOUGH and 4 * gained < usual * (gained + lost):
            yield f"Of its new rows, {lost:,} are left out ({reason}) and {gained:,} count."


def _changed_pairs(earlier: LogFacts, log: Log, rows: Mask) -> Iterator[str]:
    """Ids that were numbered anew look the same, but the users have other items."""
    user = pd.Index(earlier.user_ids).get_indexer(log.user_ids) + 1
    item = pd.Index(earlier.item_ids).get_indexer(log.item_ids) + 1
    present = np.unique(user[log.user[rows]])
    some = present[present > 0][:: len(present) // _SAMPLED_USERS + 1]
    rows = rows & np.isin(user, some)[log.user]
    has = set(zip(user[log.user[rows]].tolist(), item[log.item[rows]].tolist(), strict=True))
    had = {(own, each) for own in some.tolist() for each in earlier.seen.of_user(own).tolist()}
    if 2 * len(has & had) < min(len(has), len(had)) >= _ENOUGH:
        yield "Most of the users' earlier items are now others, as if the ids were numbered anew."


def _shared_rows(earlier: LogFacts, log: Log) -> Mask:
    """Mark the rows in the period that the earlier log covered."""
    if log.time is None or earlier.last_time is None:
        return np.ones(len(log), bool)
    start = next(iter(earlier.profile.times), -np.inf)
    return (start <= log.time) & (log.time <= earlier.last_time)


def _changed_ids(role: str, earlier: LogFacts, log: Log, is_shared: Mask) -> str | None:
    """Compare the ids in the period that both logs cover, and then those of the newer rows."""
    known, ids = getattr(earlier, f"{role}_ids"), getattr(log, f"{role}_ids")
    codes = getattr(log, role)
    is_known = pd.Index(ids).isin([*known, *map(integer_spelling, known)])
    time, end = log.time, earlier.last_time
    shared = np.unique(codes[is_shared])
    in_time = codes if time is None else codes[np.argsort(time, kind="stable")]
    if not len(shared) and not is_known.any():
        # The logs share no period, so all ids may be new if they are short-lived, as sessions are.
        first_half, second_half = np.array_split(in_time, 2)
        is_lasting = np.isin(np.unique(second_half), first_half).mean() > _LASTING
        shared = np.unique(codes) if is_lasting else shared
    if 2 * is_known[shared].sum() < min(len(shared), len(known)):
        return (
            f"Most {role}s have other ids than before: this log has "
            f"{ids[shared[~is_known[shared]][0]]!r}, and that one had {known[0]!r}."
        )
    if time is None or end is None:
        return None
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


def _changed_kinds(was: LogProfile, now: LogProfile, named: Mapping[str, float]) -> Iterator[str]:
    """A kind that counts may fall silent for a short while, or a new one appear, but not both."""
    new = [name for name in now.kinds if name not in was.kinds and name not in named]
    for name in named:
        old, own = was.kinds.get(name), now.kinds.get(name)
        if old is None or old.rows < _ENOUGH:
            continue
        if own is None or (new and 2 * own.rows < old.rows):
            left = f"{own.rows:,}" if own else "none"
            problem = f"The event {name!r} had {old.rows:,} rows, and now has {left}"
        elif _missed_rows(own, now) > _MANY >= _missed_rows(old, was) or (
            _has_stopped(own, now) and any(now.kinds[name].rows >= _SILENCE for name in new)
        ):
            problem = f"The event {name!r} stops at {format_date(own.last)}"
        else:
            continue
        listed = ", ".join(map(repr, new))
        yield problem + (f"; --events does not name the new {listed}." if new else ".")


def _has_stopped(kind: EventTypeCount, log: LogProfile) -> bool:
    end = max(own.last for own in log.kinds.values())
    return end - kind.last > _SILENCE * (kind.last - kind.first) / kind.rows


def _missed_rows(kind: EventTypeCount, log: LogProfile) -> float:
    """Return how many rows of this kind would usually have come since its last."""
    if not log.rows:
        return 0.0
    until = np.interp(kind.last, log.times, np.r_[0, np.cumsum(log.rows)])
    return float((sum(log.rows) - until) * kind.rows / max(until, kind.rows))


def _changed_scale(was: list[float], now: list[float], log: Log) -> Iterator[str]:
    (low, high), stars = was, log.rating if log.stars is None else log.stars
    assert stars is not None
    margin = (high - low) / 4
    outside = np.count_nonzero((stars < low - margin) | (stars > high + margin))
    if 2 * outside >= _ENOUGH or 2 * (now[1] - now[0]) <= high - low:
        yield f"The ratings ran from {low:g} to {high:g}, and now from {now[0]:g} to {now[1]:g}."
