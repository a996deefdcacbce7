"""`simulate`: a named world with some settings changed, or the paper's world fitted to a log."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from recbole_dancer.errors import SettingsError, unknown_name
from recbole_dancer.io.config_files import read_config_files
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.io.output.folders import OutputFiles
from recbole_dancer.io.output.serialization import to_plain_data, write_result
from recbole_dancer.paper.simulation.synthetic import synthetic_world
from recbole_dancer.paper.simulation.world import World
from recbole_dancer.paper.simulation.world_settings import WORLDS, WorldSettings
from recbole_dancer.results import SimulationSummary
from recbole_dancer.settings import Settings, validated

FILES = OutputFiles(
    "simulate", ["log.csv", "test.csv"], {"sample.csv": lambda own: own["data"]["sample_rows"]}
)

_PAPER, _DEFAULT = "paper", "positivity"
_SYNTHETIC = {**WORLDS, "flat": WorldSettings()}


@dataclass(frozen=True)
class Simulation:
    world: World
    summary: SimulationSummary  # the contents of result.json

    def write(self, folder: Path) -> None:
        self.world.write(folder)
        write_result(folder, self.summary)


def plan_simulation(
    name: str | None, config_files: Sequence[str | Path], keywords: dict[str, Any]
) -> Callable[[], Simulation]:
    """Checks the request now, and returns the work."""
    source, given = DataSource.from_keywords(keywords)
    has_data = source.is_raw or source.dataset is not None
    name = (name or (_PAPER if has_data else _DEFAULT)).lower()
    if name != _PAPER and name not in _SYNTHETIC:
        raise unknown_name("world", name, [*_SYNTHETIC, _PAPER])
    if has_data != (name == _PAPER):
        raise SettingsError(
            "The world `paper` is fitted to a log, which --log, --dataset or --train names. The "
            "other worlds are fully synthetic, and take no data."
        )
    given = read_config_files(config_files) | given
    return _fitted(source, given) if has_data else _synthetic(name, given)


def _synthetic(name: str, given: Mapping[str, Any]) -> Callable[[], Simulation]:
    seed, values = Settings.of(given).seed, _SYNTHETIC[name].model_dump()
    if "density" in given:
        values["rows"] = None  # or the named world's own count would override it
    for key, value in given.items():
        is_flat_curve = isinstance(values.get(key), tuple) and isinstance(value, int | float)
        values[key] = (value,) if is_flat_curve else value
    values.pop("seed", None)
    settings = validated(WorldSettings, values)
    return lambda: _described(synthetic_world(settings, seed), name, settings.model_dump(), seed)


def _fitted(source: DataSource, given: Mapping[str, Any]) -> Callable[[], Simulation]:
    from recbole_dancer.paper.simulation.paper_world import PaperWorldSettings
    from recbole_dancer.paper.study import fitted_world

    own = {key: value for key, value in given.items() if key in PaperWorldSettings.model_fields}
    for_fit = {key: value for key, value in given.items() if key not in own}
    settings, seed = validated(PaperWorldSettings, own), Settings.of(for_fit).seed

    def draw() -> Simulation:
        paper = fitted_world(source, for_fit, settings)
        recorded = {**settings.model_dump(), **for_fit, "source": source.describe()}
        return _described(paper.world, _PAPER, recorded, seed)

    return draw


def _described(world: World, name: str, settings: dict[str, Any], seed: int) -> Simulation:
    log = world.log
    data = {
        "rows": len(log),
        "users": len(np.unique(log.user)),
        "items": len(np.unique(log.item)),
        "test_rows": len(world.test),
        "sample_rows": len(world.sample or ()),
    }
    truth = {"mean_rating_by_age": to_plain_data(world.mean_rating_by_age)}
    summary = SimulationSummary(
        command="simulate", world=name, data=data, settings=settings, truth=truth, seed=seed
    )
    return Simulation(world, summary)
