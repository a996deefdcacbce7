"""The fields that the plugin adds to a RecBole dataset, and helpers for RecBole's tensors."""

from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction

from recbole_dancer.arrays import Ints, Texts
from recbole_dancer.plugin.repairs.loading import PADDING_TOKEN

# Of every interaction.
ROW = "log_row"  # Its index in the log.
ITEM_AGE = "item_age"  # In `age_unit`.
AGE_BIN = "age_bin"  # The same as PERIOD. Saved models read it.
PERIOD = "period"  # The t of the models, from 0.

# Of training interactions.
WEIGHT = "train_weight"  # The weights have a mean of 1.
PROPENSITY = "train_propensity"  # Only for a user's class that applies the weights itself.

# Times of items, of users and of full-sort batches, as Unix seconds in float64.
ITEM_BIRTH = "item_birth"
USER_FIRST_SEEN = "user_first_seen"
USER_LAST_SEEN = "user_last_seen"
QUERY_TIME = "query_time"


def select(interaction: Interaction, rows: torch.Tensor | Ints) -> Interaction:
    """Return `interaction[rows]`, without RecBole's detour through a Python list."""
    index = torch.as_tensor(rows)
    columns = interaction.interaction
    return Interaction({field: values.index_select(0, index) for field, values in columns.items()})


def set_tokens(dataset: Any, field: str, ids: Texts) -> None:
    """Number a token field's values from 1 in the order of `ids`. The padding gets index 0."""
    tokens = np.array([PADDING_TOKEN, *ids])
    dataset.field2id_token[field] = tokens
    dataset.field2token_id[field] = {token: index for index, token in enumerate(tokens)}
