"""A model's users or items, from their ids to their positions and back."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from recbole_dancer.arrays import Ints, Texts
from recbole_dancer.io.output.tables import ids_by_written_form
from recbole_dancer.io.values.ids import integer_spelling
from recbole_dancer.notices import logger


class Ids:
    """Positions start at 1. An id is also found as our own CSV writes it, and `7.0` as `7`."""

    def __init__(self, ids: list[str]) -> None:
        self.fitted, self.added = ids, list[str]()

    def __len__(self) -> int:
        return len(self.fitted) + len(self.added)

    def __getitem__(self, position: int) -> str:
        later = position - len(self.fitted)
        return self.added[later - 1] if later > 0 else self.fitted[position - 1]

    @property
    def all(self) -> list[str]:
        return self.fitted + self.added

    def named(self, positions: Ints) -> Texts:
        return np.array([self[position] for position in positions.tolist()], object)

    def find(self, ids: Iterable[str]) -> Ints:
        """Return their positions, with 0 for an id that is unknown."""
        places = self._places
        return np.array(
            [places.get(own) or places.get(integer_spelling(own), 0) for own in ids], int
        )

    def number(self, ids: Iterable[str]) -> Ints:
        """Return their positions, and give the next ones to ids that are new."""
        positions = self.find(ids := list(ids))
        for n in np.flatnonzero(positions == 0):
            self.added.append(ids[n])
            positions[n] = self._places[ids[n]] = len(self)
        return positions

    @cached_property
    def _places(self) -> dict[str, int]:
        places = {name: place for place, name in enumerate(self.fitted, 1)}
        forms = {integer_spelling(own): own for own in self.fitted if own.endswith(".0")}
        forms |= ids_by_written_form(self.fitted)
        return {form: places[own] for form, own in forms.items()} | places


def known_items(items: Ids, ids: list[str], option: str) -> Ints:
    """Return their positions, and warn of any that is unknown, which gets 0."""
    positions = items.find(ids)
    if not positions.all():
        logger.warning(
            "%s: the model does not know %d of these %d items, such as %r. Check the ids.",
            *(option, (positions == 0).sum(), len(positions), ids[positions.argmin()]),
        )
    return positions
