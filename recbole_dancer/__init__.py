"""Debiased, time-aware recommendation and offline evaluation for RecBole.

The names in `__all__` are the public interface. Every module is internal.
"""

from recbole_dancer.api import compare, drift, load, register, reweight, run
from recbole_dancer.errors import DancerError

__all__ = ["DancerError", "compare", "drift", "load", "register", "reweight", "run"]
