"""A few of the saved model's lists, for a reader to judge by eye."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from typing_extensions import TypedDict

from recbole_dancer.data.ages import latest_per_group
from recbole_dancer.data.log import Log
from recbole_dancer.errors import LogError
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.io.readers.features import read_titles
from recbole_dancer.serving.recommender import Recommender, lists_without_notices

_USERS, _ITEMS = 3, 5
_LATEST_USERS = 200


class ExampleList(TypedDict):
    """Titles, or ids where there are none."""

    user: str
    latest: list[str]
    recommended: list[str]


def titles_of(opened: Experiment) -> dict[str, str]:
    """From the catalogue, or else from a dataset's own file of items if that has titles."""
    if (catalogue := opened.data.side_information.items) and catalogue.titles:
        return catalogue.titles
    if opened.dataset is None:
        return {}
    items = Path(opened.dataset.dataset_path, f"{opened.dataset.dataset_name}.item")
    try:
        return read_titles(items) if items.is_file() else {}
    except LogError:
        return {}


def example_lists(
    model: Recommender, log: Log, titles: Mapping[str, str], seed: int
) -> list[ExampleList]:
    """For users drawn at random from those seen last, and not for those whose lists look best."""
    log = log.take(log.is_positive)
    time = log.time_or_zero
    has_history = np.bincount(log.user, minlength=log.n_users) >= _ITEMS
    recent = np.lexsort((latest_per_group(log.user, time, log.n_users), has_history))[
        -_LATEST_USERS:
    ]
    recent = recent[has_history[recent] == has_history.any()]
    examples = []
    for user in np.random.default_rng(seed).permutation(recent)[:_USERS]:
        rows = np.flatnonzero(log.user == user)
        had = dict.fromkeys(log.item_ids[log.item[rows[np.argsort(-time[rows], kind="stable")]]])
        name = str(log.user_ids[user])
        top = lists_without_notices(model, [name], _ITEMS)["item"]
        examples.append(
            ExampleList(
                user=name,
                latest=[titles.get(item, item) for item in had][:_ITEMS],
                recommended=[titles.get(item, item) for item in top],
            )
        )
    return examples
