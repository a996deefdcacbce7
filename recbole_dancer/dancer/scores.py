"""The score functions of the paper's Sections 7.1 and 8.1, for NumPy arrays and torch tensors.

MF      p_u . q_i          + b + b_u + b_i
TMF     p_u . q_i          + b + b_u + b_i + b_t
TTF     p_u . (q_i * a_t)
TTF++   p_u . (q_i + a_t)
TMTF    p_u . (q_i + a_t)  + b + b_u + b_i + b_t
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask

Tensor: TypeAlias = Any  # a NumPy array or a torch tensor
Parameters: TypeAlias = Mapping[str, Tensor]
Take: TypeAlias = Callable[[Tensor, Tensor], Tensor]

# Near a score of 0, this many times the log loss curves as squared error does.
LOG_LOSS_SCALE = 8

_BLOCK = 1 << 14


@dataclass(frozen=True)
class Form:
    """Which terms a model learns. The offsets that it does not learn stay zero."""

    age_factors: Literal["none", "add", "multiply"]
    offsets: bool
    age_offsets: bool

    @property
    def knows_age(self) -> bool:
        return self.age_offsets or self.age_factors != "none"

    @property
    def learned(self) -> list[str]:
        return [
            *("user_factors", "item_factors"),
            *(["age_factors"] if self.age_factors != "none" else []),
            *(["offset", "user_offsets", "item_offsets"] if self.offsets else []),
            *(["age_offsets"] if self.age_offsets else []),
        ]


SCORE_FUNCTIONS = {
    "MF": Form("none", offsets=True, age_offsets=False),
    "TMF": Form("none", offsets=True, age_offsets=True),
    "TTF": Form("multiply", offsets=False, age_offsets=False),
    "TTF++": Form("add", offsets=False, age_offsets=False),
    "TMTF": Form("add", offsets=True, age_offsets=True),
}


def _take(table: Tensor, rows: Tensor) -> Tensor:
    return table.take(rows, axis=0)


def item_terms(
    form: Form, theta: Parameters, item: Tensor, age: Tensor, take: Take = _take
) -> tuple[Tensor, Tensor]:
    """Each item's vector (n, d) and offset (n,) at the given age."""
    vector = take(theta["item_factors"], item)
    if form.age_factors == "add":
        vector = vector + take(theta["age_factors"], age)
    elif form.age_factors == "multiply":
        vector = vector * take(theta["age_factors"], age)
    offset = take(theta["item_offsets"], item) + take(theta["age_offsets"], age)
    return vector, offset + theta["offset"]


def score(
    form: Form, theta: Parameters, user: Tensor, item: Tensor, age: Tensor, take: Take = _take
) -> Tensor:
    """One score for each (user, item, age) row."""
    vector, offset = item_terms(form, theta, item, age, take)
    affinity = (take(theta["user_factors"], user) * vector).sum(-1)
    return affinity + take(theta["user_offsets"], user) + offset


def score_all(
    form: Form, theta: Parameters, users: Tensor, items: Tensor, ages: Tensor, take: Take = _take
) -> Tensor:
    """(users, items) scores, each item at its own age."""
    vector, offset = item_terms(form, theta, items, ages, take)
    affinity = take(theta["user_factors"], users) @ vector.T
    affinity += take(theta["user_offsets"], users)[:, None]  # in place, as the table is large
    affinity += offset
    return affinity


def score_in_blocks(form: Form, theta: Parameters, user: Ints, item: Ints, age: Ints) -> Floats:
    """`score` on any number of rows, without holding all their vectors at once."""
    scores = np.empty(len(user), dtype=np.float32)
    for start in range(0, len(user), _BLOCK):
        rows = slice(start, start + _BLOCK)
        scores[rows] = score(form, theta, user[rows], item[rows], age[rows])
    return scores


def sigmoid(logit: Tensor) -> Tensor:
    return 1 / (1 + math.e ** -logit.clip(-80, 80))


def logit(chance: Tensor) -> Floats:
    chance = np.clip(chance, 1e-6, 1 - 1e-6)
    return np.log(chance / (1 - chance))


def finished(theta: Parameters, scores: Tensor, user: Tensor, item: Tensor) -> Tensor:
    """Predictions: chances, if the model was fitted to labels.

    A model without offsets has nothing to say of an unseen id, so the item's mean stands in.
    """
    if "logistic" in theta:
        scores = sigmoid(scores)
    if "item_means" not in theta:
        return scores
    known = theta["user_known"][user] * theta["item_known"][item]
    return known * scores + (1 - known) * theta["item_means"][item]


def initial_parameters(
    form: Form, user_known: Mask, item_known: Mask, n_ages: int, size: int, mean: float, seed: int
) -> dict[str, Floats]:
    """Small random factors whose scores start near `mean`. Ids without rows start at zero."""
    rng = np.random.default_rng(seed)
    users = rng.normal(0, 0.03, (len(user_known), size))
    items = rng.normal(0, 0.03, (len(item_known), size))
    ages = np.full((n_ages, size), 1.0 if form.age_factors == "multiply" else 0.0)
    if not form.offsets:  # the first factor has to carry the mean
        users[:, 0] += np.sqrt(abs(mean))
        (ages if form.age_factors == "add" else items)[:, 0] += np.sign(mean) * np.sqrt(abs(mean))
    theta = {
        "user_factors": users * user_known[:, None],
        "item_factors": items * item_known[:, None],
        "age_factors": ages,
        "user_offsets": np.zeros(len(user_known)),
        "item_offsets": np.zeros(len(item_known)),
        "age_offsets": np.zeros(n_ages),
        "offset": np.full(1, mean if form.offsets else 0.0),
    }
    return {name: values.astype(np.float32) for name, values in theta.items()}
