"""A fitted BayesTMTF and its predictions. NumPy is all that a saved model needs.

The arrays describe standardised ratings, and a vector is (offset, factors...). The chain of draws
is cut into a few stretches, each with its own mean vectors, and a prediction averages over them.
Predictions are not clipped to the rating scale.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.state import stored_as

_PERIOD_BITS = 34  # the low bits of a cell's key
_BLOCK_SIZE = 4_096  # rows or items that are scored at once


class CalendarTerm(NamedTuple):
    """A family of offsets, with one cell for each owner and period of calendar time."""

    owner: Literal["all", "user", "item"]
    period_seconds: int

    def cell_keys(self, user: Ints, item: Ints, time: Floats | float) -> Ints:
        """Return the integer key of each row's (owner, period) cell. The arguments broadcast.

        A time of NaN gets a period that no log has.
        """
        owner = {"all": np.zeros(1, np.int64), "user": user, "item": item}[self.owner]
        max_period = 2 ** (_PERIOD_BITS - 1) - 1
        period = np.floor(np.asarray(time, np.float64) / self.period_seconds)
        period = np.where(np.isnan(period), -max_period - 1, period.clip(-max_period, max_period))
        return (owner.astype(np.int64) << _PERIOD_BITS) + period.astype(np.int64)


# For each owner, coarse comes before fine. Saved models rely on these names and periods.
CALENDAR_TERMS = {
    "day": CalendarTerm("all", 86_400),
    "user_day": CalendarTerm("user", 86_400),
    "user_hour": CalendarTerm("user", 3_600),
    "item_year": CalendarTerm("item", 365 * 86_400),
    "user_five_minutes": CalendarTerm("user", 300),
    "user_minute": CalendarTerm("user", 60),
}


class MeanAndVariance(NamedTuple):
    mean: Floats
    variance: Floats


class Prediction(NamedTuple):
    mean: Floats
    std: Floats


@dataclass(frozen=True)
class VectorPosterior:
    """The vectors of all users, of all items, or of all age bins."""

    means: Floats  # (n, stretches, 1 + factors)
    variance: Floats  # (n, 1 + factors), within a stretch


@dataclass(frozen=True)
class CalendarPosterior:
    """The offsets of one calendar term, for the cells that have training rows."""

    keys: Ints  # sorted
    mean: Floats
    variance: Floats
    prior_variance: Floats  # a scalar

    def look_up(self, keys: Ints) -> MeanAndVariance:
        """Return the offsets of these cells. A cell without training rows gets the prior."""
        cell = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        is_known = self.keys[cell] == keys
        return MeanAndVariance(
            mean=np.where(is_known, self.mean[cell], 0),
            variance=np.where(is_known, self.variance[cell], self.prior_variance),
        )


@dataclass(frozen=True)
class CalendarPosteriors:
    """One field for each of the `CALENDAR_TERMS`, which is None if the fit left that term out."""

    day: CalendarPosterior | None = stored_as("day_", default=None)
    user_day: CalendarPosterior | None = stored_as("user_day_", default=None)
    user_hour: CalendarPosterior | None = stored_as("user_hour_", default=None)
    item_year: CalendarPosterior | None = stored_as("item_year_", default=None)
    user_five_minutes: CalendarPosterior | None = stored_as("user_five_minutes_", default=None)
    user_minute: CalendarPosterior | None = stored_as("user_minute_", default=None)


@dataclass(frozen=True)
class TagPosterior:
    """How much higher each user rates the items that have each tag."""

    user_offsets: Floats = stored_as("tastes")  # (users, tags)
    item_has_tag: Mask = stored_as("has_tag")  # (items, tags)


@dataclass(frozen=True)
class Posterior:
    """The posterior of BayesTMTF. Times are in Unix seconds, and None stands for unknown."""

    centre: Floats  # two scalars: a rating is `centre + scale * the standardised rating`
    scale: Floats
    stretch_shares: Floats  # the share of the draws that is in each stretch
    user_noise: Floats  # a row's noise variance is its user's entry times its item's
    item_noise: Floats
    users: VectorPosterior = stored_as("user_")
    items: VectorPosterior = stored_as("item_")
    ages: VectorPosterior = stored_as("age_")
    calendar: CalendarPosteriors = stored_as("")
    tags: TagPosterior | None = stored_as("", default=None)  # if items have features

    def predict(self, user: Ints, item: Ints, age: Ints, time: Floats | None) -> Prediction:
        """Return each row's predictive mean and standard deviation, which includes the noise."""
        mean = np.empty(len(user))
        variance = np.empty(len(user))
        for rows in _blocks(len(user)):
            mean[rows], variance[rows] = self._tmtf_with_noise(user[rows], item[rows], age[rows])
            mean[rows] += self._tag_offsets(user[rows], item[rows])
        for offset in self._calendar_offsets(user, item, time):
            mean += offset.mean
            variance += offset.variance
        return Prediction(self._to_ratings(mean), self.scale * np.sqrt(variance))

    def predict_mean(self, user: Ints, item: Ints, age: Ints, time: Floats | None) -> Floats:
        """Return each row's predictive mean, at less cost than `predict`."""
        mean = np.empty(len(user))
        for rows in _blocks(len(user)):
            item_vectors = self._aged_item_vectors(item[rows], age[rows])
            scores = _scores_by_stretch(self.users.means[user[rows]], item_vectors)
            mean[rows] = scores @ self.stretch_shares + self._tag_offsets(user[rows], item[rows])
        for offset in self._calendar_offsets(user, item, time):
            mean += offset.mean
        return self._to_ratings(mean)

    def predict_all_items(self, users: Ints, item_ages: Ints, time: float | None) -> Floats:
        """Return the (users, items) predictive means at one time. Item i is in `item_ages[i]`."""
        shares = self.stretch_shares
        n_items = len(item_ages)
        user_vectors = self.users.means[users]
        # With the stretches side by side, one product also averages over them.
        user_factors = concatenated_factors(user_vectors * shares[:, None].astype(np.float32))
        scores = np.empty((len(users), n_items))
        for items in _blocks(n_items):
            item_vectors = self._aged_item_vectors(items, item_ages[items])
            item_offsets = item_vectors[:, :, 0] @ shares
            scores[:, items] = user_factors @ concatenated_factors(item_vectors).T + item_offsets
            if self.tags is not None:
                scores[:, items] += self.tags.user_offsets[users] @ self.tags.item_has_tag[items].T
        scores += (user_vectors[:, :, 0] @ shares)[:, None]
        for offset in self._calendar_offsets(users[:, None], np.arange(n_items), time):
            scores += offset.mean
        return self._to_ratings(scores)

    def _tmtf_with_noise(self, user: Ints, item: Ints, age: Ints) -> MeanAndVariance:
        """Return the mean and variance of b_u + b_i + b_t + p_u . (q_i + a_t) + noise, by row."""
        user_vectors = self.users.means[user]
        item_vectors = self._aged_item_vectors(item, age)
        scores = _scores_by_stretch(user_vectors, item_vectors)
        mean = scores @ self.stretch_shares

        user_variance = self.users.variance[user]
        item_variance = self.items.variance[item] + self.ages.variance[age]
        by_stretch = _variance_by_stretch(user_vectors, item_vectors, user_variance, item_variance)
        between_stretches = np.square(scores - mean[:, None]) @ self.stretch_shares
        within_stretches = by_stretch @ self.stretch_shares
        noise = self.user_noise[user] * self.item_noise[item]
        return MeanAndVariance(mean, between_stretches + within_stretches + noise)

    def _aged_item_vectors(self, item: Ints | slice, age: Ints) -> Floats:
        """Return (b_i + b_t, q_i + a_t), with the shape (rows, stretches, 1 + factors)."""
        return self.items.means[item] + self.ages.means[age]

    def _tag_offsets(self, user: Ints, item: Ints) -> Floats | float:
        """Return, for each row, the sum of the user's offsets for the item's tags."""
        if self.tags is None:
            return 0.0
        return self.tags.user_offsets[user].sum(axis=1, where=self.tags.item_has_tag[item])

    def _calendar_offsets(
        self, user: Ints, item: Ints, time: Floats | float | None
    ) -> Iterator[MeanAndVariance]:
        """Yield each calendar term's offsets for these rows. The arguments broadcast."""
        if time is None:
            time = np.nan
        for name, term in CALENDAR_TERMS.items():
            offsets = getattr(self.calendar, name)
            if offsets is not None:
                yield offsets.look_up(term.cell_keys(user, item, time))

    def _to_ratings(self, scores: Floats) -> Floats:
        """Convert standardised scores to the ratings' scale in place, and return them."""
        scores *= self.scale
        scores += self.centre
        return scores


def concatenated_factors(vectors: Floats) -> Floats:
    """Drop the offsets of (n, stretches, 1 + factors) vectors, and join the stretches' factors."""
    n_vectors, n_stretches, width = vectors.shape
    return vectors[:, :, 1:].reshape(n_vectors, n_stretches * (width - 1))


def _scores_by_stretch(user_vectors: Floats, item_vectors: Floats) -> Floats:
    """Return the (rows, stretches) sums of both offsets and the dot product of the factors."""
    products = np.einsum("rsk,rsk->rs", user_vectors[:, :, 1:], item_vectors[:, :, 1:])
    return user_vectors[:, :, 0] + item_vectors[:, :, 0] + products


def _variance_by_stretch(
    user_vectors: Floats, item_vectors: Floats, user_variance: Floats, item_variance: Floats
) -> Floats:
    """Return the (rows, stretches) variance of each score, taking coordinates as independent."""
    p = user_vectors[:, :, 1:]
    q = item_vectors[:, :, 1:]
    p_variance = user_variance[:, None, 1:]
    q_variance = item_variance[:, None, 1:]
    product_variance = p**2 * q_variance + (q**2 + q_variance) * p_variance
    offset_variance = user_variance[:, :1] + item_variance[:, :1]
    return offset_variance + product_variance.sum(axis=2)


def _blocks(length: int) -> Iterator[slice]:
    """Yield consecutive slices that cover this length, each small enough to score at once."""
    for start in range(0, length, _BLOCK_SIZE):
        yield slice(start, min(start + _BLOCK_SIZE, length))
