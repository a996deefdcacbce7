"""The parts of result.json that describe models: their tuning, their lists and their gaps."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NotRequired

from typing_extensions import TypedDict

from recbole_dancer.data.campaigns import Campaign
from recbole_dancer.data.log import Log
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.data.splits import Part
from recbole_dancer.evaluation.findings.click_rate_lift import (
    click_rate_finding,
    no_propensities_finding,
)
from recbole_dancer.evaluation.findings.finding import Finding
from recbole_dancer.evaluation.scores import ModelEvaluation
from recbole_dancer.io.values.times import format_date


class CampaignSummary(TypedDict):
    """A burst in one item's interactions, with the number that was expected without it."""

    item: str
    title: NotRequired[str]
    start: str
    end: str
    rows: int
    expected: float


def earnings_finding(
    name: str, tested: ModelEvaluation, data: SplitLog, k: int
) -> dict[str, Finding]:
    """Return whether this system would earn more than the log's, if the log has impressions."""
    if earnings := tested.test.click_rate:
        finding = click_rate_finding(earnings)
        return {"earns_more": replace(finding, summary=f"{name}: {finding.summary}")}
    if not (shown := data.impressions):
        return {}
    rate = float(shown.log.is_positive[shown.part == Part.TEST].mean())
    return {"earns_more": no_propensities_finding(rate, shown.log.n_items, k)}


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
