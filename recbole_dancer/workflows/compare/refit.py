"""Training the winner again, on the whole log, to be saved."""

import numpy as np

from recbole_dancer.data.splits import Part
from recbole_dancer.evaluation.cutoffs import fold_before
from recbole_dancer.notices import logger
from recbole_dancer.training.fit import Fit
from recbole_dancer.workflows.compare.benchmark import Benchmark
from recbole_dancer.workflows.compare.leaderboard import ModelResult


def refit_on_whole_log(benchmark: Benchmark, winner: ModelResult) -> Fit:
    """Train the winner on the training, validation and test rows, with its tuned settings.

    Ratings of randomly shown items stay out, so that they can still test the saved model.
    """
    logger.info("Refitting %s on the whole log.", winner.name)
    data = benchmark.main.data
    added_parts = [Part.VALID] if data.test_is_random else [Part.VALID, Part.TEST]
    experiment = benchmark.main.resplit(data.split.training_on(*added_parts))
    if data.log.is_promoted is not None:
        # Promoted rows are discounted at each cutoff, so take a cutoff after the last row.
        fold = fold_before(data, benchmark.settings, np.inf, data.is_training)
        experiment = experiment.with_log(fold.weighted_log)

    settings = {key: value for key, value in winner.tuning.best.items() if key != "threads"}
    settings["epochs"] = winner.scores.best_epoch  # No validation rows are left to stop early on.
    return experiment.fit(winner.model, settings)
