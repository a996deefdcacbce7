"""DANCER: propensities, the debiased losses, the rating models and their solvers."""
