"""The paper's score functions and their solvers, for ratings and for propensities."""
