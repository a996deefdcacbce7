"""The arrays from which a trained Pop, ItemKNN or EASE answers without RecBole."""

from typing import Any

import numpy as np
from recbole.model.general_recommender import EASE, ItemKNN, Pop

from recbole_dancer.arrays import Array
from recbole_dancer.data.histories import Histories
from recbole_dancer.solvers.links import links_state


def item_to_item_state(model: Any, dataset: Any) -> dict[str, Array] | None:
    """None for any other model, a subclass of these included."""
    own: dict[str, Array] = (
        {"offsets": np.zeros(model.n_items)} if hasattr(model, "n_items") else {}
    )
    if type(model) is Pop:
        own["offsets"] = (model.item_cnt.double() / model.max_cnt).cpu().numpy().ravel()
    elif type(model) is EASE:
        own["links"] = np.asarray(model.item_similarity)
    elif type(model) is ItemKNN and model.method != "user":
        own |= links_state(model.w, "links")
    else:
        return None
    had = dataset.inter_matrix(form="csr") if type(model) is Pop else model.interaction_matrix
    return own | Histories(had.indptr, had.indices, *[had.data] * 3).state
