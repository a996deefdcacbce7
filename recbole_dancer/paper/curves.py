"""What the paper's five figures plot: counts and means per age bin."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from typing_extensions import TypedDict

from recbole_dancer.arrays import Floats
from recbole_dancer.data.ages import Timeline
from recbole_dancer.data.log import Log
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.paper.simulation.world import mean_by_age

Curve: TypeAlias = Sequence[float | None]  # None where there is no row

_PAPER_FILMS = ("Mad Max (1979)", "Kid in King Arthur's Court, A (1995)")
_PAST_THE_EDGE = 3.6  # seconds, so that rounding cannot tip a row into the age bin before


class AgeProfile(TypedDict):
    """The number of ratings and their mean, in each age bin."""

    count: list[int]
    mean: Curve


class Showcase(TypedDict):
    """The curves of one item in Figure 5."""

    title: str
    propensity: Curve
    truth: Curve
    predicted: dict[str, Curve]


class PlottedMethod(TypedDict):
    """What decides a method's panel, colour and dash in a figure."""

    model: str
    debias: str
    tunes_weights: bool


class Figures(TypedDict, total=False):
    """The data behind the paper's figures."""

    unit: str
    bins: list[str]
    log: AgeProfile
    early: AgeProfile
    late: AgeProfile
    simulated_log: AgeProfile  # this and the rest need the simulation
    simulated_test: AgeProfile
    true_mean: Curve
    methods: dict[str, PlottedMethod]
    predicted: dict[str, Curve]
    showcases: list[Showcase]


def age_profile(timeline: Timeline, rows: Log) -> AgeProfile:
    """Return the number of ratings and their mean in each age bin, for Figures 1 to 3."""
    assert rows.rating is not None
    count = np.bincount(timeline.period_bin(rows), minlength=len(timeline.bins))
    return {"count": count.tolist(), "mean": mean_by_age_bin(timeline, rows, rows.rating)}


def mean_by_age_bin(timeline: Timeline, rows: Log, values: Floats) -> list[float]:
    """Return the mean of the rows' values in each age bin, or NaN for a bin without rows."""
    return mean_by_age(timeline.period_bin(rows), values, len(timeline.bins)).tolist()


def bin_labels(timeline: Timeline) -> list[str]:
    """Return each age bin's range as text. The last is open-ended, as in "15+"."""
    edges = [f"{edge:g}" for edge in timeline.bins]
    closed = [f"{low}\N{EN DASH}{high}" for low, high in pairwise(edges)]
    return [*closed, f"{edges[-1]}+"]


def showcase_items(data: SplitLog, titles: Mapping[str, str]) -> list[int]:
    """Return the indices of a popular item and a less popular one, for Figure 5.

    They are the paper's two films, if the titles name both. Otherwise, among the items that are
    rated in the oldest age bin, they are the most rated and the median one.
    """
    log = data.log
    item_by_title = {titles.get(item_id): item for item, item_id in enumerate(log.item_ids)}
    if all(title in item_by_title for title in _PAPER_FILMS):
        return [item_by_title[title] for title in _PAPER_FILMS]
    old_items = np.unique(log.item[data.period_bin == data.period_bin.max()])
    n_ratings = np.bincount(log.item)[old_items]
    by_popularity = old_items[np.argsort(-n_ratings, kind="stable")]
    return [int(by_popularity[0]), int(by_popularity[len(by_popularity) // 2])]


def rows_at_every_age(data: SplitLog, item: int) -> Log:
    """Return an unrated row for each user and each age bin that the item reaches within the log."""
    log = data.log
    timeline = data.timeline
    times = timeline.birth[item] + timeline.edges + _PAST_THE_EDGE
    times = times[times <= timeline.last_seen.max()]
    users = np.tile(np.arange(log.n_users), len(times))
    items = np.full(len(users), item)
    return Log(users, items, log.user_ids, log.item_ids, time=np.repeat(times, log.n_users))
