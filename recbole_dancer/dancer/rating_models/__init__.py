"""The rating models. The registry imports every module here, so a new file needs no other edit.

    averages.py             Avg and T-Avg, the paper's baselines, and two shrunk averages
    factors.py              MF, TMF, TTF, TTF++ and TMTF, the paper's factor models
    bayes_tmtf.py           BayesTMTF, whose Gibbs sampler is in bayes/
    weighted_baselines.py   IPS, SNIPS, DR-JL, MRDR and StableDR, from other papers

A saved model is loaded through its class, so these files import solvers only where they fit.
"""
