"""The fields that the plugin adds to a RecBole dataset."""

import torch
from recbole.data.interaction import Interaction

from recbole_dancer.arrays import Ints

ROW = "log_row"  # an interaction's place in the log
ITEM_AGE = "item_age"  # in age units
AGE_BIN = "age_bin"  # from 0
WEIGHT = "train_weight"  # training rows only; mean 1
PROPENSITY = "train_propensity"  # training rows of a user's model that applies weights itself
ITEM_BIRTH = "item_birth"  # this and the rest are float64 Unix seconds
USER_FIRST_SEEN = "user_first_seen"
USER_LAST_SEEN = "user_last_seen"
QUERY_TIME = "query_time"  # in full-sort batches: when the user asks


def select(interaction: Interaction, rows: torch.Tensor | Ints) -> Interaction:
    """Return `interaction[rows]`, without RecBole's detour through a Python list."""
    index = torch.as_tensor(rows)
    return Interaction({k: v.index_select(0, index) for k, v in interaction.interaction.items()})
