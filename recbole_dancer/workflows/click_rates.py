"""The finding `earns_more`, which `run`, `compare` and `evaluate` report on impressions."""

from dataclasses import replace

from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.data.splits import Part
from recbole_dancer.evaluation.findings.click_rate_lift import (
    click_rate_finding,
    no_propensities_finding,
)
from recbole_dancer.evaluation.findings.finding import Finding
from recbole_dancer.evaluation.scores import ModelEvaluation


def click_rate_findings(
    system_name: str, evaluation: ModelEvaluation, data: SplitLog, k: int
) -> dict[str, Finding]:
    """Return whether a system's top `k` would get more clicks than the one that made the log.

    The finding is under its key in result.json. A log without impressions gets none.
    """
    if evaluation.test.click_rate:
        finding = click_rate_finding(evaluation.test.click_rate)
        return {"earns_more": replace(finding, summary=f"{system_name}: {finding.summary}")}
    impressions = data.impressions
    if not impressions:
        return {}
    logged_click_rate = float(impressions.log.is_positive[impressions.part == Part.TEST].mean())
    return {"earns_more": no_propensities_finding(logged_click_rate, impressions.log.n_items, k)}
