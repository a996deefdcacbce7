"""The plugin's own config keys, typed and validated. RecBole's keys stay RecBole's."""

import ast
import functools
import inspect
import os
from collections.abc import Callable, Mapping
from datetime import date, datetime, timedelta
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal, TypeVar, get_args

import yaml
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, field_validator

from recbole_dancer.durations import as_length, seconds_in
from recbole_dancer.errors import SettingsError, unknown_name

MAX_AGE_BINS = 100
MAX_WINDOWS = 100
MAX_PENALTY = 1e18  # models compute in single precision

Task = Literal["rating", "ranking"]
Solver = Literal["als", "adam"]
AgeUnit = Literal["hour", "day", "week", "month", "year"]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]

_CHOICES = {"task": Task, "solver": Solver, "age_unit": AgeUnit}


class Settings(BaseModel):
    """docs/settings.md explains each key. None means that the data or the model decides.

    The registries check the names of losses and of propensity models.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=()
    )

    weighs_rows: ClassVar[bool] = True

    task: Task | None = None
    debias: str = "naive"
    solver: Solver | None = None
    offset_reg_weight: Annotated[float, Field(ge=0, le=MAX_PENALTY)] | None = None
    cg_steps: int = Field(default=3, ge=1, le=1000)

    missing_rating: tuple[float, ...] | None = None  # empty if every value is a true rating
    keep_stray_times: bool = False
    drop_incomplete: bool = False

    age_unit: AgeUnit | None = None
    age_bins: tuple[float, ...] | None = None
    birth_field: str | None = None

    propensity_model: str | type | None = None
    propensity_settings: dict[str, Any] | None = None
    eval_propensity_model: str | type | None = None
    propensity_period: Positive | AgeUnit | None = None
    propensity_folds: int = Field(default=5, ge=1, le=20)
    propensity_calibration: bool = True
    propensity_reg_weight: float = Field(default=4.0, gt=0, le=MAX_PENALTY)
    exposure_power: Share = 0.5

    weight_power: Share = 0.25
    weight_clip: Share = 0.0
    age_correction: bool | None = None
    unbiased_sample: str | None = None
    test_is_random: bool = False
    train_on_valid: bool = False
    stop_unweighted: bool = False

    reference_date: int | float | datetime | date | str | None = None
    reweight_items: Annotated[int, Field(ge=1)] | None = None
    existing_items_only: bool = False
    once_per_pair: bool = False

    windows: Annotated[int, Field(ge=1, le=MAX_WINDOWS, strict=True)] | None = None
    horizon: str | None = None

    seeds: int = Field(default=1, ge=1, le=100, strict=True)
    search_space: dict[str, Annotated[list[Any], Field(min_length=1)]] | None = None
    model_settings: dict[str, dict[str, Any]] | None = None

    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    seed: int = Field(default=2020, ge=0, lt=2**32)

    @field_validator(*_CHOICES, mode="before")
    @classmethod
    def _one_of(cls, value: object, info: Any) -> object:
        choices = {choice.lower(): choice for choice in get_args(_CHOICES[info.field_name])}
        if value is None or str(value).lower() in choices:
            return choices.get(str(value).lower())
        raise unknown_name(info.field_name, value, choices.values())

    @field_validator("missing_rating", mode="before")
    @classmethod
    def _as_several(cls, value: object) -> object:
        if isinstance(value, str):
            return () if value.strip().lower() == "none" else value.split(",")
        return (value,) if isinstance(value, int | float) else value

    @field_validator("unbiased_sample", mode="before")
    @classmethod
    def _path_as_text(cls, value: object) -> object:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @field_validator("horizon", mode="before")
    @classmethod
    def _a_length(cls, value: object) -> str | None:
        if isinstance(value, timedelta):
            value = f"{value.total_seconds():f}s"
        return None if value is None else as_length(seconds_in(value))

    @field_validator("age_bins")
    @classmethod
    def _rising_from_zero(cls, bins: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if bins is None:
            return None
        if len(bins) > MAX_AGE_BINS:
            raise ValueError(f"there are {len(bins):,} bins and the limit is {MAX_AGE_BINS}")
        if not bins or bins[0] != 0 or any(low >= high for low, high in pairwise(bins)):
            raise ValueError("lower edges must start at 0 and rise, as in [0,1,3,5]")
        return bins

    @classmethod
    def among(cls, config: Mapping[str, Any]) -> "Settings":
        """The plugin's keys out of a whole RecBole config."""
        return validated(cls, {key: config[key] for key in cls.model_fields if key in config})

    @property
    def n_threads(self) -> int:
        from joblib import cpu_count  # respects affinity and container quotas

        return self.threads or cpu_count()

    @property
    def horizon_seconds(self) -> float | None:
        return None if self.horizon is None else seconds_in(self.horizon)


class WeightlessSettings(Settings):
    """Of a model that meets its loss without weights on rows, and so needs no propensities."""

    weighs_rows = False


Typed = TypeVar("Typed")
_adapter_for: Callable[[type], Any] = functools.cache(TypeAdapter)


def validated(model: type[Typed], values: Mapping[str, Any]) -> Typed:
    """Build a settings object, or say in one line what is wrong with the first bad key."""
    try:
        return _adapter_for(model).validate_python(dict(values))
    except ValidationError as error:
        problem = error.errors()[0]
        cause = problem.get("ctx", {}).get("error")
        if isinstance(cause, SettingsError):
            raise cause from None
        if not problem["loc"]:
            raise SettingsError(f"{cause}.") from None
        key = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            raise unknown_name("setting", key, inspect.signature(model).parameters) from None
        if problem["type"] == "less_than_equal":
            cause = f"the limit is {problem['ctx']['le']:,.10g}"
        given = repr(values.get(key))
        given = given if len(given) < 60 else given[:57] + "..."
        raise SettingsError(f"Setting {key}={given}: {cause or problem['msg']}.") from None


def parse_value(key: str, text: str) -> Any:
    """The value of `--key=text`: a Python or YAML literal, else the text. Nothing is evaluated."""
    if key.endswith("_num_interval"):  # "[5,inf]" is RecBole's interval syntax, not a list
        return None if text in ("None", "~", "null") else text
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError):
        pass
    if text.startswith(("[", "{")) or text.lower() in ("true", "false", "null", "~"):
        try:
            return yaml.safe_load(text)
        except yaml.YAMLError:
            pass
    return text
