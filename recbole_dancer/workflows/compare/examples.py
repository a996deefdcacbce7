"""A few of the saved model's lists, for a reader to judge by eye."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from typing_extensions import TypedDict

from recbole_dancer.arrays import Ints
from recbole_dancer.data.ages import latest_per_group
from recbole_dancer.data.log import Log
from recbole_dancer.errors import LogError
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.io.readers.features import read_titles
from recbole_dancer.serving.recommender import Recommender, lists_without_notices

_N_EXAMPLES = 3
_LIST_LENGTH = 5
_N_RECENT_USERS = 200  # from whom the examples are drawn


class ExampleList(TypedDict):
    """One user's latest items and recommendations, by title, or by id where there is none."""

    user: str
    latest: list[str]
    recommended: list[str]


def item_titles(experiment: Experiment) -> dict[str, str]:
    """Return the items' titles by id, from the catalogue or else a RecBole dataset's .item file."""
    catalogue = experiment.data.side_information.items
    if catalogue and catalogue.titles:
        return catalogue.titles
    dataset = experiment.dataset
    if dataset is None:
        return {}
    item_file = Path(dataset.dataset_path, f"{dataset.dataset_name}.item")
    try:
        return read_titles(item_file) if item_file.is_file() else {}
    except LogError:
        return {}


def example_lists(
    model: Recommender, log: Log, titles: Mapping[str, str], seed: int
) -> list[ExampleList]:
    """Return the latest items and the recommendations of a few recently active users.

    The users are drawn at random, so the examples do not flatter the model.
    """
    positives = log.take(log.is_positive)
    users = np.random.default_rng(seed).permutation(_recent_users(positives))[:_N_EXAMPLES]
    examples = []
    for user in users:
        user_id = str(positives.user_ids[user])
        latest_ids = _seen_item_ids(positives, user)[:_LIST_LENGTH]
        recommended_ids = lists_without_notices(model, [user_id], _LIST_LENGTH)["item"]
        examples.append(
            ExampleList(
                user=user_id,
                latest=[titles.get(item_id, item_id) for item_id in latest_ids],
                recommended=[titles.get(item_id, item_id) for item_id in recommended_ids],
            )
        )
    return examples


def _recent_users(log: Log) -> Ints:
    """Return the most recently active users: only those with several interactions, if any have."""
    has_history = np.bincount(log.user, minlength=log.n_users) >= _LIST_LENGTH
    last_active = latest_per_group(log.user, log.time_or_zero, log.n_users)
    users = np.lexsort((last_active, has_history))[-_N_RECENT_USERS:]
    return users[has_history[users]] if has_history.any() else users


def _seen_item_ids(log: Log, user: int) -> list[str]:
    """Return the ids of a user's distinct items, the latest first."""
    rows = np.flatnonzero(log.user == user)
    latest_first = rows[np.argsort(-log.time_or_zero[rows], kind="stable")]
    return list(dict.fromkeys(log.item_ids[log.item[latest_first]]))
