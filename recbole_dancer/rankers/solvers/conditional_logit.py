"""Of the candidates on offer, each is picked in proportion to exp(weights . signals)."""

import numpy as np

from recbole_dancer.arrays import Floats, Mask

_NEWTON_STEPS, _HALVINGS, _SETTLED = 30, 20, 1e-3


def fit_choices(
    signals: Floats, offered: Mask, picks: Floats, prior: Floats, penalty: Floats
) -> Floats:
    """The conditional logit: -sum(picks * log chance) + sum(penalty * (weights - prior)**2) / 2.

    `signals` is (lists, candidates, signals). `picks` is (lists, candidates), and weighs each pick.
    """
    signals = signals - signals.mean(1, keepdims=True)  # which changes no chance
    flat, per_list = signals.reshape(-1, signals.shape[2]), picks.sum(1)
    picked = (picks.ravel() @ flat).astype(float)

    def chances_and_cost(weights: Floats) -> tuple[Floats, float]:
        logits = np.where(
            offered, (flat @ weights.astype(flat.dtype)).reshape(picks.shape), -np.inf
        )
        highest = logits.max(1, keepdims=True)
        odds = np.exp(logits - highest)
        total = odds.sum(1, keepdims=True)
        cost = per_list @ (np.log(total) + highest)[:, 0].astype(float) - picked @ weights
        return odds / total, cost + penalty @ np.square(weights - prior) / 2

    weights = prior.astype(float)
    chance, cost = chances_and_cost(weights)
    for _ in range(_NEWTON_STEPS):
        expected = (chance[:, None, :] @ signals)[:, 0]
        centred = signals - expected[:, None, :]
        centred *= np.sqrt(chance * per_list[:, None])[:, :, None]
        centred = centred.reshape(flat.shape)
        slope = per_list @ expected.astype(float) - picked + penalty * (weights - prior)
        step = np.linalg.solve(centred.T @ centred + np.diag(penalty), slope)
        if slope @ step < _SETTLED:
            break
        for _ in range(_HALVINGS):
            new_chance, new_cost = chances_and_cost(weights - step)
            if new_cost < cost:
                break
            step /= 2
        else:
            break
        weights, chance, cost = weights - step, new_chance, new_cost
    return weights


def fit_counts(
    signals: Floats, offered: Mask, picks: Floats, prior: Floats, penalty: Floats, shape: float
) -> Floats:
    """As `fit_choices`, where a candidate's picks come in bursts: negative binomial regression.

    Picks have the mean m = exp(weights . signals + a term per list), and variance m + m**2 / shape.
    """
    line, counts = np.nonzero(offered)[0], picks[offered]
    design = np.column_stack([signals[offered], np.eye(len(picks))[line]])
    levels = np.log((picks.sum(1) + 0.1) / np.exp(signals @ prior).sum(1, where=offered))
    start, stiffness = np.r_[prior, levels], np.r_[penalty, np.full(len(picks), 1e-3)]
    weights = start
    for _ in range(_NEWTON_STEPS):
        mean = np.exp(design @ weights)
        damping = 1 / (1 + mean / shape)
        slope = design.T @ ((mean - counts) * damping) + stiffness * (weights - start)
        curvature = (design.T * (mean * (1 + counts / shape) * damping**2)) @ design
        step = np.linalg.solve(curvature + np.diag(stiffness), slope)
        weights = weights - step / max(1.0, np.abs(design @ step).max())
    return weights[: len(prior)]
