"""What DancerRank takes from a catalogue: when items came out, and what they are."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints, Mask, widened
from recbole_dancer.data.clock import Clock
from recbole_dancer.data.features import Described, Kind
from recbole_dancer.solvers.links import links_in, links_state

if TYPE_CHECKING:
    from scipy import sparse

_KINDS: dict[str, tuple[Kind, ...]] = {"categories": ("category", "number"), "words": ("text",)}
_MOST_TAGS = 20_000


@dataclass(frozen=True)
class Content:
    release: Floats  # by the log's clock; NaN where unknown
    tables: (
        "dict[str, sparse.csr_array]"  # (items, tags): rows of length 1, rare tags weighing most
    )

    @classmethod
    def of(cls, catalogue: Described, clock: Clock) -> "Content":
        from scipy import sparse

        tables = {}
        for name, kinds in _KINDS.items():
            if len(tags := catalogue.tags(kinds, _MOST_TAGS)):
                values = np.log(len(catalogue) / np.bincount(tags.tag))[tags.tag]
                values /= np.sqrt(np.bincount(tags.owner, values**2))[tags.owner]
                entries = values.astype(np.float32), (tags.owner, tags.tag)
                tables[name] = sparse.csr_array(entries, (len(catalogue), len(tags)))
        return cls(clock.reading(catalogue.release), tables)

    @property
    def state(self) -> dict[str, Array]:
        each = (links_state(table, f"tags.{name}") for name, table in self.tables.items())
        return {"release": self.release} | {k: array for own in each for k, array in own.items()}

    @classmethod
    def restored(cls, state: Mapping[str, Array], n_items: int) -> "Content | None":
        """Return what a state holds, with nothing known of items past its catalogue."""
        if "release" not in state:
            return None
        return cls(widened(state["release"], n_items, np.nan), cls.tables_in(state, n_items))

    def take(self, places: Ints) -> "Content":
        return Content(self.release[places], {k: table[places] for k, table in self.tables.items()})

    @staticmethod
    def tables_in(state: Mapping[str, Array], n_items: int = 0) -> "dict[str, sparse.csr_array]":
        """Return a state's tables, with empty rows added up to `n_items`."""
        found = {name: links_in(state, f"tags.{name}") for name in _KINDS}
        return {
            name: own if own.shape[0] >= n_items else own[widened(np.arange(own.shape[0]), n_items)]
            for name, own in found.items()
            if own is not None
        }

    def average(self, counts: Floats, exists: Mask) -> Floats:
        """(moments, items): over the existing items like each. One like none gets 0."""

        def summed(values: Floats) -> Floats:
            parts = ((table @ (table.T @ values.T)).T for table in self.tables.values())
            return sum(parts, np.zeros(values.shape))

        return summed(counts) / (summed(exists.astype(float)) + 1)
