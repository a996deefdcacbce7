"""Each item's users, decayed at several half-lives to any moment after the fit.

The sums are taken in blocks of rows in order of time. So they depend on which rows there are, and
not on when or in which batches those came.
"""

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints
from recbole_dancer.compiled import compiled
from recbole_dancer.data.event_store.index import EventIndex, with_room
from recbole_dancer.data.event_store.pairs import PAIR_SUMMARY, summarise_earlier_rows
from recbole_dancer.data.event_store.pool import Pool
from recbole_dancer.data.event_store.state import CountsAtFit
from recbole_dancer.data.time_policy import PAUSE_RATIO

# An added row gives its item `amount` as of `reading`. If the pair had been counted as of `since`,
# it also takes that count, `moved`, away. Readings are of a clock that stands still in pauses.
# For sums, `amount` and `moved` are the row's weight and quantity, and `n_rows` is 1; or all are 0.
_ENTRY = np.dtype([
    ("time", "f8"), ("reading", "f8"), ("since", "f8"), ("amount", "f4"), ("moved", "f4"),
    ("n_rows", "f4"), ("item", "i4"), ("row", "i4"),
])  # fmt: skip
_BLOCK = 256
_LEAST_COUNT = 1e-30  # a smaller one is dropped, as subnormal numbers slow every sum


class LiveCounts:
    def __init__(self, start: CountsAtFit) -> None:
        self._start, self._entries, self._size = start, np.zeros(0, _ENTRY), 0
        self._sums = {0: start.counts}  # after so many whole blocks; fewer are kept further back
        self._pair_summaries = np.zeros(0, PAIR_SUMMARY)  # one for each added row

    @property
    def times(self) -> Floats:
        """The times of the added rows, in order."""
        return self._entries["time"][: self._size]

    def rows_before(self, time: float) -> int:
        """Return how many added rows are earlier than this time."""
        return _count_before(self._entries, self._size, time)

    def add(self, index: EventIndex, places: Ints) -> None:
        """Count these rows of the index. A late one costs as much as the rows that follow it."""
        first = self.rows_before(float(index.rows["time"][places].min(initial=np.inf)))
        places = np.concatenate([self._entries["row"][first : self._size], places])
        places = places[np.lexsort((index.rows["ticket"][places], index.rows["time"][places]))]
        self._size = first + len(places)
        self._entries = with_room(self._entries, self._size)
        self._entries["row"][first : self._size] = places
        self._pair_summaries = with_room(self._pair_summaries, self._size)
        start = self._start
        _fill(
            self._entries,
            first,
            self._size,
            index.rows,
            self._pair_summaries,
            index.first_added,
            start.end,
            start.usual_gap,
            start.moves,
            start.are_sums,
            start.is_weighted,
            start.max_pair_rows,
            start.max_pair_weight,
        )
        self._sums = {n: sums for n, sums in self._sums.items() if n * _BLOCK <= first}

    def settle(self, time: float) -> None:
        """Keep the sums from which counts as of about this time are quick to get."""
        last = _settled_blocks(self.rows_before(time))
        for n in range(max(self._sums) + 1, last + 1):
            if _is_kept(n, last):
                self._sums[n] = self._after_blocks(n)
        self._sums = {n: sums for n, sums in self._sums.items() if n > last or _is_kept(n, last)}

    def at(self, time: float, pool: Pool, out: Floats) -> None:
        """Fill a (half-lives, pool) array with the counts of the rows before this time."""
        size, start = self.rows_before(time), self._start
        last = max(self.times[size - 1], start.end) if size else start.end
        reading = self._reading(size) + min(max(time - last, 0), start.usual_gap)
        first = (blocks := _settled_blocks(size)) * _BLOCK
        sums, entries = self._after_blocks(blocks), self._entries[first:size]
        if not pool.is_whole:
            sums, entries = np.ascontiguousarray(pool.take(sums)), entries.copy()
            entries["item"] = pool.slot[entries["item"]]
        _decay_and_add(
            sums, self._reading(first), entries, reading, start.half_lives, start.are_sums, out
        )

    def _reading(self, size: int) -> float:
        end = self._start.end
        return max(self._entries["reading"][size - 1], end) if size else end

    def _after_blocks(self, blocks: int) -> Floats:
        done = max(n for n in self._sums if n <= blocks)
        sums = self._sums[done]
        for first in range(done * _BLOCK, blocks * _BLOCK, _BLOCK):
            end = first + _BLOCK
            width = max(sums.shape[1], int(self._entries["item"][first:end].max()) + 1)
            sums, earlier = np.empty((len(sums), width), np.float32), sums
            then, entries, start = self._reading(first), self._entries[first:end], self._start
            _decay_and_add(
                earlier, then, entries, self._reading(end), start.half_lives, start.are_sums, sums
            )
        return sums


def _settled_blocks(size: int) -> int:
    """The last block stays open, so that a row which is a little late spoils no sum."""
    return max(size // _BLOCK - 1, 0)


def _is_kept(blocks: int, last: int) -> bool:
    """Fewer sums are kept further from the last block, so that their number stays small."""
    return blocks % (1 << max((last - blocks).bit_length() - 1, 0)) == 0


@compiled()
def _count_before(entries: Array, size: int, time: float) -> int:
    return int(np.searchsorted(entries["time"][:size], time))


@compiled()
def _fill(
    entries: Array,
    first: int,
    size: int,
    rows: Array,
    pair_summaries: Array,
    first_added: int,
    end: float,
    usual_gap: float,
    moves: bool,
    are_sums: bool,
    is_weighted: bool,
    max_pair_rows: float,
    max_pair_weight: float,
) -> None:
    """Work out the entries from `first` on, whose rows are given."""
    for n in range(first, size):
        entry, row = entries[n], rows[entries[n]["row"]]
        entry["time"], entry["reading"], entry["item"] = row["time"], row["time"], row["item"]
        if row["time"] > end:
            gap = row["time"] - (max(entries[n - 1]["time"], end) if n else end)
            reading = max(entries[n - 1]["reading"], end) if n else end
            entry["reading"] = reading + (usual_gap if gap > PAUSE_RATIO * usual_gap else gap)

        summarise_earlier_rows(rows, entry["row"], pair_summaries, first_added, end)
        pair = pair_summaries[entry["row"] - first_added]
        if are_sums:
            is_counted = pair["n_rows"] < max_pair_rows and pair["total_weight"] < max_pair_weight
            entry["amount"] = row["weight"] * is_counted
            entry["moved"] = row["quantity"] * is_counted
            entry["n_rows"] = is_counted
            continue
        weight = row["weight"] if is_weighted else np.float32(row["weight"] > 0)
        counted = pair["highest_weight"] if is_weighted else np.float32(pair["highest_weight"] > 0)
        since = pair["latest_time"]
        if since > end:
            since = entries[_count_before(entries, n, since)]["reading"]
        entry["amount"] = max(weight - counted, 0)
        entry["moved"] = 0
        entry["since"] = end
        if moves and counted:
            entry["reading"] = max(entry["reading"], since)
            entry["amount"] = max(weight, counted)
            entry["moved"] = counted
            entry["since"] = since


@compiled()
def _decay_and_add(
    sums: Floats, then: float, entries: Array, now: float, half_lives: Floats, are_sums: bool,
    out: Floats,
) -> None:  # fmt: skip
    for h, half_life in enumerate(half_lives):
        counts, earlier, factor = out[h], sums[h], np.float32(np.exp2((then - now) / half_life))
        least = np.float32(_LEAST_COUNT / factor if factor > _LEAST_COUNT else np.inf)
        for item in range(len(earlier)):
            counts[item] = (earlier[item] if earlier[item] > least else np.float32(0)) * factor
        counts[len(earlier) :] = 0
        for entry in entries:
            summed = entry["amount"], entry["moved"], entry["n_rows"]
            amount = summed[h % len(summed)] if are_sums else entry["amount"]
            change = amount * np.exp2((entry["reading"] - now) / half_life)
            if entry["moved"] and not are_sums:
                change -= entry["moved"] * np.exp2((entry["since"] - now) / half_life)
            counts[entry["item"]] = max(counts[entry["item"]] + change, 0)  # despite rounding
