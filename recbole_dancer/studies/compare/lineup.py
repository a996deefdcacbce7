"""Which models compete, and under which losses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from recbole_dancer.catalog import BAYES_MODEL, FACTOR_MODELS
from recbole_dancer.errors import unknown_name
from recbole_dancer.plugin.known_names import model_name, only_ranks
from recbole_dancer.plugin.registration import register
from recbole_dancer.settings import Debias

DEBIAS: tuple[str, ...] = get_args(Debias)

# The slowest come first, so that the workers finish together.
_DEFAULT_MODELS = {
    "rating": ("FM", "TMTF", "TMF", "MF", BAYES_MODEL, "T-Avg", "Avg"),
    "ranking": ("LightGCN", "TMF", "BPR", "ItemKNN", "Pop"),
}


@dataclass(frozen=True)
class Entry:
    model: str
    debias: tuple[str, ...]  # in the order of DEBIAS, as each one's tuning starts from the last


def parse_models(names: Sequence[str]) -> list[tuple[str, str | None]]:
    """`TMF` stands for that model under every loss that suits it, and `TMF:dancer` for one."""
    register()
    parsed = []
    for name in names:
        model, _, debias = name.partition(":")
        if debias and debias not in DEBIAS:
            raise unknown_name("debias", debias, DEBIAS)
        parsed.append((model_name(model), debias or None))
    return parsed


def needs_ranking(asked: Sequence[tuple[str, str | None]]) -> bool:
    return any(only_ranks(model) for model, _ in asked)


def line_up(
    asked: Sequence[tuple[str, str | None]], task: str, given: Mapping[str, Any]
) -> list[Entry]:
    losses: dict[str, set[str]] = {}
    for model, debias in asked or [(model, None) for model in _DEFAULT_MODELS[task]]:
        suitable = _losses_of(model, task)
        if "debias" in given:  # naive stays, as what the others are measured against
            suitable &= {"naive", str(given["debias"]).lower()}
        losses.setdefault(model, set()).update({debias} if debias else suitable)
    return [Entry(model, tuple(d for d in DEBIAS if d in own)) for model, own in losses.items()]


def _losses_of(model: str, task: str) -> set[str]:
    if model in FACTOR_MODELS:
        return set(DEBIAS) if task == "rating" else set(DEBIAS) - {"dr"}
    return {"naive", "dancer"} if model == BAYES_MODEL else {"naive"}
