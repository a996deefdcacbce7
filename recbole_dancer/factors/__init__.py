"""Score functions and the solvers that fit them."""
