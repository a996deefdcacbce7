"""The propensities that a log brings with it."""

from typing import NoReturn

import numpy as np

from recbole_dancer.dancer.propensity.estimator import (
    ESTIMATORS,
    EstimationScope,
    Propensities,
    PropensityEstimator,
)
from recbole_dancer.data.log import Log
from recbole_dancer.errors import SettingsError


@ESTIMATORS.add
class Logged(PropensityEstimator):
    """The log's `propensity` column, taken as it is."""

    name = "logged"
    evidence = "the logged propensities"

    def estimate(self, scope: EstimationScope) -> Propensities:
        """Return the logged propensities of the scope's rows, all of which must have one."""
        log = scope.data.log
        if log.propensity is None or np.isnan(log.propensity[scope.rows]).any():
            raise SettingsError(
                f"{scope.setting_name}=logged needs a column named propensity in every file. If "
                "the test rows were shown at random, set test_is_random=true."
            )
        return Propensities(
            estimator=self,
            scope=scope,
            values=np.where(scope.rows, log.propensity, np.nan),
            weights_count_cells=not scope.options.is_ranking and not log.is_impression_log,
            predictor=_refuse_other_rows,
        )


def _refuse_other_rows(rows: Log) -> NoReturn:
    raise SettingsError("Logged propensities say nothing of other cells. Name a propensity_model.")
