"""DancerCTR: the probability of a click on an item that is shown. `model.py` has the equation."""

from recbole_dancer.rankers.dancer_ctr.model import DancerCTR

__all__ = ["DancerCTR"]
