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
from recbole_dancer.paper.simulation.period_world import (
    PERIOD_WORLDS,
    PeriodWorldSettings,
    period_world,
)
from recbole_dancer.paper.simulation.synthetic import synthetic_world
from recbole_dancer.paper.simulation.world import World
from recbole_dancer.paper.simulation.world_settings import WORLDS, WorldSettings
from recbole_dancer.settings import UserSettings, validated
from recbole_dancer.workflows.result import Result

_PAPER_WORLD = "paper"
_DEFAULT_WORLD = "positivity"
_SYNTHETIC_WORLDS: dict[str, WorldSettings | PeriodWorldSettings] = {
    **WORLDS,
    "flat": WorldSettings(),
    **PERIOD_WORLDS,
}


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
        options = ["--test_is_random=true", "--birth_field=release"]
        if self.world.mean_rating_by_period is not None:
            options.append(f"--period={self.summary['settings']['period']}")
        arguments = shlex.join([*files, *options])
        return f"{self.title()}\nUse it with: {arguments}"

    def _write_files(self, folder: Path) -> None:
        self.world.write(folder)


def plan_simulation(
    world_name: str | None, config_files: Sequence[str | Path], keywords: dict[str, Any]
) -> Callable[[], SimulateResult]:
    """Check a request for a world at once, and return the function that draws that world.

    `keywords` hold any data to fit the world to, and settings that override `config_files`.
    """
    source, overrides = DataSource.from_keywords(keywords)
    has_data = source.is_raw or source.dataset is not None
    if not world_name:
        world_name = _PAPER_WORLD if has_data else _DEFAULT_WORLD
    world_name = world_name.lower()
    if world_name != _PAPER_WORLD and world_name not in _SYNTHETIC_WORLDS:
        raise unknown_name("world", world_name, [*_SYNTHETIC_WORLDS, _PAPER_WORLD])
    if has_data != (world_name == _PAPER_WORLD):
        raise SettingsError(
            "The world `paper` is fitted to a log, which --log, --dataset or --train names. The "
            "other worlds are fully synthetic, and take no data."
        )
    config = read_config_files(config_files) | overrides
    if has_data:
        return _plan_paper_world(source, config)
    return _plan_synthetic_world(world_name, config)


def _plan_synthetic_world(
    world_name: str, config: Mapping[str, Any]
) -> Callable[[], SimulateResult]:
    """Check the changes to a named world's settings, and return the function that draws it."""
    seed = UserSettings.parse(config).seed
    named_world = _SYNTHETIC_WORLDS[world_name]
    values = named_world.model_dump()
    if "density" in config and "rows" in values:
        values["rows"] = None  # The named world's number of rows would override the density.
    for key, value in config.items():
        # A curve is a tuple of values, and one number stands for a flat one.
        is_flat_curve = isinstance(values.get(key), tuple) and isinstance(value, int | float)
        values[key] = (value,) if is_flat_curve else value
    values.pop("seed", None)
    settings = validated(type(named_world), values)

    def draw() -> SimulateResult:
        if isinstance(settings, PeriodWorldSettings):
            world = period_world(settings, seed)
        else:
            world = synthetic_world(settings, seed)
        return _as_result(world, world_name, settings.model_dump(), seed)

    return draw


def _plan_paper_world(
    source: DataSource, config: Mapping[str, Any]
) -> Callable[[], SimulateResult]:
    """Check the settings of the paper's world, and return the function that fits it to a log."""
    from recbole_dancer.paper.simulation.paper_world import PaperWorldSettings
    from recbole_dancer.paper.study import fitted_world

    world_keys = PaperWorldSettings.model_fields
    world_config = {key: value for key, value in config.items() if key in world_keys}
    fitting_config = {key: value for key, value in config.items() if key not in world_keys}
    world_settings = validated(PaperWorldSettings, world_config)
    user_settings = UserSettings.parse(fitting_config)

    def draw() -> SimulateResult:
        world = fitted_world(source, user_settings, world_settings).world
        recorded = {**world_settings.model_dump(), **fitting_config, "source": source.describe()}
        return _as_result(world, _PAPER_WORLD, recorded, user_settings.seed)

    return draw


def _as_result(
    world: World, world_name: str, settings: dict[str, Any], seed: int
) -> SimulateResult:
    """Return a drawn world together with its summary, which records how it was made."""
    truth = {"mean_rating_by_age": world.mean_rating_by_age}
    if world.mean_rating_by_period is not None:
        truth = {"mean_rating_by_period": world.mean_rating_by_period}
    summary: SimulationSummary = {
        "command": "simulate",
        "world": world_name,
        "data": {
            "rows": len(world.log),
            "users": len(np.unique(world.log.user)),
            "items": len(np.unique(world.log.item)),
            "test_rows": len(world.test),
            "sample_rows": 0 if world.sample is None else len(world.sample),
        },
        "settings": settings,
        "truth": to_plain_data(truth),
        "seed": seed,
    }
    return SimulateResult(summary, world)
