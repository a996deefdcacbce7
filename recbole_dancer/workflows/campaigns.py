"""A burst that looks like a campaign, as `compare` and `drift` report it."""

from collections.abc import Mapping
from typing import NotRequired

from typing_extensions import TypedDict

from recbole_dancer.data.campaigns import Campaign
from recbole_dancer.data.log import Log
from recbole_dancer.io.values.times import format_date


class CampaignSummary(TypedDict):
    """A burst in one item's interactions, with the number that was expected without it."""

    item: str
    title: NotRequired[str]
    start: str
    end: str
    rows: int
    expected: float


def describe_campaign(campaign: Campaign, log: Log, titles: Mapping[str, str]) -> CampaignSummary:
    """Return a burst in the user's terms: with the item's id and any title, and with dates."""
    item_id = log.item_ids[campaign.item]
    summary: CampaignSummary = {
        "item": item_id,
        "start": format_date(campaign.start),
        "end": format_date(campaign.end),
        "rows": campaign.rows,
        "expected": campaign.expected,
    }
    if item_id in titles:
        summary["title"] = titles[item_id]
    return summary
