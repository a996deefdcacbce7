"""The parts of result.json that describe models: their tuning, their lists and their gaps."""

from collections.abc import Mapping
from dataclasses import replace

from recbole_dancer.data.campaigns import Campaign
from recbole_dancer.data.log import Log
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.data.splits import Part
from recbole_dancer.evaluation.estimates import bootstrap
from recbole_dancer.evaluation.findings.earnings import earns_more, without_propensities
from recbole_dancer.evaluation.findings.finding import Finding
from recbole_dancer.evaluation.scores import Scores, Tested
from recbole_dancer.experiments.tuning.search import Tuning
from recbole_dancer.io.times import format_date
from recbole_dancer.results import CampaignSummary, Difference, ListDetails, TuningSummary


def describe_tuning(tuning: Tuning) -> TuningSummary:
    trials = [{**trial.settings, "score": trial.score} for trial in tuning.trials]
    return {"best": tuning.best, "method": tuning.method, "metric": tuning.metric, "trials": trials}


def differences(own: Scores, best: Scores) -> dict[str, Difference]:
    gaps = {name: estimate.minus(best.estimates[name]) for name, estimate in own.estimates.items()}
    return {name: {"difference": gap, "interval": ends} for name, (gap, ends) in gaps.items()}


def describe_lists(tested: Tested) -> ListDetails:
    described = ListDetails()
    if earnings := tested.test.earnings:
        described["click_rate"] = {
            "k": earnings.k,
            "rows": earnings.evidence.rows,
            "effective_rows": earnings.support.effective_rows,
            "never_shown": earnings.support.never_shown,
            "adjusts_for_position": earnings.evidence.adjusts_for_position,
            "exposure": earnings.evidence.exposure,
            "continuation": earnings.evidence.continuation,
            "incumbent": {
                "value": earnings.incumbent.value,
                "interval": earnings.incumbent.interval(),
            },
            "earns_more": earns_more(earnings).described(),
        }
    if exposure := tested.test.exposure:
        plain, corrected = exposure.plain, exposure.corrected
        described["exposure"] = {
            "corrected": {"value": corrected.value, "interval": corrected.interval()},
            "share": {
                "value": 1 - corrected.value / plain.value,
                "interval": bootstrap(lambda own, whole: 1 - own / whole, [corrected, plain]),
            } if plain.value else None,
        }  # fmt: skip
    if tested.variety is not None and tested.novelty is not None:
        described["variety"], described["novelty"] = tested.variety, tested.novelty
    if tested.coverage is not None or tested.new_users.metrics:
        described["new_users"] = tested.new_users.metrics
    if tested.coverage is not None:
        described["coverage"] = tested.coverage
        described["by_window"] = [score.value if score else None for score in tested.by_window]
    return described


def earnings_finding(name: str, tested: Tested, data: SplitLog, k: int) -> dict[str, Finding]:
    """Return whether this system would earn more than the log's, if the log has impressions."""
    if earnings := tested.test.earnings:
        finding = earns_more(earnings)
        return {"earns_more": replace(finding, summary=f"{name}: {finding.summary}")}
    if not (shown := data.shown):
        return {}
    rate = float(shown.log.is_pick[shown.part == Part.TEST].mean())
    return {"earns_more": without_propensities(rate, shown.log.n_items, k)}


def describe_campaign(campaign: Campaign, log: Log, titles: Mapping[str, str]) -> CampaignSummary:
    item = log.item_ids[campaign.item]
    described: CampaignSummary = {
        "item": item,
        "start": format_date(campaign.start),
        "end": format_date(campaign.end),
        "rows": campaign.rows,
        "expected": campaign.expected,
    }
    return {**described, "title": titles[item]} if item in titles else described
