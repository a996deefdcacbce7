"""The Gibbs sampler and the posterior of BayesTMTF, whose class is in `bayes_tmtf.py`.

    sampler.py      One sweep over all parameters. Start here.
    vectors.py      The offsets and factors of users, items and age bins
    priors.py       The vectors' prior means, and the hyperprior of every variance
    offsets.py      Offsets for calendar periods, and for each user and item tag
    noise.py        The rating noise of each user and item
    weighting.py    How inverse propensity weights enter the fit
    summary.py      Running means and variances of the draws
    kernels.py      The compiled inner loops
    posterior.py    What is saved, and predictions from it. It needs NumPy alone.

Ratings are standardised, and a vector is (offset, factors...). Each block of parameters has a
`draw` method, which redraws it given all the others and updates the rows' residuals in place.
docs/methods/bayes.md describes the model.
"""
