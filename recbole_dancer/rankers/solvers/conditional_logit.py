"""Linear models of choice: a candidate is chosen in proportion to exp(weights . features)."""

import numpy as np

from recbole_dancer.arrays import Floats, Mask

_MAX_NEWTON_STEPS = 30
_MAX_STEP_HALVINGS = 20
_CONVERGED_DECREMENT = 1e-3  # Newton's decrement, which is twice the expected fall in the loss
_INTERCEPT_PENALTY = 1e-3  # It only keeps the intercept of a list without positives finite.


def fit_conditional_logit(
    features: Floats, is_offered: Mask, positives: Floats, prior: Floats, penalty: Floats
) -> Floats:
    """Return the weights of a conditional logit, fitted by Newton's method.

    They minimise -sum(positives * log p) + sum(penalty * (weights - prior)**2) / 2, where p is the
    softmax of `features @ weights` over the offered candidates of each list.

    `features` is (lists, candidates, features). `is_offered` and `positives` are (lists,
    candidates), and `positives` holds the weight of each choice that was made.
    """
    features = features - features.mean(axis=1, keepdims=True)  # This changes no probability.
    feature_rows = features.reshape(-1, features.shape[2])
    positives_per_list = positives.sum(axis=1)
    observed_totals = (positives.ravel() @ feature_rows).astype(float)

    def probabilities_and_loss(weights: Floats) -> tuple[Floats, float]:
        logits = (feature_rows @ weights.astype(feature_rows.dtype)).reshape(positives.shape)
        logits = np.where(is_offered, logits, -np.inf)
        highest = logits.max(axis=1, keepdims=True)
        odds = np.exp(logits - highest)
        total_odds = odds.sum(axis=1, keepdims=True)
        log_normalisers = (np.log(total_odds) + highest)[:, 0].astype(float)
        log_loss = positives_per_list @ log_normalisers - observed_totals @ weights
        return odds / total_odds, log_loss + penalty @ np.square(weights - prior) / 2

    weights = prior.astype(float)
    probabilities, loss = probabilities_and_loss(weights)
    for _ in range(_MAX_NEWTON_STEPS):
        expected_features = (probabilities[:, None, :] @ features)[:, 0]
        expected_totals = positives_per_list @ expected_features.astype(float)
        gradient = expected_totals - observed_totals + penalty * (weights - prior)

        deviations = features - expected_features[:, None, :]
        deviations *= np.sqrt(probabilities * positives_per_list[:, None])[:, :, None]
        deviations = deviations.reshape(feature_rows.shape)
        hessian = deviations.T @ deviations + np.diag(penalty)

        step = np.linalg.solve(hessian, gradient)
        if gradient @ step < _CONVERGED_DECREMENT:
            break
        for _ in range(_MAX_STEP_HALVINGS):
            new_probabilities, new_loss = probabilities_and_loss(weights - step)
            if new_loss < loss:
                break
            step /= 2
        else:  # No step lowers the loss any further.
            break
        weights = weights - step
        probabilities = new_probabilities
        loss = new_loss
    return weights


def fit_negative_binomial(
    features: Floats,
    is_offered: Mask,
    counts: Floats,
    prior: Floats,
    penalty: Floats,
    dispersion: float,
) -> Floats:
    """Return the weights of a negative binomial regression, for choices that come in bursts.

    A candidate's count has the mean m = exp(weights . features + its list's intercept), and the
    variance m + m**2 / dispersion. The weights are pulled towards `prior` by `penalty`.

    `features` is (lists, candidates, features). `is_offered` and `counts` are (lists, candidates).
    """
    n_lists = len(counts)
    list_of_row = np.nonzero(is_offered)[0]
    observed = counts[is_offered]
    design = np.column_stack([features[is_offered], np.eye(n_lists)[list_of_row]])

    prior_totals = np.exp(features @ prior).sum(axis=1, where=is_offered)
    # Start each intercept where its list has the right total. The 0.1 allows for a total of 0.
    intercepts = np.log((counts.sum(axis=1) + 0.1) / prior_totals)
    start = np.concatenate([prior, intercepts])
    penalty = np.concatenate([penalty, np.full(n_lists, _INTERCEPT_PENALTY)])

    coefficients = start
    for _ in range(_MAX_NEWTON_STEPS):
        mean = np.exp(design @ coefficients)
        damping = 1 / (1 + mean / dispersion)
        gradient = design.T @ ((mean - observed) * damping) + penalty * (coefficients - start)
        hessian = (design.T * (mean * (1 + observed / dispersion) * damping**2)) @ design
        step = np.linalg.solve(hessian + np.diag(penalty), gradient)
        # A step may change no log mean by more than 1, or the exponential could overshoot.
        coefficients = coefficients - step / max(1.0, np.abs(design @ step).max())
    return coefficients[: len(prior)]
