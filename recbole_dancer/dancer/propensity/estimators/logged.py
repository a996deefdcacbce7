"""The propensities that a log brings with it."""

from typing import NoReturn

import numpy as np

from recbole_dancer.dancer.propensity.estimator import (
    ESTIMATORS,
    Propensities,
    PropensityEstimator,
    Scope,
)
from recbole_dancer.data.log import Log
from recbole_dancer.errors import SettingsError


@ESTIMATORS.add
class Logged(PropensityEstimator):
    name, evidence = "logged", "the logged propensities"

    def propensities(self, scope: Scope) -> Propensities:
        logged = scope.data.log.propensity
        if logged is None or np.isnan(logged[scope.rows]).any():
            raise SettingsError(
                f"{scope.key}=logged needs a column named propensity in every file. If the test "
                "rows were shown at random, set test_is_random=true."
            )
        values = np.where(scope.rows, logged, np.nan)
        is_of_cells = scope.settings.task != "ranking" and not scope.data.log.is_impression_log
        return Propensities(self, scope, values, is_of_cells, _refuse)


def _refuse(_: Log) -> NoReturn:
    raise SettingsError("Logged propensities say nothing of other cells. Name a propensity_model.")
