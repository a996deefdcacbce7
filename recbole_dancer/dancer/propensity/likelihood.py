"""How well propensities predict which cells are observed."""

import numpy as np

from recbole_dancer.arrays import Floats

MIN_PROPENSITY = 1e-6  # the paper's clip on probabilities


def clip_probability(probability: Floats | float) -> Floats:
    """Keep a probability away from 0 and 1, so that its logarithm and its logit are finite."""
    return np.clip(probability, MIN_PROPENSITY, 1 - MIN_PROPENSITY)


def negative_log_likelihood(
    observed: Floats, unobserved: Floats, cells_per_sample: float = 1
) -> float:
    """Return the mean of -o log(p) - (1 - o) log(1 - p) over all cells (Equations 12 and 13).

    `observed` holds the propensities of the observed cells. `unobserved` holds those of a uniform
    sample of the others, each of which stands for `cells_per_sample` cells.
    """
    observed_sum = np.log(clip_probability(observed), dtype=np.float64).sum()
    unobserved_sum = np.log1p(-clip_probability(unobserved.astype(np.float64))).sum()
    n_cells = len(observed) + cells_per_sample * len(unobserved)
    return float(-(observed_sum + cells_per_sample * unobserved_sum) / n_cells)


def perplexity(nll: float) -> float:
    """Return the perplexity (Equation 14), given the negative log likelihood in nats."""
    return float(np.exp(nll))
