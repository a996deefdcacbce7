"""What files of lists would earn on a log's impressions."""

from collections.abc import Mapping

import numpy as np

from recbole_dancer.data.impressions import Impressions, Trials
from recbole_dancer.data.splits import Part
from recbole_dancer.evaluation.click_rate import ClickRates, Earnings
from recbole_dancer.findings.earnings import earns_more
from recbole_dancer.io.answers import Answers
from recbole_dancer.notices import logger
from recbole_dancer.workflows.evaluate.matching import lists_of_users

_MOST_PLACES = 100
_SUSPECT = 3.0  # standard errors


def earnings_of(
    files: Mapping[str, Answers], shown: Impressions, k: int | None, may_use_all: bool
) -> dict[str, Earnings]:
    """Return each file's earnings, or nothing if the test rows have no propensities.

    If it `may_use_all` impressions it does, unless a file seems to have learned from the earlier
    ones. By default `k` is the length of the shortest file's lists.
    """
    lengths = {int(np.nanmax(own.value, initial=1)) for own in files.values()}
    if not k and len(lengths) > 1:
        logger.warning(
            "Click rates are of the first %d places, which all files have.", min(lengths)
        )
    k = k or min(_MOST_PLACES, *lengths)

    def on(rows: Trials | None) -> dict[str, Earnings]:
        if rows is None:
            return {}
        rates = ClickRates(*rows)
        return {name: rates.of(lists_of_users(rows.log, own, k)) for name, own in files.items()}

    tested = on(shown.of_part(Part.TEST))
    if not (may_use_all and (earlier := on(shown.trials(shown.part != Part.TEST)))):
        return tested
    for name in tested:
        if _differ(tested[name], earlier[name]):
            logger.warning(
                "%s scores differently on the test rows and on the rest, as if it had learned from "
                "those. So click rates are from the test rows alone.", name,
            )  # fmt: skip
            return tested
    return on(shown.trials(np.ones(len(shown.log), bool)))


def _differ(first: Earnings, second: Earnings) -> bool:
    """Say whether the gains over the log's own lists clearly differ."""
    (gain, ends), (other, other_ends) = (
        own.compared.minus(own.incumbent) for own in (first, second)
    )
    if not (ends and other_ends) or None in (earns_more(own).effect for own in (first, second)):
        return False
    return abs(gain - other) > _SUSPECT * np.hypot(np.ptp(ends), np.ptp(other_ends)) / (2 * 1.96)
