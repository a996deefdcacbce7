"""Faster versions of RecBole's EASE and ItemKNN, with the same scores."""

import inspect
from typing import Any

import numpy as np
import torch
from recbole.config import Config
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.model.general_recommender.ease import EASE
from recbole.model.general_recommender.itemknn import ComputeSimilarity, ItemKNN
from scipy import sparse

from recbole_dancer.errors import SettingsError
from recbole_dancer.plugin.config_keys import ONLY_ADDS_METRICS
from recbole_dancer.rankers.solvers.item_weights import ease_weights, top_cosine_similarities

_COSINE_EPSILON = 1e-6  # RecBole adds it to the denominator of each cosine.


def apply() -> None:
    EASE.__init__ = _fit_ease
    ItemKNN.__init__ = _fit_item_knn
    ItemKNN.predict = _score_pairs
    ItemKNN.full_sort_predict = _score_all_items


def _interaction_counts(config: Config, dataset: Any) -> sparse.csr_matrix:
    """Return the (users, items) counts of interactions, capped at 1 under `once_per_pair`."""
    counts = dataset.inter_matrix(form="csr").astype(np.float32)
    return counts.minimum(1) if config["once_per_pair"] else counts


def _fit_ease(model: EASE, config: Config, dataset: Any) -> None:
    """Construct EASE, and solve for its item-item weights by a Cholesky factorisation."""
    GeneralRecommender.__init__(model, config, dataset)
    model.dummy_param = torch.nn.Parameter(torch.zeros(1))
    model.interaction_matrix = _interaction_counts(config, dataset)
    weights = ease_weights(model.interaction_matrix.astype(float), config["reg_weight"])
    model.item_similarity = weights.astype(np.float32)
    model.other_parameter_name = ["interaction_matrix", "item_similarity"]


def _fit_item_knn(model: ItemKNN, config: Config, dataset: Any) -> None:
    """Construct ItemKNN, without RecBole's matrix of every user's score for every item."""
    GeneralRecommender.__init__(model, config, dataset)
    model.k = config["k"]
    if not (isinstance(model.k, int) and model.k > 0):
        raise SettingsError(f"k={model.k!r}: ItemKNN needs a whole number of neighbours, from 1.")
    model.shrink = config["shrink"] or 0.0
    model.method = config["knn_method"]
    model.interaction_matrix = _interaction_counts(config, dataset)
    plugin_trains_it = hasattr(dataset, "weighted_log") and not config[ONLY_ADDS_METRICS]
    if plugin_trains_it and type(model) is ItemKNN and model.method != "user":
        similarity = _compiled_similarity(model, dataset)
    else:
        similarity = _recbole_similarity(model)
    model.w = similarity.tocsr()
    model.fake_loss = torch.nn.Parameter(torch.zeros(1))
    model.other_parameter_name = ["w"]


def _compiled_similarity(model: ItemKNN, dataset: Any) -> sparse.csr_matrix:
    """Return RecBole's top-k cosines between items, with ties that ignore the rows' order."""
    similarity = top_cosine_similarities(
        sparse.csr_array(model.interaction_matrix),
        min(model.k, model.n_items),
        torch.get_num_threads(),
        model.shrink + _COSINE_EPSILON,
        dataset.data.tie_order,
    )
    return sparse.csr_matrix(similarity.T)


def _recbole_similarity(model: ItemKNN) -> sparse.spmatrix:
    """Return the top-k cosines between items or between users, from RecBole's own code."""
    arguments = (model.interaction_matrix, model.k, model.shrink)
    if "method" in inspect.signature(ComputeSimilarity).parameters:
        _, similarity = ComputeSimilarity(*arguments, method=model.method).compute_similarity()
    else:  # RecBole 1.2.0, whose ItemKNN compares only items.
        _, similarity = ComputeSimilarity(*arguments).compute_similarity("item")
    return similarity


def _score_factors(model: ItemKNN) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
    """Return the two sparse matrices whose product is ItemKNN's (users, items) scores."""
    if model.method == "user":
        return model.w, model.interaction_matrix
    return model.interaction_matrix, model.w


def _score_pairs(model: ItemKNN, batch: Interaction) -> torch.Tensor:
    """Return ItemKNN's score for each (user, item) row of a batch."""
    left, right = _score_factors(model)
    users = batch[model.USER_ID].cpu().numpy()
    items = batch[model.ITEM_ID].cpu().numpy()
    scores = left[users].multiply(right[:, items].T).sum(axis=1).A1
    return torch.from_numpy(scores).to(model.device)


def _score_all_items(model: ItemKNN, batch: Interaction) -> torch.Tensor:
    """Return ItemKNN's flattened (users, items) scores, for the batch's users alone."""
    left, right = _score_factors(model)
    scores = left[batch[model.USER_ID].cpu().numpy()] @ right
    return torch.from_numpy(scores.toarray().ravel()).to(model.device)
