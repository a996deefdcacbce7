"""The solvers that fit the score functions of `scores.py` without torch.

als.py, als_kernels.py    Ratings, by weighted alternating least squares (Equation 11)
logistic.py               Propensities, by Adagrad (Equations 12 and 13)
fold_in.py                The factors of a cold-start user, from their items
"""
