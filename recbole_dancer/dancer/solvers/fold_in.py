"""The embedding of a user whom a model was not trained on."""

import numpy as np

from recbole_dancer.arrays import Floats, Ints

_NEWTON_STEPS = 10
_MIN_VARIANCE = 1e-9


def fold_in_user(
    item_vectors: Floats, item_offsets: Floats, history: Ints, trained_users: Floats
) -> Floats:
    """Return the most probable embedding p of a user who chose the items in `history`.

    The user chooses by softmax(item_vectors @ p + item_offsets). The prior of p is normal, with
    each factor's mean and variance among the embeddings of the `trained_users`.
    """
    trained_users = trained_users.astype(float)
    prior_mean = trained_users.mean(axis=0)
    prior_precision = 1 / (trained_users.var(axis=0) + _MIN_VARIANCE)
    user = prior_mean.copy()
    for _ in range(_NEWTON_STEPS):
        logits = item_vectors @ user + item_offsets
        probability = np.exp(logits - np.logaddexp.reduce(logits))
        centred = item_vectors - probability @ item_vectors
        gradient = centred[history].sum(axis=0) - prior_precision * (user - prior_mean)
        curvature = len(history) * (centred.T * probability) @ centred + np.diag(prior_precision)
        step = np.linalg.solve(curvature, gradient)
        # A long step can overshoot, so none may move a logit by more than 1.
        user += step / max(1.0, np.abs(centred @ step).max())
    return user
