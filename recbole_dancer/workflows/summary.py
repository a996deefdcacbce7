"""The parts of result.json that describe models: their tuning, their lists and their gaps."""

from recbole_dancer.evaluation.estimates import bootstrap
from recbole_dancer.evaluation.scores import Scores, Tested
from recbole_dancer.results import Difference, ListDetails, TuningSummary
from recbole_dancer.tuning.search import Tuning


def describe_tuning(tuning: Tuning) -> TuningSummary:
    trials = [{**trial.settings, "score": trial.score} for trial in tuning.trials]
    return {"best": tuning.best, "method": tuning.method, "metric": tuning.metric, "trials": trials}


def differences(own: Scores, best: Scores) -> dict[str, Difference]:
    gaps = {name: estimate.minus(best.estimates[name]) for name, estimate in own.estimates.items()}
    return {name: {"difference": gap, "interval": ends} for name, (gap, ends) in gaps.items()}


def describe_lists(tested: Tested) -> ListDetails:
    described = ListDetails()
    if exposure := tested.test.exposure:
        plain, corrected = exposure.plain, exposure.corrected
        described["exposure"] = {
            "corrected": {"value": corrected.value, "interval": corrected.interval()},
            "share": {
                "value": 1 - corrected.value / plain.value,
                "interval": bootstrap(lambda own, whole: 1 - own / whole, [corrected, plain]),
            } if plain.value else None,
        }  # fmt: skip
    if tested.coverage is not None or tested.new_users.metrics:
        described["new_users"] = tested.new_users.metrics
    if tested.coverage is not None:
        described["coverage"] = tested.coverage
        described["by_window"] = [score.value if score else None for score in tested.by_window]
    return described
