"""The items that are most like given ones."""

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints, pad_to_width
from recbole_dancer.errors import SettingsError
from recbole_dancer.models.abilities import similarity_to
from recbole_dancer.models.lists import Request, choose
from recbole_dancer.models.updates import Updates
from recbole_dancer.notices import logger


def neighbours(
    updates: Updates, sources: Ints, request: Request, skips_unknown: bool
) -> tuple[Array, ...]:
    """Return the source, the place from 0, the item and the likeness of each entry."""
    found: list[tuple[Array, ...]] = [(*np.zeros((3, 0), int), np.zeros(0))]
    for source in sources.tolist():
        if (likeness := _likeness_to(source, updates)) is not None:
            scores = np.where(
                True if request.allowed is None else request.allowed, likeness, -np.inf
            )
            top = choose(scores[None], request, updates.facts.tie_order)
            found.append((top.line + source, top.place, top.item, scores[top.item].astype(float)))
        elif not skips_unknown:
            raise SettingsError(
                f"{updates.model.name} had no training row of the item {updates.items[source]!r}, "
                "and knows of nothing that it shares with another."
            )
    if skipped := len(sources) + 1 - len(found):
        logger.warning("%d items get no list, as the model knows nothing about them.", skipped)
    return tuple(map(np.concatenate, zip(*found, strict=True)))


def _likeness_to(source: int, updates: Updates) -> Floats | None:
    """Return how like it each other item is, or None if the model knows nothing about it."""
    model, is_fitted = updates.model, source <= len(updates.items.fitted)
    likeness = (
        similarity_to(model, source)
        if is_fitted or model.description.feature_sources
        else np.zeros(1)
    )
    if likeness is None:
        raise SettingsError(f"{model.name} cannot say which items are alike. DancerRank can.")
    likeness = pad_to_width(likeness, len(updates.facts.birth), -np.inf).copy()
    likeness[source] = -np.inf
    is_described = model.description.feature_sources and np.nan_to_num(likeness, neginf=0).any()
    return likeness if updates.facts.item_trained[source] or is_described else None
