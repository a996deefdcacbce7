"""ExposureMF, DANCER for clicks. docs/methods/rankers.md describes the model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints, pad_to_width
from recbole_dancer.data.event_store.state import popularity_state
from recbole_dancer.data.event_store.visits import Visits
from recbole_dancer.data.events import Events
from recbole_dancer.data.histories import Histories
from recbole_dancer.errors import SettingsError
from recbole_dancer.models.abilities import HasItemEmbeddings
from recbole_dancer.models.contract import MODELS
from recbole_dancer.models.description import WholeFitSettings
from recbole_dancer.models.search_space import Open, SearchSpace, grids
from recbole_dancer.notices import logger
from recbole_dancer.rankers.base import Forecaster, ForecastSettings, half_life_in

if TYPE_CHECKING:
    from recbole_dancer.data.event_store.log import LiveLog
    from recbole_dancer.models.training_set import LossProperties, TrainingSet
    from recbole_dancer.settings import Settings as RunSettings

UNSEEN = 0.1  # added to a count before its logarithm is taken

_MAX_NEGATIVES, _FEWEST_EPOCHS = 1000, 8
_TYPICAL_ITEMS = 2  # added to every history, so that a short one says less


@dataclass(frozen=True)
class TasteSettings(WholeFitSettings):
    epochs: int = 20
    most_steps: int = 100_000_000
    """A long log gets fewer epochs, down to 8, so that clicks times epochs stay within this."""
    embedding_size: int = 32
    learning_rate: float = 0.1
    reg_weight: float = 0.1
    negatives: int = 8
    """The rivals that are drawn for each click."""
    nearest_share: float = 0.05
    """The share of the rows, around a click, from which `dancer` draws them."""

    def check(self) -> None:
        if not 1 <= self.negatives <= _MAX_NEGATIVES:
            raise SettingsError(f"negatives={self.negatives}: choose from 1 to {_MAX_NEGATIVES}.")
        if not 0 < self.nearest_share <= 1:
            raise SettingsError(f"nearest_share={self.nearest_share}: it is above 0, and up to 1.")
        if self.learning_rate * self.reg_weight >= 1:
            raise SettingsError(
                f"reg_weight={self.reg_weight} would wipe out the factors at each step. It is a "
                "penalty per click here: try 0.1."
            )


@dataclass(frozen=True)
class ExposureSettings(TasteSettings, ForecastSettings):
    forecast_power: float = 1.0
    """How far recent popularity counts against taste."""


def fit_taste(events: Events, data: "TrainingSet", settings: TasteSettings) -> dict[str, Array]:
    """p and q, with exposure taken out as far as the loss says.

    The negatives are drawn as the loss takes items to be exposed. Exposure then cancels from the
    softmax over a click and its negatives, and no weight is needed.
    """
    from recbole_dancer.rankers.solvers.softmax import SoftmaxConfig, fit_softmax

    clicks, differs = events.one_per_pair(events.is_first), data.loss.exposure_differs
    if clicks.weight is not None:
        clicks = clicks.take(_drawn(clicks.weight, data.seed))
    near = settings.nearest_share if events.span else 1.0
    epochs = min(
        settings.epochs, max(round(settings.most_steps / max(len(clicks), 1)), _FEWEST_EPOCHS)
    )
    if epochs < settings.epochs:
        logger.info("The taste gets %d epochs on so long a log. Raise most_steps for more.", epochs)
    config = SoftmaxConfig(
        settings.embedding_size, settings.negatives,
        {"never": None, "by item": 1.0, "by item and time": near}[differs],
        epochs, settings.learning_rate, settings.reg_weight, data.seed, data.threads,
    )  # fmt: skip
    users, items = fit_softmax(clicks.user, clicks.item, (events.n_users, events.n_items), config)
    state = {
        "item_factors": items,
        "mean_item": np.average(items, 0, np.bincount(clicks.item, minlength=len(items))),
        "has_kinds": np.array([events.weight is not None]),
    }
    own = Histories.from_events(events)
    summaries = _summaries(state, own).astype(float)
    weighted = summaries.T * np.sqrt(own.sizes)
    gram = weighted @ summaries + 1e-3 * np.eye(len(weighted))
    state["taste_map"] = np.linalg.solve(gram, weighted @ users).astype(np.float32)
    return {**state, "user_factors": taste_of(state, own)}


def _drawn(weight: Floats, seed: int) -> Ints:
    """Each position about as often as its weight, in order. At most twice as many come back."""
    rate = weight * min(1, 2 / weight.mean())
    ends = np.floor(rate.cumsum() + np.random.default_rng(seed).random()).astype(int)
    return np.repeat(np.arange(len(weight)), np.diff(ends, prepend=0))


def taste_of(state: Mapping[str, Array], own: Histories) -> Floats:
    """p from a user's items alone, so that a stranger with the same items gets the same.

    It is the linear map of their mean q that comes nearest to the fitted p of all users.
    """
    return _summaries(state, own) @ state["taste_map"]


def taste_of_one(state: Mapping[str, Array], items: Ints, strength: Floats) -> Floats:
    """The same for one user's distinct items, without the cost of a sparse matrix."""
    return (
        _summary(state, strength @ state["item_factors"][items], strength.sum())
        @ state["taste_map"]
    )


def strength_of(state: Mapping[str, Array], own: Histories) -> Floats:
    """Of each entry. Where kinds of event differ, a purchase says more than a view."""
    return np.sqrt(own.count.clip(max=25)) if state["has_kinds"][0] else np.ones(len(own.item))


def _summaries(state: Mapping[str, Array], own: Histories) -> Floats:
    items = state["item_factors"]
    had = own.matrix(strength_of(state, own), len(items))
    return _summary(state, had @ items, had.sum(1)[:, None])


def _summary(state: Mapping[str, Array], sums: Floats, total: Floats) -> Floats:
    mean = (sums - total * state["mean_item"]) / (total + _TYPICAL_ITEMS)
    return pad_to_width(mean.astype(np.float32), mean.shape[-1] + 1, fill=1)


@MODELS.add
class ExposureMF(HasItemEmbeddings, Forecaster):
    """p_u . q_i + forecast_power * log(recent popularity of i)

    It takes user u to pick item i at time t in proportion to e_i(t) * exp(p_u . q_i).
    """

    description = replace(
        Forecaster.description,
        losses=("naive", "static", "dancer"),
        settings_class=ExposureSettings,
        defaults={"debias": "dancer"},
        cost=40,
        # A penalty chosen on one window is mostly luck, which would pass for an effect of the loss.
        search_space=SearchSpace(
            grids({"forecast_power": Open([0.1, 0.4, 1.0, 1.6, 3.0], most=100.0)})
        ),
    )

    def fit(self, data: "TrainingSet", settings: ExposureSettings) -> None:
        super().fit(data, settings)
        # Tuning tries several forecasts on one taste.
        key = replace(settings, forecast_power=0, half_life=None), data.loss, data.seed
        if data.events.fit_cache.get("taste_of") != key:
            data.events.fit_cache.update(taste=fit_taste(data.events, data, settings), taste_of=key)
        self.state |= data.events.fit_cache["taste"]
        self.state |= popularity_state(data.events, data.horizon, half_life_in(settings))
        self.state["forecast_power"] = np.array([settings.forecast_power], np.float32)

    def score_all(self, users: Ints, ages: Ints, time: float) -> Floats:
        return self._scores(self.state["user_factors"][users], self.forecast(time))

    def score_history(self, history: Ints, ages: Ints, time: float) -> Floats:
        return self._scores(taste_of(self.state, Histories.of_one(history)), self.forecast(time))[0]

    def score_live(self, live: "LiveLog", visits: Visits) -> Floats:
        taste = taste_of(self.state, Histories.from_events(visits.events(self.n_items)))
        return self._scores(taste, self.live_forecast(live, visits))

    def _scores(self, taste: Floats, forecast: Floats) -> Floats:
        scores = pad_to_width(taste @ self.state["item_factors"].T, forecast.shape[-1])
        scores += self.state["forecast_power"] * np.log(forecast + UNSEEN)
        return scores

    @classmethod
    def check(cls, settings: ExposureSettings, run: "RunSettings", loss: "LossProperties") -> None:
        super().check(settings, run, loss)
        settings.check()
        if not 0 <= settings.forecast_power <= 100:
            raise SettingsError(f"forecast_power={settings.forecast_power}: choose from 0 to 100.")
