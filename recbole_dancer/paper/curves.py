"""What the paper's five figures plot: counts and means per age bin."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from typing_extensions import TypedDict

from recbole_dancer.data.ages import Timeline
from recbole_dancer.data.log import Log
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.durations import SECONDS
from recbole_dancer.paper.simulation.paper_world import mean_by_age

PAPER_FILMS = ("Mad Max (1979)", "Kid in King Arthur's Court, A (1995)")


Curve: TypeAlias = Sequence[float | None]  # None where there is no row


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


def profile(timeline: Timeline, rows: Log) -> AgeProfile:
    """Figures 1 to 3: the number of ratings and their mean."""
    assert rows.rating is not None
    count = np.bincount(timeline.age_bin(rows), minlength=len(timeline.bins))
    return {"count": count.tolist(), "mean": mean_by_age(timeline, rows, rows.rating).tolist()}


def bin_labels(timeline: Timeline) -> list[str]:
    edges = [f"{edge:g}" for edge in timeline.bins]
    return [*map("{}\N{EN DASH}{}".format, edges, edges[1:]), f"{edges[-1]}+"]


def showcase_items(data: SplitLog, titles: Mapping[str, str]) -> list[int]:
    """Figure 5's popular and less popular item: the paper's films, if the titles name both.

    Otherwise, among the items rated in the oldest bin, the most rated and the median one.
    """
    log = data.log
    by_title = {titles.get(item_id): item for item, item_id in enumerate(log.item_ids)}
    if all(title in by_title for title in PAPER_FILMS):
        return [by_title[title] for title in PAPER_FILMS]
    old = np.unique(log.item[data.age_bin == data.age_bin.max()])
    ranked = old[np.argsort(-np.bincount(log.item)[old], kind="stable")]
    return [int(ranked[0]), int(ranked[len(ranked) // 2])]


def at_every_age(data: SplitLog, item: int) -> Log:
    """A row for each user and each age bin that the item reaches within the log."""
    log, timeline = data.log, data.timeline
    # A moment past the edge, so that rounding cannot tip a row into the bin before.
    time = timeline.birth[item] + timeline.edges + 1e-3 * SECONDS["hour"]
    time = time[time <= timeline.last_seen.max()]
    user = np.tile(np.arange(log.n_users), len(time))
    items = np.full(len(user), item)
    return Log(user, items, log.user_ids, log.item_ids, time=np.repeat(time, log.n_users))
