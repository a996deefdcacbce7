"""A conditional logit with one hidden layer, trained by Adam on shortlists and their picks."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints

_HIDDEN, _BATCH, _EPOCHS, _STEPS = 32, 64, 8, (100, 1000)
_LEARNING_RATE, _PENALTY, _HIDDEN_PENALTY = 0.01, 10.0, 20.0
_LEADERS, _SAMPLED = 24, 40  # a step sees each list's first candidates, and some of the rest
_LISTS_FOR_SCALE = 1000


@dataclass(frozen=True)
class Choices:
    """Shortlists, each with its likeliest candidates first, and what was picked from them."""

    signals: Floats  # (lists, candidates, signals)
    context: Floats  # (lists, facts): what holds for all of a list's candidates
    size: Ints  # how many of each list's candidates are real
    pick: Ints


def network_scores(network: Mapping[str, Array], signals: Floats, context: Floats) -> Floats:
    """Return the log odds of the candidates of one list, or of several."""
    inputs = _scaled(signals, network["signal_scale"]), _scaled(context, network["context_scale"])
    return _forward(network, *inputs)[0]


def fit_network(choices: Choices, prior: Floats, seed: int) -> dict[str, Array]:
    """Start from the linear weights `prior`, which is also where the penalty pulls."""
    rng, (n, width, n_signals) = np.random.default_rng(seed), choices.signals.shape
    some = slice(None, None, n // _LISTS_FOR_SCALE + 1)
    signal_scale = _scale_of(choices.signals[some][np.arange(width) < choices.size[some, None]])
    context_scale = _scale_of(choices.context)
    context, n_facts = _scaled(choices.context, context_scale), choices.context.shape[1]
    start = {
        "linear": prior * signal_scale[1],
        "from_signals": rng.normal(0, n_signals**-0.5, (n_signals, _HIDDEN)),
        "from_context": rng.normal(0, n_facts**-0.5 / 2, (n_facts, _HIDDEN)),
        "bias": np.zeros(_HIDDEN),
        "output": np.zeros(_HIDDEN),
    }
    network = {name: own.astype(np.float32) for name, own in start.items()}
    mean, square = ({name: np.zeros_like(own) for name, own in network.items()} for _ in "ms")

    steps = int(np.clip(_EPOCHS * n // _BATCH, *_STEPS))
    for step in range(1, steps + 1):
        lists = rng.integers(n, size=_BATCH)
        places, offsets = _sampled(choices.pick[lists], choices.size[lists], width, rng)
        signals = _scaled(choices.signals[lists[:, None], places], signal_scale)
        slopes = _slopes(network, signals, context[lists], offsets)
        slopes["linear"] += _PENALTY / n * (network["linear"] - start["linear"])
        for name in ("from_signals", "from_context", "output"):
            slopes[name] += _HIDDEN_PENALTY / n * network[name]
        rate = _LEARNING_RATE * min(1, 2 * (1 - step / steps) + 0.01)
        for name, slope in slopes.items():
            mean[name] += 0.1 * (slope - mean[name])
            square[name] += 0.01 * (slope**2 - square[name])
            spread = np.sqrt(square[name] / (1 - 0.99**step)) + 1e-8
            network[name] -= rate * mean[name] / (1 - 0.9**step) / spread
    return {**network, "signal_scale": signal_scale, "context_scale": context_scale}


def _scale_of(values: Floats) -> Floats:
    values = values.astype(np.float32)
    return np.array([values.mean(0), values.std(0) + 0.05, values.min(0), values.max(0)])


def _scaled(values: Floats, scale: Floats) -> Floats:
    """A value beyond any that was trained on, as after a year's absence, is taken at that limit."""
    mean, spread, least, most = scale
    return (np.minimum(np.maximum(values.astype(np.float32), least), most) - mean) / spread


def _sampled(pick: Ints, size: Ints, width: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """Return candidates, the pick first, and the log of how many each of them stands for."""
    rest = _LEADERS + rng.permutation(max(width - _LEADERS, 0))[:_SAMPLED]
    others = np.r_[: min(_LEADERS, width), rest]
    share = np.log(max(width - _LEADERS, _SAMPLED) / _SAMPLED) * (others >= _LEADERS)
    offsets = np.where((others == pick[:, None]) | (others >= size[:, None]), -np.inf, share)
    places = np.c_[pick, np.tile(others, (len(pick), 1))]
    return places, np.c_[np.zeros(len(pick)), offsets].astype(np.float32)


def _forward(
    network: Mapping[str, Array], signals: Floats, context: Floats
) -> tuple[Floats, Floats]:
    hidden = signals @ network["from_signals"]
    hidden += (context @ network["from_context"] + network["bias"])[..., None, :]
    np.maximum(hidden, 0, out=hidden)
    return signals @ network["linear"] + hidden @ network["output"], hidden


def _slopes(
    network: Mapping[str, Array], signals: Floats, context: Floats, offsets: Floats
) -> dict[str, Floats]:
    """Return the gradient of the mean of -log softmax(scores + offsets) at the first candidate."""
    scores, hidden = _forward(network, signals, context)
    odds = np.exp(scores + offsets - scores.max(1, keepdims=True))
    error = odds / odds.sum(1, keepdims=True)
    error[:, 0] -= 1
    error /= len(error)
    back = error[:, :, None] * network["output"]
    back *= hidden > 0
    flat, by_list = signals.reshape(-1, signals.shape[2]), back.sum(1)
    return {
        "linear": error.ravel() @ flat,
        "from_signals": flat.T @ back.reshape(-1, _HIDDEN),
        "from_context": context.T @ by_list,
        "bias": by_list.sum(0),
        "output": error.ravel() @ hidden.reshape(-1, _HIDDEN),
    }
