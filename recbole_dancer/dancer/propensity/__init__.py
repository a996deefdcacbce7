"""How likely each rating was to be observed: the grid, estimators, weights and diagnostics."""
