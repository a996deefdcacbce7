"""What DancerRank takes from a catalogue: when items came out, and what they are."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints, Mask, index_or_unknown
from recbole_dancer.data.event_store.pool import ItemPool
from recbole_dancer.data.features import FeatureType, IndexedFeatures
from recbole_dancer.data.time_policy import Clock
from recbole_dancer.rankers.solvers.sparse_matrix import links_in, links_state

if TYPE_CHECKING:
    from scipy import sparse

_KINDS: dict[str, tuple[FeatureType, ...]] = {
    "categories": ("category", "number"),
    "words": ("text",),
}
_MOST_TAGS = 20_000
# Past so many items without a row, only some of those are retrieved and scored in full.
MOST_UNSEEN, _NEWEST, _MOST_POSTINGS = 10_000, 2000, 3000
_FOR_MOMENTS = 5000  # items, from which a likeness is then standardised


@dataclass(frozen=True)
class Content:
    release: Floats  # by the log's clock; NaN where unknown
    tables: (
        "dict[str, sparse.csr_array]"  # (items, tags): rows of length 1, rare tags weighing most
    )

    @classmethod
    def of(cls, catalogue: IndexedFeatures, clock: Clock) -> "Content":
        from scipy import sparse

        # Items that the catalogue lacks do not count, as they may be in the test rows alone.
        tables, n_described = (
            {},
            np.count_nonzero(catalogue.features.indices_of(catalogue.ids) >= 0),
        )
        for name, kinds in _KINDS.items():
            if len(tags := catalogue.tags(kinds, _MOST_TAGS)):
                values = np.log((n_described + 1) / np.bincount(tags.tag))[tags.tag]
                values /= np.sqrt(np.bincount(tags.owner, values**2))[tags.owner]
                entries = values.astype(np.float32), (tags.owner, tags.tag)
                tables[name] = sparse.csr_array(entries, (len(catalogue), len(tags)))
        return cls(clock.to_clock_time(catalogue.release), tables)

    @property
    def state(self) -> dict[str, Array]:
        each = (links_state(table, f"tags.{name}") for name, table in self.tables.items())
        return {"release": self.release} | {k: array for own in each for k, array in own.items()}

    @classmethod
    def restored(cls, state: Mapping[str, Array]) -> "Content | None":
        if "rarity" not in state:
            return None
        release = state.get("release", np.full(len(state["rarity"]), np.nan))  # format 2 has none
        found = {name: links_in(state, f"tags.{name}") for name in _KINDS}
        return cls(release, {k: table for k, table in found.items() if table is not None})

    def take(self, places: Ints) -> "Content":
        """Nothing is known of a place that is past the catalogue."""
        places = index_or_unknown(places, len(self.release))
        return Content(self.release[places], {k: table[places] for k, table in self.tables.items()})

    def within(self, pool: ItemPool) -> "Content":
        return self if pool.is_whole and len(pool) == len(self.release) else self.take(pool.items)

    def newest(self, since: float, time: float) -> Ints:
        """Return the latest releases as of `since`, and all from then until `time`."""
        order, releases = self._by_release
        start, end = releases.searchsorted([min(since, time), time], "right")
        return order[max(start - _NEWEST, 0) : end]

    def retrieved(self, profiles: Mapping[str, Floats]) -> Ints:
        """Return items that have the weightiest tags of one user's profiles, perhaps repeatedly."""
        found = [np.zeros(0, int)]
        for kind, (profile,) in profiles.items():
            holders, tags = self._holders[kind], np.flatnonzero(profile)
            starts, sizes = holders.indptr[tags], np.diff(holders.indptr)[tags]
            order = np.argsort(-profile[tags] * holders.data[starts], kind="stable")
            room = _MOST_POSTINGS - (sizes[order].cumsum() - sizes[order])
            for n, left in zip(order[room > 0], room, strict=False):
                found.append(holders.indices[starts[n] : starts[n] + min(sizes[n], left)])
        return np.concatenate(found)

    def sample(self, n_items: int) -> "Content":
        """Return evenly spaced items from among the first `n_items`."""
        if n_items not in self._samples:
            self._samples[n_items] = self.take(np.arange(0, n_items, n_items // _FOR_MOMENTS + 1))
        return self._samples[n_items]

    @cached_property
    def _samples(self) -> "dict[int, Content]":
        return {}

    @cached_property
    def _by_release(self) -> tuple[Ints, Floats]:
        order = np.argsort(self.release, kind="stable")
        return order, self.release[order]

    @cached_property
    def _holders(self) -> "dict[str, sparse.csr_array]":
        """(tags, items) for each kind, with the items for which a tag weighs most first."""
        tables = {kind: table.T.tocsr() for kind, table in self.tables.items()}
        for own in tables.values():
            order = np.lexsort((-own.data, np.arange(own.shape[0]).repeat(np.diff(own.indptr))))
            own.indices, own.data = own.indices[order], own.data[order]
        return tables

    def average(self, counts: Floats, exists: Mask) -> Floats:
        """(moments, items): over the existing items like each. One like none gets 0."""

        def summed(values: Floats) -> Floats:
            parts = ((table @ (table.T @ values.T)).T for table in self.tables.values())
            return sum(parts, np.zeros(values.shape))

        return summed(counts) / (summed(exists.astype(float)) + 1)


def pool_at(
    time: float, is_seen: Mask, content: Content | None, also: Ints | slice = slice(0),
    since: float = np.inf,
) -> ItemPool:  # fmt: skip
    """Return all items; or if many have no row, the others with the newest releases and `also`."""
    if content is None or len(is_seen) - np.count_nonzero(is_seen) <= MOST_UNSEEN:
        return ItemPool.whole(len(is_seen))
    members = is_seen.copy()
    members[content.newest(since, time)] = members[also] = True
    return ItemPool.from_mask(members)
