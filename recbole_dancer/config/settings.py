"""The one typed config. Each key is tagged with what it shapes, and key lists follow from that."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from datetime import date, datetime, timedelta
from enum import Flag, auto
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, field_validator

from recbole_dancer.durations import as_length, seconds_in
from recbole_dancer.errors import SettingsError, unknown_name

MAX_AGE_BINS = 100
MAX_WINDOWS = 100
MAX_NEGATIVES = 10_000
MAX_PENALTY = 1e18  # models compute in single precision

Task = Literal["rating", "ranking"]
Solver = Literal["als", "adam"]
AgeUnit = Literal["hour", "day", "week", "month", "year"]
Learner = Literal["adam", "adamw", "sgd", "adagrad", "rmsprop", "sparse_adam"]
Penalty = Annotated[float, Field(ge=0, le=MAX_PENALTY, strict=True)]
Positive = Annotated[float, Field(gt=0)]
Cutoff = Annotated[int, Field(ge=1, le=10_000, strict=True)]
Grids = dict[str, Annotated[list[Any], Field(min_length=1)]]

_CHOICES = {"task": Task, "solver": Solver, "age_unit": AgeUnit, "learner": Learner}
_SUB_KEYS = {
    "eval_args": ("split", "order", "group_by", "mode"),
    "train_neg_sample_args": ("distribution", "sample_num", "alpha", "dynamic", "candidate_num"),
}
_MODE = re.compile(r"full|labeled|(?:uni|pop)([1-9]\d*)")


class Tag(Flag):
    """What a key shapes. Every key has one of the first four, and the others qualify it."""

    DATA = auto()  # which rows count, and their ages
    TEST = auto()  # the split, the candidates, the metrics and their weights
    FIT = auto()  # one model's training, so it may differ between models
    RUN = auto()  # how the work is done
    FILTER = auto()  # it removes rows, so a log meets it once
    WEIGHTS = auto()  # it is needed by the weighted metrics, and can leave all else alone
    LISTS = auto()  # it means nothing for ratings
    RECBOLE = auto()  # plain RecBole has it too


DATA, TEST, FIT, RUN, FILTER, WEIGHTS, LISTS, RECBOLE = Tag


def _key(tag: Tag, default: Any = None, **limits: Any) -> Any:
    return Field(default, json_schema_extra={"tag": tag.value}, **limits)


class Settings(BaseModel):
    """docs/settings.md explains each key. None means that the data or the model decides.

    A model's own keys and RecBole's other keys are kept as extras, unchecked.
    """

    model_config = ConfigDict(
        frozen=True, extra="allow", allow_inf_nan=False, protected_namespaces=()
    )

    weighs_rows: ClassVar[bool] = True

    missing_rating: tuple[float, ...] | None = _key(DATA)  # empty if every value is a rating
    keep_stray_times: bool = _key(DATA, False)
    drop_incomplete: bool = _key(DATA, False)
    threshold: dict[str, float] | None = _key(DATA | RECBOLE, min_length=1)
    val_interval: dict[str, Any] | None = _key(DATA | FILTER | RECBOLE)
    rm_dup_inter: Literal["first", "last"] | None = _key(DATA | FILTER | RECBOLE)
    user_inter_num_interval: Any = _key(DATA | FILTER | RECBOLE)
    item_inter_num_interval: Any = _key(DATA | FILTER | RECBOLE)
    promotions: str | list[Any] | None = _key(DATA | FILTER)  # a file, its rows, or "auto"
    age_unit: AgeUnit | None = _key(DATA | WEIGHTS)
    age_bins: tuple[float, ...] | None = _key(DATA | WEIGHTS)
    birth_field: str | None = _key(DATA | WEIGHTS)
    propensity_period: Positive | AgeUnit | None = _key(DATA | WEIGHTS)

    task: Task | None = _key(TEST)
    eval_args: dict[str, Any] = _key(TEST | RECBOLE, {})
    windows: int | None = _key(TEST | LISTS, ge=1, le=MAX_WINDOWS, strict=True)
    horizon: str | None = _key(TEST | LISTS)
    replay: bool | None = _key(TEST | LISTS)
    train_on_valid: bool = _key(TEST, False)
    test_is_random: bool = _key(TEST | WEIGHTS, False)
    unbiased_sample: Any = _key(TEST)
    repeatable: bool = _key(TEST | LISTS | RECBOLE, False)
    existing_items_only: bool = _key(TEST | LISTS, True)
    metrics: list[str] = _key(TEST | RECBOLE, [])
    valid_metric: str = _key(TEST | RECBOLE, "")
    topk: list[Cutoff] = _key(TEST | LISTS | RECBOLE, [10], min_length=1)
    metric_decimal_place: int = _key(TEST | RECBOLE, 6)
    eval_propensity_model: str | type | None = _key(TEST | WEIGHTS)
    propensity_folds: int = _key(TEST | WEIGHTS, 5, ge=1, le=20)
    propensity_calibration: bool = _key(TEST | WEIGHTS, True)
    propensity_reg_weight: float = _key(TEST | WEIGHTS, 4.0, gt=0, le=MAX_PENALTY)
    exposure_power: float = _key(TEST | WEIGHTS | LISTS, 0.5, ge=0, le=1)
    reference_date: int | float | datetime | date | str | None = _key(TEST | WEIGHTS | LISTS)
    reweight_items: int | None = _key(TEST | WEIGHTS | LISTS, ge=1)

    debias: str = _key(FIT, "naive")
    propensity_model: str | type | None = _key(FIT)
    propensity_settings: dict[str, Any] | None = _key(FIT)
    weight_power: float = _key(FIT, 0.25, ge=0, le=1)
    weight_clip: float = _key(FIT, 0.0, ge=0, le=1)
    age_correction: bool | None = _key(FIT)
    solver: Solver | None = _key(FIT)
    offset_reg_weight: Penalty | None = _key(FIT)
    cg_steps: int | None = _key(FIT, ge=1, le=1000)
    stop_unweighted: bool = _key(FIT, False)
    once_per_pair: bool = _key(FIT | LISTS, False)
    search_space: Grids | None = _key(FIT)
    epochs: int = _key(FIT | RECBOLE, 300, ge=1, le=1_000_000, strict=True)
    eval_step: int = _key(FIT | RECBOLE, 1, strict=True)
    stopping_step: int = _key(FIT | RECBOLE, 10, ge=0, strict=True)
    embedding_size: int | None = _key(FIT | RECBOLE, ge=1, le=4096, strict=True)
    reg_weight: Penalty | list[Any] | None = _key(FIT | RECBOLE)  # some stock models take several
    learner: Learner | None = _key(FIT | RECBOLE)
    learning_rate: float | None = _key(FIT | RECBOLE, gt=0, le=1e30, strict=True)
    weight_decay: Penalty | None = _key(FIT | RECBOLE)
    train_batch_size: int | None = _key(FIT | RECBOLE, ge=1, strict=True)
    train_neg_sample_args: dict[str, Any] | None = _key(FIT | RECBOLE)
    eval_batch_size: int | None = _key(FIT | RECBOLE, ge=1, strict=True)

    seed: int = _key(RUN | RECBOLE, 2020, ge=0, lt=2**32)
    seeds: int = _key(RUN, 1, ge=1, le=100, strict=True)
    model_settings: dict[str, dict[str, Any]] | None = _key(RUN)
    threads: int | None = _key(RUN, ge=1, le=1024)
    log_wandb: bool = _key(RUN | RECBOLE, False)
    wandb_project: Any = _key(RUN | RECBOLE, "recbole")
    log_mlflow: bool = _key(RUN, False)
    use_gpu: bool = _key(RUN | RECBOLE, True, strict=True)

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

    @field_validator("metrics", "topk", mode="before")
    @classmethod
    def _as_list(cls, value: object) -> object:
        return [value] if isinstance(value, str | int) else value

    @field_validator(*_SUB_KEYS)
    @classmethod
    def _known_and_bounded(cls, value: dict[str, Any] | None, info: Any) -> object:
        entries, known = value or {}, _SUB_KEYS[info.field_name]
        for key in entries.keys() - known:
            raise unknown_name(f"{info.field_name} key", key, known)
        counts = [entries.get("sample_num")]
        for mode in modes_in(entries).values():
            if not (match := _MODE.fullmatch(str(mode))):
                raise ValueError("mode is full, labeled, or a sample such as uni100 or pop100")
            counts.append(int(match[1] or 0))
        if (most := max(n for n in counts if isinstance(n, int))) > MAX_NEGATIVES:
            raise ValueError(
                f"that is {most:,} negatives a row, and the limit is {MAX_NEGATIVES:,}"
            )
        return value

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Validate these values, and say in one line what is wrong with the first bad one."""
        return validated(cls, values)

    @classmethod
    def tagged(cls, tags: Tag, but: Tag | None = None) -> set[str]:
        """Return the keys that have any of the `tags`, less those that have any of `but`."""
        fields: Any = cls.model_fields.items()
        found = {key for key, field in fields if field.json_schema_extra["tag"] & tags.value}
        return found - cls.tagged(but) if but else found

    @property
    def stated(self) -> dict[str, Any]:
        """The values that were passed, without this class's own defaults."""
        return {key: value for key, value in self if key in self.model_fields_set}

    def get(self, key: str) -> Any:
        """Return the value of any key, or None if it has none."""
        return vars(self).get(key, (self.model_extra or {}).get(key))

    @property
    def n_threads(self) -> int:
        from joblib import cpu_count  # respects affinity and container quotas

        return self.threads or cpu_count()

    @property
    def horizon_seconds(self) -> float | None:
        return None if self.horizon is None else seconds_in(self.horizon)

    @property
    def lists_repeats(self) -> bool:
        """Whether a list may hold an item that the user has had."""
        return self.task == "ranking" and self.repeatable


class WeightlessSettings(Settings):
    """The settings of a model that meets its loss without weights, and needs no propensities."""

    weighs_rows = False


def modes_in(eval_args: Mapping[str, Any]) -> dict[str, str]:
    """Return RecBole's `mode` for the validation and the test rows. One may be given for both."""
    mode = eval_args.get("mode", "full")
    given: dict[str, str] = mode if isinstance(mode, dict) else {"valid": mode}
    either = given.get("valid", given.get("test", "full"))
    return {phase: given.get(phase, either) for phase in ("valid", "test")}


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
