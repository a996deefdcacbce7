"""Factor models of a yes-or-no outcome, fitted by Adagrad to the paper's Equations 12 and 13."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.compiled import kernel
from recbole_dancer.dancer.scores import ScoreFunction
from recbole_dancer.dancer.solvers.als_kernels import ADD, AGE_MODES, MULTIPLY

_LEARNING_RATE = 0.3
_MAX_LOGIT = 30
_OFFSET_PENALTY_SHARE = 0.1  # offsets are few and well determined

# The columns of a table of Adagrad's sums of squared gradients. An id's factors share one sum.
_FACTORS = 0
_OFFSET = 1


class _Side(NamedTuple):
    """What a pass reads and updates of all users, of all items, or of all ages."""

    factors: Floats
    offsets: Floats
    squared_gradients: Floats  # (ids, 2)
    penalty: Floats  # the share of its L2 weight that each of an id's examples bears


class LogisticFactors:
    """logit = score(user, item, age) + slope * covariate.

    Every score function gets user, item and global offsets here. Two of the factors could play
    that part, but the penalty would then pull rare events toward a chance of one half.
    """

    def __init__(
        self,
        score_function: ScoreFunction,
        shape: tuple[int, int, int],
        n_factors: int,
        base_logit: float,
        reg_weight: float,
        seed: int,
    ) -> None:
        """Start near `base_logit` everywhere. `shape` is (users, items, ages)."""
        n_users, n_items, n_ages = shape
        self._score_function = replace(score_function, has_offsets=True)
        self._theta = self._score_function.initial_parameters(
            np.ones(n_users, bool), np.ones(n_items, bool), n_ages, n_factors, base_logit, seed
        )
        self._slope = np.zeros(1, np.float32)
        self._reg_weight = reg_weight
        self._user_squares = np.ones((n_users, 2), np.float32)
        self._item_squares = np.ones((n_items, 2), np.float32)
        self._age_squares = np.ones((n_ages, 2), np.float32)
        self._slope_squares = np.ones(1, np.float32)

    def logits(self, user: Ints, item: Ints, age: Ints, covariate: Floats) -> Floats:
        scores = self._score_function.score_in_blocks(self._theta, user, item, age)
        return scores + self._slope * covariate

    def move_toward(self, other: "LogisticFactors", share: float) -> None:
        """Move every parameter this share of the way to another model's, in place."""
        for values, target in zip(self._parameters(), other._parameters(), strict=True):
            values += np.float32(share) * (target - values)

    def _parameters(self) -> list[Floats]:
        names = self._score_function.learned_parameters
        return [getattr(self._theta, name) for name in names] + [self._slope]

    def train_batch(
        self,
        user: Ints,
        item: Ints,
        age: Ints,
        *,
        covariate: Floats,
        is_positive: Mask,
        logit_shift: float,
        epoch_share: float,
    ) -> None:
        """Take one Adagrad step for each of these shuffled examples.

        `logit_shift` is added to every logit, to correct for sampling the negatives. The batch is
        `epoch_share` of an epoch, and so bears that share of the penalty.
        """

        def side(ids: Ints, factors: Floats, offsets: Floats, squared_gradients: Floats) -> _Side:
            n_examples = np.maximum(np.bincount(ids, minlength=len(offsets)), 1)
            penalty = (self._reg_weight * epoch_share / n_examples).astype(np.float32)
            return _Side(factors, offsets, squared_gradients, penalty)

        theta = self._theta
        _adagrad_pass(
            user,
            item,
            age,
            covariate,
            is_positive,
            np.float32(logit_shift + theta.offset[0]),
            side(user, theta.user_factors, theta.user_offsets, self._user_squares),
            side(item, theta.item_factors, theta.item_offsets, self._item_squares),
            side(age, theta.age_factors, theta.age_offsets, self._age_squares),
            self._slope,
            self._slope_squares,
            AGE_MODES[self._score_function.age_factors],
            self._score_function.has_age_offsets,
        )


@kernel
def _adagrad_pass(
    user: Ints,
    item: Ints,
    age: Ints,
    covariate: Floats,
    is_positive: Mask,
    base_logit: np.float32,
    users: _Side,
    items: _Side,
    ages: _Side,
    slope: Floats,
    slope_squares: Floats,
    age_mode: int,
    learns_age_offsets: bool,
) -> None:
    """Take one Adagrad step on the penalised log loss for each example in turn, in place."""
    p, b_user, user_squares, user_penalty = users
    q, b_item, item_squares, item_penalty = items
    a, b_age, age_squares, age_penalty = ages
    n_factors = p.shape[1]
    one = np.float32(1)
    rate = np.float32(_LEARNING_RATE)
    max_logit = np.float32(_MAX_LOGIT)
    offset_share = np.float32(_OFFSET_PENALTY_SHARE)
    # These switches are 0 or 1, so that one loop without branches serves every score function:
    # the item's vector is q_i * (plain + multiply * a_t) + add * a_t.
    add = np.float32(age_mode == ADD)
    multiply = np.float32(age_mode == MULTIPLY)
    plain = one - multiply

    for n in range(len(user)):
        u = user[n]
        i = item[n]
        t = age[n]
        logit = base_logit + b_user[u] + b_item[i] + b_age[t] + slope[0] * covariate[n]
        for k in range(n_factors):
            logit += p[u, k] * (q[i, k] * (plain + multiply * a[t, k]) + add * a[t, k])
        probability = one / (one + np.exp(-min(max(logit, -max_logit), max_logit)))
        error = probability - np.float32(is_positive[n])

        # Step the factors.
        rate_p = rate / np.sqrt(user_squares[u, _FACTORS])
        rate_q = rate / np.sqrt(item_squares[i, _FACTORS])
        rate_a = rate / np.sqrt(age_squares[t, _FACTORS]) * (add + multiply)
        l2_p = user_penalty[u]
        l2_q = item_penalty[i]
        l2_a = age_penalty[t]
        squares_p = squares_q = squares_a = np.float32(0)
        for k in range(n_factors):
            p_k = p[u, k]
            q_k = q[i, k]
            a_k = a[t, k]
            age_scale = plain + multiply * a_k
            gradient_p = error * (q_k * age_scale + add * a_k) + l2_p * p_k
            gradient_q = error * p_k * age_scale + l2_q * q_k
            # Age factors that multiply are penalised toward 1, and others toward 0.
            gradient_a = error * p_k * (add + multiply * q_k) + l2_a * (a_k - multiply)
            p[u, k] = p_k - rate_p * gradient_p
            q[i, k] = q_k - rate_q * gradient_q
            a[t, k] = a_k - rate_a * gradient_a
            squares_p += gradient_p * gradient_p
            squares_q += gradient_q * gradient_q
            squares_a += gradient_a * gradient_a
        user_squares[u, _FACTORS] += squares_p / np.float32(n_factors)
        item_squares[i, _FACTORS] += squares_q / np.float32(n_factors)
        age_squares[t, _FACTORS] += squares_a

        # Step the offsets and the slope.
        squared_error = error * error
        user_squares[u, _OFFSET] += squared_error
        item_squares[i, _OFFSET] += squared_error
        age_squares[t, _OFFSET] += squared_error
        slope_squares[0] += squared_error * covariate[n] * covariate[n]
        user_gradient = error + offset_share * l2_p * b_user[u]
        item_gradient = error + offset_share * l2_q * b_item[i]
        b_user[u] -= rate * user_gradient / np.sqrt(user_squares[u, _OFFSET])
        b_item[i] -= rate * item_gradient / np.sqrt(item_squares[i, _OFFSET])
        slope[0] -= rate * error * covariate[n] / np.sqrt(slope_squares[0])
        if learns_age_offsets:
            b_age[t] -= rate * error / np.sqrt(age_squares[t, _OFFSET])
