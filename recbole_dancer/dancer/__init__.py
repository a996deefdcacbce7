"""DANCER: debiasing ratings when selection bias and preferences both change with an item's age.

The method is from Huang, Oosterhuis and de Rijke, "It Is Different When Items Are Older" (WSDM
2022). Equation and section numbers in this package are that paper's. It has three steps:

1. Estimate the propensity p, the chance that user u's rating of item i at age t is observed.
2. Weight each observed rating by 1 / p.
3. Fit a rating model that knows the item's age, under those weights.

    Step  What                                          Where
    1     The cells (u, i, t) that could be observed    propensity/grid.py
    1     Pop, T-Pop, TMF and the other estimators      propensity/estimators/
    1     Their likelihood (Equations 12 to 14)         propensity/likelihood.py
    1     A log with its fitted propensities            propensity/weighted_log.py
    2     Naive, static and DANCER (Equations 3, 4, 8)  losses.py
    2     The weighted rows that a model receives       training_set.py
    3     MF, TMF, TTF, TTF++ and TMTF (Section 8.1)    scores.py, rating_models/factors.py
    3     Fitting them (Equation 11)                    solvers/als.py
    3     Avg and T-Avg                                 rating_models/averages.py

Beyond the paper are `age_correction.py`, `doubly_robust.py`, and BayesTMTF in
`rating_models/bayes_tmtf.py`. Elsewhere, `plugin/models/` has the models' RecBole classes,
`evaluation/metrics/` has the weighted metrics, and `paper/` reproduces the paper's tables.

Docstrings use the notation of docs/methods/dancer.md. `p` alone is a propensity, and `p_u`, `q_i`
and `a_t` are the factors of a user, an item and an age. `b`, `b_u`, `b_i` and `b_t` are offsets.
"""
