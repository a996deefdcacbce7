"""Simulated worlds: biased logs whose true ratings and propensities are known.

world.py              What every simulation returns
paper_world.py        The semi-synthetic world of the paper's Section 9.1, fitted to a real log
item_age_factors.py   That world's model of propensities
synthetic.py          Fully synthetic worlds of any size, which `simulate` draws
world_settings.py     Their settings, and the named worlds
truth.py              Their users, items and laws
thinning.py           Drawing rare cells from a huge grid
"""
