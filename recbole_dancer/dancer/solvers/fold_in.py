"""The factors of a user whom a model has not seen."""

import numpy as np

from recbole_dancer.arrays import Floats, Ints

_NEWTON_STEPS = 10


def fold_in_user(
    vectors: Floats, offsets: Floats, history: Ints, typical: Floats, precision: Floats
) -> Floats:
    """p, if `history` was picked by softmax(vectors @ p + offsets), under a normal prior."""
    user = typical.astype(float)
    for _ in range(_NEWTON_STEPS):
        logits = vectors @ user + offsets
        chance = np.exp(logits - np.logaddexp.reduce(logits))
        centred = vectors - chance @ vectors
        slope = centred[history].sum(0) - precision * (user - typical)
        curvature = len(history) * (centred.T * chance) @ centred + np.diag(precision)
        step = np.linalg.solve(curvature, slope)
        user += step / max(1.0, np.abs(centred @ step).max())  # a long step can overshoot
    return user
