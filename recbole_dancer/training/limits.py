"""Logs on which a model cannot be trained. docs/reference/limits.md lists every limit."""

import numpy as np

from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.errors import SettingsError
from recbole_dancer.models.description import ModelDescription
from recbole_dancer.settings import Settings
from recbole_dancer.training.resolving import check_labels

MAX_PARAMETERS = 1_000_000_000
MAX_DENSE_ITEMS = 20_000
MAX_LISTED_ITEMS = 2_000_000


def check_can_train(spec: ModelDescription, settings: Settings, data: SplitLog) -> None:
    """Refuse at once what would exhaust the memory, never end, or have nothing to learn."""
    log, catalogue = data.log, data.side_information.items
    if spec.inverts_item_matrix and log.n_items > MAX_DENSE_ITEMS:
        raise SettingsError(
            f"{spec.name} inverts an items x items matrix, and its limit is "
            f"{MAX_DENSE_ITEMS:,} items. Filter with item_inter_num_interval."
        )
    is_ranker = spec.model_class is not None and "rating" not in spec.tasks
    if is_ranker and max(log.n_items, len(catalogue.ids) if catalogue else 0) > MAX_LISTED_ITEMS:
        raise SettingsError(
            f"{spec.name} scores every item for each list, and its limit is {MAX_LISTED_ITEMS:,} "
            "items. Filter with item_inter_num_interval, or shorten the catalogue."
        )
    if (log.n_users + log.n_items) * (settings.embedding_size or 0) > MAX_PARAMETERS:
        raise SettingsError(
            f"embedding_size={settings.embedding_size} for {log.n_users:,} users and "
            f"{log.n_items:,} items is past the limit of {MAX_PARAMETERS:,} parameters. Lower it."
        )
    if settings.task == "ranking" and log.n_items < 2:
        raise SettingsError("The log has one item, so there is nothing to rank.")
    if settings.task == "rating" and (log.rating is None or np.ptp(log.rating) == 0):
        if log.stars is not None:
            raise SettingsError(f"threshold={settings.threshold} gives all rows one label.")
        raise SettingsError("The log's ratings are missing or all equal. Use task=ranking.")
    check_labels(spec, settings, data.has_labels)
    if spec.reads_sequences and data.given_sequences is None:
        if log.time is None:
            raise needs_times(spec)
        if not data.split.by_time:
            raise SettingsError(
                f"{spec.name} learns from sequences, so it needs a split by time: "
                "eval_args: {order: TO}, or a test file of later rows."
            )


def needs_times(spec: ModelDescription) -> SettingsError:
    return SettingsError(
        f"{spec.name} learns from sequences, so it needs times, and this log has none. See "
        "--time-column, or choose another model."
    )
