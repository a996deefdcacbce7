"""The click rates that files of lists would have on a log's impressions."""

from collections.abc import Mapping

import numpy as np

from recbole_dancer.data.impressions import HeldOutImpressions, Impressions
from recbole_dancer.data.log import Log
from recbole_dancer.data.splits import Part
from recbole_dancer.evaluation.findings.click_rate_lift import click_rate_finding
from recbole_dancer.evaluation.off_policy.click_rate import ClickRateEstimate, ClickRateEvaluator
from recbole_dancer.io.readers.external import ExternalOutput
from recbole_dancer.notices import logger
from recbole_dancer.workflows.evaluate.policies import PolicyRows

_MOST_PLACES = 100
_SUSPECT = 3.0  # standard errors


def earnings_of(
    files: Mapping[str, ExternalOutput], shown: Impressions, k: int | None, may_use_all: bool
) -> dict[str, ClickRateEstimate]:
    """Return each file's earnings, or nothing if the test rows have no propensities.

    If it `may_use_all` impressions it does, unless a file seems to have learned from the earlier
    ones. By default `k` is the length of the shortest file's lists.
    """
    test_rows = shown.held_out(Part.TEST)
    if test_rows is None:
        return {}
    systems = {name: PolicyRows.of(answers, shown.log, name) for name, answers in files.items()}
    k = k or _common_length(systems)
    trials = test_rows
    earlier_rows = shown.held_out_rows(shown.part != Part.TEST) if may_use_all else None
    if earlier_rows is not None and _scores_agree(test_rows, earlier_rows, systems, k):
        trials = shown.held_out_rows(np.ones(len(shown.log), bool)) or test_rows
    _warn_of_missing_users(systems, trials.log)
    return _judged_on(trials, systems, k)


def _scores_agree(
    test_rows: HeldOutImpressions,
    earlier_rows: HeldOutImpressions,
    systems: Mapping[str, PolicyRows],
    k: int,
) -> bool:
    """Say whether every file gains about as much on both sets of rows, and warn if one does not."""
    tested = _judged_on(test_rows, systems, k)
    earlier = _judged_on(earlier_rows, systems, k)
    for name in systems:
        if _differ(tested[name], earlier[name]):
            logger.warning(
                "%s scores differently on the test rows and on the rest, as if it had learned from "
                "those, or the log's own system had changed. So click rates are from the test rows "
                "alone.",
                name,
            )
            return False
    return True


def _warn_of_missing_users(systems: Mapping[str, PolicyRows], log: Log) -> None:
    for name, system in systems.items():
        n_missing = system.count_missing_users(log)
        if n_missing:
            logger.warning(
                "%s has no list for %d of the %d users, and earns nothing from them. Give them a "
                "list too, such as the most popular items.",
                name,
                n_missing,
                log.n_users,
            )


def _common_length(systems: Mapping[str, PolicyRows]) -> int:
    lengths = {system.length for system in systems.values()}
    if len(lengths) > 1:
        logger.warning(
            "The files' lists differ in length, so each is judged on its top %d.", min(lengths)
        )
    return min(_MOST_PLACES, *lengths)


def _judged_on(
    trials: HeldOutImpressions, systems: Mapping[str, PolicyRows], k: int
) -> dict[str, ClickRateEstimate]:
    rates = ClickRateEvaluator(trials)
    return {name: rates.evaluate(system.policy(trials.log, k)) for name, system in systems.items()}


def _differ(first: ClickRateEstimate, second: ClickRateEstimate) -> bool:
    """Say whether two estimates of the gain over the log's own lists clearly differ."""
    gains = []
    widths = []
    for finding in (click_rate_finding(first), click_rate_finding(second)):
        if finding.effect is None or finding.interval is None:
            return False
        gains.append(finding.effect)
        widths.append(np.ptp(finding.interval))
    standard_error = np.hypot(*widths) / (2 * 1.96)
    return bool(abs(gains[0] - gains[1]) > _SUSPECT * standard_error)
