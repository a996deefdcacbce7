"""DancerRank: one table of features, and two heads that weigh them.

Start with `model.py`, which has the equations, and `features.py`, which has the table.
"""

from recbole_dancer.rankers.dancer_rank.model import DancerRank

__all__ = ["DancerRank"]
