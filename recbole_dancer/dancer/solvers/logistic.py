"""Factor models of a yes-or-no outcome, fitted by Adagrad to the paper's Equations 12 and 13."""

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.compiled import kernel
from recbole_dancer.dancer.scores import Form, initial_parameters, score_in_blocks
from recbole_dancer.dancer.solvers.als_kernels import ADD, AGE_MODES, MULTIPLY

_f32 = np.float32
_RATE = 0.3


class LogisticFactors:
    """logit = score(user, item, age) + slope * covariate.

    Every form gets user, item and global offsets here: two of the factors could play that part,
    but the penalty would then pull rare events toward a chance of one half.
    """

    def __init__(
        self,
        form: Form,
        shape: tuple[int, int, int],
        size: int,
        logit: float,
        reg: float,
        seed: int,
    ) -> None:
        self.form = Form(form.age_factors, offsets=True, age_offsets=form.age_offsets)
        everyone = np.ones(shape[0], bool), np.ones(shape[1], bool)
        self.theta = initial_parameters(self.form, *everyone, shape[2], size, logit, seed)
        self.theta["slope"] = np.zeros(1, _f32)
        self._reg = reg
        # Adagrad's sums of squared gradients: a row's factors share one, its offset has another.
        self._history = tuple(np.ones((n, 2), _f32) for n in (*shape, 1))

    def logit(self, user: Ints, item: Ints, age: Ints, covariate: Floats) -> Floats:
        scores = score_in_blocks(self.form, self.theta, user, item, age)
        return scores + self.theta["slope"] * covariate

    def move_toward(self, other: "LogisticFactors", share: float) -> None:
        for name, values in self.theta.items():
            values += _f32(share) * (other.theta[name] - values)

    def learn(
        self, user: Ints, item: Ints, age: Ints, covariate: Floats, outcome: Mask,
        shift: float, share: float,
    ) -> None:  # fmt: skip
        """One pass over shuffled examples that make up `share` of an epoch.

        `shift` is added to every logit, to correct for sampling the negatives.
        """
        theta = self.theta
        penalties = tuple(
            (self._reg * share / np.maximum(np.bincount(ids, minlength=len(sums)), 1)).astype(_f32)
            for ids, sums in zip((user, item, age), self._history, strict=False)
        )
        _adagrad_pass(
            user, item, age, covariate, outcome, _f32(shift + theta["offset"][0]),
            (theta["user_factors"], theta["item_factors"], theta["age_factors"]),
            (theta["user_offsets"], theta["item_offsets"], theta["age_offsets"], theta["slope"]),
            penalties, self._history, AGE_MODES[self.form.age_factors], self.form.age_offsets,
        )  # fmt: skip


@kernel
def _adagrad_pass(
    user: Ints, item: Ints, age: Ints, covariate: Floats, outcome: Mask, base: np.float32,
    factors: tuple[Floats, ...], offsets: tuple[Floats, ...], penalties: tuple[Floats, ...],
    history: tuple[Floats, ...], mode: int, learn_age_offsets: bool,
) -> None:  # fmt: skip
    p, q, a = factors
    b_user, b_item, b_age, slope = offsets
    reg_user, reg_item, reg_age = penalties
    h_user, h_item, h_age, h_slope = history
    size, rate = p.shape[1], _f32(_RATE)
    add, multiply = _f32(mode == ADD), _f32(mode == MULTIPLY)
    keep = _f32(1) - multiply
    for n in range(len(user)):
        u, i, t = user[n], item[n], age[n]
        logit = base + b_user[u] + b_item[i] + b_age[t] + slope[0] * covariate[n]
        for k in range(size):
            logit += p[u, k] * (q[i, k] * (keep + multiply * a[t, k]) + add * a[t, k])
        error = _f32(1) / (_f32(1) + np.exp(-min(max(logit, _f32(-30)), _f32(30))))
        error -= _f32(outcome[n])

        step_p, step_q = rate / np.sqrt(h_user[u, 0]), rate / np.sqrt(h_item[i, 0])
        step_a = rate / np.sqrt(h_age[t, 0]) * (add + multiply)
        sum_p = sum_q = sum_a = _f32(0)
        l2_p, l2_q, l2_a = reg_user[u], reg_item[i], reg_age[t]
        for k in range(size):
            p_k, q_k, a_k = p[u, k], q[i, k], a[t, k]
            scale = keep + multiply * a_k
            grad_p = error * (q_k * scale + add * a_k) + l2_p * p_k
            grad_q = error * p_k * scale + l2_q * q_k
            grad_a = error * p_k * (add + multiply * q_k) + l2_a * (a_k - multiply)
            p[u, k], q[i, k] = p_k - step_p * grad_p, q_k - step_q * grad_q
            a[t, k] = a_k - step_a * grad_a
            sum_p += grad_p * grad_p
            sum_q += grad_q * grad_q
            sum_a += grad_a * grad_a
        h_user[u, 0] += sum_p / _f32(size)
        h_item[i, 0] += sum_q / _f32(size)
        h_age[t, 0] += sum_a

        squared = error * error
        h_user[u, 1] += squared
        h_item[i, 1] += squared
        h_age[t, 1] += squared
        h_slope[0, 1] += squared * covariate[n] * covariate[n]
        # Offsets are few and well determined, so they bear a tenth of the penalty.
        b_user[u] -= rate * (error + _f32(0.1) * l2_p * b_user[u]) / np.sqrt(h_user[u, 1])
        b_item[i] -= rate * (error + _f32(0.1) * l2_q * b_item[i]) / np.sqrt(h_item[i, 1])
        slope[0] -= rate * error * covariate[n] / np.sqrt(h_slope[0, 1])
        if learn_age_offsets:
            b_age[t] -= rate * error / np.sqrt(h_age[t, 1])
