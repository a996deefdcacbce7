"""Refusing logs on which a model cannot be trained. docs/reference/limits.md lists every limit."""

import numpy as np

from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.errors import SettingsError
from recbole_dancer.models.description import ModelDescription
from recbole_dancer.settings import Settings
from recbole_dancer.training.resolving import check_labels

MAX_PARAMETERS = 1_000_000_000
MAX_DENSE_ITEMS = 20_000
MAX_LISTED_ITEMS = 2_000_000


def check_can_train(description: ModelDescription, settings: Settings, data: SplitLog) -> None:
    """Raise `SettingsError` if a fit would exhaust memory, never end, or have nothing to learn."""
    _check_size(description, settings, data)
    _check_something_to_learn(settings, data)
    check_labels(description, settings, data.has_labels)
    if description.reads_sequences and data.given_sequences is None:
        if data.log.time is None:
            raise needs_times(description)
        if not data.split.by_time:
            raise SettingsError(
                f"{description.name} learns from sequences, so it needs a split by time: "
                "eval_args: {order: TO}, or a test file of later rows."
            )


def needs_times(description: ModelDescription) -> SettingsError:
    """Return the error for a sequence model on a log without times."""
    return SettingsError(
        f"{description.name} learns from sequences, so it needs times, and this log has none. See "
        "--time-column, or choose another model."
    )


def _check_size(description: ModelDescription, settings: Settings, data: SplitLog) -> None:
    """Raise `SettingsError` if the log has too many users or items for this model."""
    log = data.log
    if description.inverts_item_matrix and log.n_items > MAX_DENSE_ITEMS:
        raise SettingsError(
            f"{description.name} inverts an items x items matrix, and its limit is "
            f"{MAX_DENSE_ITEMS:,} items. Filter with item_inter_num_interval."
        )
    catalogue = data.side_information.items
    n_listable_items = max(log.n_items, len(catalogue.ids) if catalogue else 0)
    is_our_ranker = description.model_class is not None and "rating" not in description.tasks
    if is_our_ranker and n_listable_items > MAX_LISTED_ITEMS:
        raise SettingsError(
            f"{description.name} scores every item for each list, and its limit is "
            f"{MAX_LISTED_ITEMS:,} items. Filter with item_inter_num_interval, or shorten the "
            "catalogue."
        )
    if (log.n_users + log.n_items) * (settings.embedding_size or 0) > MAX_PARAMETERS:
        raise SettingsError(
            f"embedding_size={settings.embedding_size} for {log.n_users:,} users and "
            f"{log.n_items:,} items is past the limit of {MAX_PARAMETERS:,} parameters. Lower it."
        )


def _check_something_to_learn(settings: Settings, data: SplitLog) -> None:
    """Raise `SettingsError` if there is one item to rank, or one value of rating to predict."""
    log = data.log
    if settings.task == "ranking" and log.n_items < 2:
        raise SettingsError("The log has one item, so there is nothing to rank.")
    if settings.task == "rating" and (log.rating is None or np.ptp(log.rating) == 0):
        if log.stars is not None:
            raise SettingsError(f"threshold={settings.threshold} gives all rows one label.")
        raise SettingsError("The log's ratings are missing or all equal. Use task=ranking.")
