"""`simulate`: a named world with some settings changed, or the paper's world fitted to a log."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from typing_extensions import TypedDict

from recbole_dancer.errors import SettingsError, unknown_name
from recbole_dancer.io.config_files import read_config_files
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.io.output.folders import OutputFiles
from recbole_dancer.io.output.serialization import to_plain_data
from recbole_dancer.paper.curves import Curve
from recbole_dancer.paper.simulation.synthetic import synthetic_world
from recbole_dancer.paper.simulation.world import World
from recbole_dancer.paper.simulation.world_settings import WORLDS, WorldSettings
from recbole_dancer.settings import UserSettings, validated
from recbole_dancer.workflows.result import Result

_PAPER, _DEFAULT = "paper", "positivity"
_SYNTHETIC = {**WORLDS, "flat": WorldSettings()}


class SimulationSummary(TypedDict):
    """The result.json of `simulate`."""

    command: str
    world: str
    data: dict[str, int]
    settings: dict[str, Any]
    truth: dict[str, Curve]
    seed: int


@dataclass(repr=False, eq=False)
class SimulateResult(Result[SimulationSummary]):
    """The result of `simulate`."""

    output_files = OutputFiles(
        "simulate",
        ["log.csv", "test.csv"],
        {"sample.csv": lambda earlier_summary: earlier_summary["data"]["sample_rows"]},
    )

    world: World
    """The biased log, and the truth about it."""

    @property
    def table(self) -> pd.DataFrame:
        """One row: the `world`, and the numbers of its rows, users and items."""
        return pd.DataFrame([{"world": self.summary["world"], **self.summary["data"]}])

    def title(self) -> str:
        data = self.summary["data"]
        return (
            f"World {self.summary['world']}: {data['rows']:,} logged rows and "
            f"{data['test_rows']:,} test rows, of {data['users']:,} users and "
            f"{data['items']:,} items."
        )

    def text(self) -> str:
        if self.folder is None:
            return self.title()
        files = ["--train", str(self.folder / "log.csv"), "--test", str(self.folder / "test.csv")]
        arguments = shlex.join([*files, "--test_is_random=true", "--birth_field=release"])
        return f"{self.title()}\nUse it with: {arguments}"

    def _write_files(self, folder: Path) -> None:
        self.world.write(folder)


def plan_simulation(
    name: str | None, config_files: Sequence[str | Path], keywords: dict[str, Any]
) -> Callable[[], SimulateResult]:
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


def _synthetic(name: str, given: Mapping[str, Any]) -> Callable[[], SimulateResult]:
    seed, values = UserSettings.parse(given).seed, _SYNTHETIC[name].model_dump()
    if "density" in given:
        values["rows"] = None  # or the named world's own count would override it
    for key, value in given.items():
        is_flat_curve = isinstance(values.get(key), tuple) and isinstance(value, int | float)
        values[key] = (value,) if is_flat_curve else value
    values.pop("seed", None)
    settings = validated(WorldSettings, values)
    return lambda: _described(synthetic_world(settings, seed), name, settings.model_dump(), seed)


def _fitted(source: DataSource, given: Mapping[str, Any]) -> Callable[[], SimulateResult]:
    from recbole_dancer.paper.simulation.paper_world import PaperWorldSettings
    from recbole_dancer.paper.study import fitted_world

    own = {key: value for key, value in given.items() if key in PaperWorldSettings.model_fields}
    for_fit = {key: value for key, value in given.items() if key not in own}
    settings = validated(PaperWorldSettings, own)
    user_settings = UserSettings.parse(for_fit)
    seed = user_settings.seed

    def draw() -> SimulateResult:
        paper = fitted_world(source, user_settings, settings)
        recorded = {**settings.model_dump(), **for_fit, "source": source.describe()}
        return _described(paper.world, _PAPER, recorded, seed)

    return draw


def _described(world: World, name: str, settings: dict[str, Any], seed: int) -> SimulateResult:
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
    return SimulateResult(summary, world)
