"""ItemKNN scores only the users that it is asked about, and EASE is solved in far less time."""

import inspect
from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.model.general_recommender.ease import EASE
from recbole.model.general_recommender.itemknn import ComputeSimilarity, ItemKNN
from scipy import sparse

from recbole_dancer.errors import SettingsError
from recbole_dancer.rankers.solvers.item_weights import ease_weights, top_cosine_similarities


def apply() -> None:
    EASE.__init__ = _solve_ease
    ItemKNN.__init__ = _find_neighbours
    ItemKNN.predict = _score_pairs
    ItemKNN.full_sort_predict = _score_all


def _counts(config: Any, dataset: Any) -> sparse.csr_matrix:
    counts = dataset.inter_matrix(form="csr").astype(np.float32)
    return counts.minimum(1) if config["once_per_pair"] else counts


def _solve_ease(model: EASE, config: Any, dataset: Any) -> None:
    GeneralRecommender.__init__(model, config, dataset)
    model.dummy_param = torch.nn.Parameter(torch.zeros(1))
    model.interaction_matrix = had = _counts(config, dataset)
    weights = ease_weights(had.astype(float), config["reg_weight"])
    model.item_similarity = weights.astype(np.float32)
    model.other_parameter_name = ["interaction_matrix", "item_similarity"]


def _find_neighbours(model: ItemKNN, config: Any, dataset: Any) -> None:
    GeneralRecommender.__init__(model, config, dataset)
    model.k, model.shrink = config["k"], config["shrink"] or 0.0
    if not (isinstance(model.k, int) and model.k > 0):
        raise SettingsError(f"k={model.k!r}: ItemKNN needs a whole number of neighbours, from 1.")
    model.method = config["knn_method"]
    model.interaction_matrix = _counts(config, dataset)
    arguments = model.interaction_matrix, model.k, model.shrink
    is_ours = hasattr(dataset, "weighted_log") and not config["dancer_observes"]
    if is_ours and type(model) is ItemKNN and model.method != "user":
        # The same cosines, compiled; and which of equal ones stay owes nothing to the rows' order.
        had, k = sparse.csr_array(model.interaction_matrix), min(model.k, model.n_items)
        threads, ties = torch.get_num_threads(), dataset.data.tie_order
        similarity = sparse.csr_matrix(
            top_cosine_similarities(had, k, threads, model.shrink + 1e-6, ties).T
        )
    elif "method" in inspect.signature(ComputeSimilarity).parameters:
        _, similarity = ComputeSimilarity(*arguments, method=model.method).compute_similarity()
    else:  # RecBole 1.2.0, whose ItemKNN compares only items
        _, similarity = ComputeSimilarity(*arguments).compute_similarity("item")
    model.w = similarity.tocsr()
    model.fake_loss = torch.nn.Parameter(torch.zeros(1))
    model.other_parameter_name = ["w"]


def _factors(model: ItemKNN) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
    """Their product is the (users, items) scores."""
    if model.method == "user":
        return model.w, model.interaction_matrix
    return model.interaction_matrix, model.w


def _score_pairs(model: ItemKNN, batch: Interaction) -> torch.Tensor:
    left, right = _factors(model)
    user, item = (batch[field].cpu().numpy() for field in (model.USER_ID, model.ITEM_ID))
    return torch.from_numpy(left[user].multiply(right[:, item].T).sum(1).A1).to(model.device)


def _score_all(model: ItemKNN, batch: Interaction) -> torch.Tensor:
    left, right = _factors(model)
    scores = left[batch[model.USER_ID].cpu().numpy()] @ right
    return torch.from_numpy(scores.toarray().ravel()).to(model.device)
