"""Propensities: the chance that a (user, item, period) cell is observed (Sections 5.3 and 7.1).

weighted_log.py     Fits and keeps a log's training and evaluation propensities. Start here.
estimator.py        `PropensityEstimator`, the class to extend, and the result of fitting one
estimators/         Pop, T-Pop, TMF and the others
grid.py             The cells in which a rating could have been observed
observations.py     Which of those cells an estimator sees as observed
likelihood.py       Equations 12 to 14
cross_fitting.py    One model for each fold of the cells
calibration.py      Isotonic calibration of the folds' estimates
held_out.py         The weights of validation and test rows
diagnostics.py      Checks of whether weights can be trusted
"""
