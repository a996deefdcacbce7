"""The items that are most like given ones."""

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints, pad_to_width
from recbole_dancer.errors import SettingsError
from recbole_dancer.models.abilities import similarity_to
from recbole_dancer.models.lists import ListRequest, select_lists
from recbole_dancer.models.served import ServedModel
from recbole_dancer.notices import logger


def neighbours(
    served: ServedModel, sources: Ints, request: ListRequest, skips_unknown: bool
) -> tuple[Array, ...]:
    """Return the source, the place from 0, the item and the likeness of each entry."""
    found: list[tuple[Array, ...]] = [(*np.zeros((3, 0), int), np.zeros(0))]
    for source in sources.tolist():
        if (likeness := _likeness_to(source, served)) is not None:
            scores = np.where(
                True if request.allowed is None else request.allowed, likeness, -np.inf
            )
            top = select_lists(scores[None], request, served.items.tie_order)
            found.append(
                (top.query + source, top.position, top.item, scores[top.item].astype(float))
            )
        elif not skips_unknown:
            raise SettingsError(
                f"{served.model.name} had no training row of the item {served.item_ids[source]!r}, "
                "and knows of nothing that it shares with another."
            )
    if skipped := len(sources) + 1 - len(found):
        logger.warning("%d items get no list, as the model knows nothing about them.", skipped)
    return tuple(map(np.concatenate, zip(*found, strict=True)))


def _likeness_to(source: int, served: ServedModel) -> Floats | None:
    """Return how like it each other item is, or None if the model knows nothing about it."""
    model, is_fitted = served.model, source <= len(served.item_ids.fitted)
    likeness = (
        similarity_to(model, source)
        if is_fitted or model.description.feature_sources
        else np.zeros(1)
    )
    if likeness is None:
        raise SettingsError(f"{model.name} cannot say which items are alike. DancerRank can.")
    likeness = pad_to_width(likeness, len(served.items), -np.inf).copy()
    likeness[source] = -np.inf
    is_described = model.description.feature_sources and np.nan_to_num(likeness, neginf=0).any()
    return likeness if served.items.is_trained[source] or is_described else None
