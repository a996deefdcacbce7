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

from recbole_dancer.durations import format_duration, parse_duration
from recbole_dancer.errors import SettingsError, unknown_name
from recbole_dancer.timezones import DEFAULT_TIMEZONE, get_timezone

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
    """None means that the data or the model decides.

    A model's own keys and RecBole's other keys are kept as extras, unchecked.
    """

    model_config = ConfigDict(
        frozen=True, extra="allow", allow_inf_nan=False, protected_namespaces=()
    )

    weighs_rows: ClassVar[bool] = True

    missing_rating: tuple[float, ...] | None = _key(DATA)
    """Values that mean no rating, such as `-1` or `[0, 999]`; or `none` if every value is one."""
    timezone: str = _key(DATA, DEFAULT_TIMEZONE)
    """An IANA name, such as `Europe/Paris`. It places times that have no offset, in the log and in
    every date that you pass. A saved model remembers it."""
    keep_stray_times: bool = _key(DATA, False)
    """Keep rows that are dated far from the rest, with their own dates."""
    drop_incomplete: bool = _key(DATA, False)
    """Leave out rows with an empty field or a stray time, however many they are."""
    threshold: dict[str, float] | None = _key(DATA | RECBOLE, min_length=1)
    """`{rating: 4}` turns ratings into labels. For lists, it keeps the rows from 4 up."""
    val_interval: dict[str, Any] | None = _key(DATA | FILTER | RECBOLE)
    """RecBole's filter on values."""
    rm_dup_inter: Literal["first", "last"] | None = _key(DATA | FILTER | RECBOLE)
    """Keep only the `first` or the `last` row of each pair."""
    user_inter_num_interval: Any = _key(DATA | FILTER | RECBOLE)
    """RecBole's filter on a user's number of rows."""
    item_inter_num_interval: Any = _key(DATA | FILTER | RECBOLE)
    """RecBole's filter on an item's number of rows."""
    promotions: str | list[Any] | None = _key(DATA | FILTER)
    """A file of promotions to discount, its rows, or `auto`. `none` undoes a saved one."""
    age_unit: AgeUnit | None = _key(DATA | WEIGHTS)
    """`hour`, `day`, `week`, `month` or `year`, which has 365 days. By default it is the longest
    that fits five times into the oldest age."""
    age_bins: tuple[float, ...] | None = _key(DATA | WEIGHTS)
    """The lower edges of the age bins, in `age_unit`. By default they are the paper's
    `[0,1,3,5,8,11,15]`, stretched to the oldest age."""
    birth_field: str | None = _key(DATA | WEIGHTS)
    """The column of the log, or the field of a dataset's `.item` file, that holds a release date
    or year. Without it, an item is born at its first row."""
    propensity_period: Positive | AgeUnit | None = _key(DATA | WEIGHTS)
    """The length of a cell's period, in `age_unit` or as a unit's name; 1 by default. The last
    period is open-ended: it is the twentieth, or starts a third beyond the last bin's edge if
    that is later. This decides which rows repeat a pair, and so can change a random split."""

    task: Task | None = _key(TEST)
    """`rating` if the log has ratings and the model can predict them, and otherwise `ranking`."""
    eval_args: dict[str, Any] = _key(TEST | RECBOLE, {})
    """How the rows are split, and which items are ranked."""
    windows: int | None = _key(TEST | LISTS, ge=1, le=MAX_WINDOWS, strict=True)
    """The number of test windows in a backtest: 3, or more to find enough users. In `run`, this
    key or `horizon` asks for a backtest."""
    horizon: str | None = _key(TEST | LISTS)
    """The length of a window, such as `7d`, in `s`, `min`, `h`, `d`, `w`, `mo` or `y`. It also
    tells models how far to look ahead, and with `eval_args` or in `fit` it does only that."""
    replay: bool | None = _key(TEST | LISTS)
    """Judge each next event from all before it, in place of a backtest."""
    train_on_valid: bool = _key(TEST, False)
    """Train on the validation rows too."""
    test_is_random: bool = _key(TEST | WEIGHTS, False)
    """The rows of `--test` were shown at random, so they are not weighted. Training and
    validation leave a test file out either way, unless it has propensities or follows the log in
    time."""
    unbiased_sample: Any = _key(TEST)
    """A log of ratings of randomly shown items, apart from the test rows. With 500 rows or more,
    tuning chooses on it. If the propensities come from it too, each third is judged under those
    of the other two."""
    repeatable: bool = _key(TEST | LISTS | RECBOLE, False)
    """Whether a list may hold, and is judged on, items that the user has had."""
    existing_items_only: bool = _key(TEST | LISTS, True)
    """If false, a ranker may offer items that do not exist yet, as in plain RecBole."""
    metrics: list[str] = _key(TEST | RECBOLE, [])
    """By default, plain and SNIPS ones. For ratings they are `MSE`, `RMSE`, `MAE` or `ACC`,
    alone or after `IPS`, `SNIPS`, `UserSNIPS` or `DR`."""
    valid_metric: str = _key(TEST | RECBOLE, "")
    """What early stopping and tuning watch. By default it is `MSE` under `naive`, `DRMSE` under
    `dr` and otherwise `SNIPSMSE`; and `NDCG` likewise."""
    topk: list[Cutoff] = _key(TEST | LISTS | RECBOLE, [10], min_length=1)
    """The lengths of list that are scored."""
    metric_decimal_place: int = _key(TEST | RECBOLE, 6)
    """The decimals to which metrics are rounded."""
    eval_propensity_model: str | type | None = _key(TEST | WEIGHTS)
    """The estimator behind the weighted metrics. Its default follows `propensity_model`'s rule."""
    propensity_folds: int = _key(TEST | WEIGHTS, 5, ge=1, le=20)
    """The folds for cross-fitting. With 1, every cell is fitted on, as in the paper. This key
    and the next three shape the evaluation's weights, so keep them fixed across runs that you
    compare."""
    propensity_calibration: bool = _key(TEST | WEIGHTS, True)
    """Calibrate the propensities by isotonic regression."""
    propensity_reg_weight: float = _key(TEST | WEIGHTS, 4.0, gt=0, le=MAX_PENALTY)
    """The L2 penalty of the propensity models that have factors."""
    exposure_power: float = _key(TEST | WEIGHTS | LISTS, 0.5, ge=0, le=1)
    """For clicks, exposure is popularity to this power."""
    reference_date: int | float | datetime | date | str | None = _key(TEST | WEIGHTS | LISTS)
    """The date whose distribution of items the reweighted metrics restore."""
    reweight_items: int | None = _key(TEST | WEIGHTS | LISTS, ge=1)
    """How many of the most changed items get a weight for that. By default, all do."""

    debias: str = _key(FIT, "naive")
    """`naive`, `static`, `dancer` or `dr`. It is `dancer` for the factor models, ExposureMF and
    DancerRank, `static` for IPS and its kin, and otherwise `naive`."""
    propensity_model: str | type | None = _key(FIT)
    """The estimator behind the training weights: `logged` if the log has propensities, else
    `NaiveBayes+Pop` given a sample of 500 ratings, else `SmoothPop`."""
    propensity_settings: dict[str, Any] | None = _key(FIT)
    """Keywords for that estimator's constructor. They never alter evaluation."""
    weight_power: float = _key(FIT, 0.25, ge=0, le=1)
    """Training weights are `max(p, weight_clip) ** -weight_power`, scaled to a mean of 1. It is
    1 for `dr` and BayesTMTF, and `fit` chooses it for logged propensities."""
    weight_clip: float = _key(FIT, 0.0, ge=0, le=1)
    """The least propensity that a training weight uses."""
    age_correction: bool | None = _key(FIT)
    """Refit the age offsets under the full weights. Tuning turns it on for `dancer` and `dr`."""
    solver: Solver | None = _key(FIT)
    """For the factor models: `als` on ratings, and `adam` for ranking. The paper uses `adam`."""
    offset_reg_weight: Penalty | None = _key(FIT)
    """The L2 penalty on the offsets. It is 4 under `als`, and otherwise `reg_weight`."""
    cg_steps: int | None = _key(FIT, ge=1, le=1000)
    """The conjugate-gradient steps for each user or item in a sweep of ALS."""
    stop_unweighted: bool = _key(FIT, False)
    """Stop early by the plain form of a weighted `valid_metric`, which is less noisy."""
    once_per_pair: bool = _key(FIT | LISTS, False)
    """ItemKNN and EASE ignore how often a user had an item. A backtest without repeats sets it."""
    search_space: Grids | None = _key(FIT)
    """The values to tune over, one key at a time, as in `{reg_weight: [1, 10]}`. A model's own
    grid goes on for up to six steps while its best value is at an end; yours does not."""
    epochs: int = _key(FIT | RECBOLE, 300, ge=1, le=1_000_000, strict=True)
    """The most passes over the rows. For ALS and BayesTMTF, an epoch is a sweep."""
    eval_step: int = _key(FIT | RECBOLE, 1, strict=True)
    """The epochs between two validations."""
    stopping_step: int = _key(FIT | RECBOLE, 10, ge=0, strict=True)
    """How many validations without a gain end the training."""
    embedding_size: int | None = _key(FIT | RECBOLE, ge=1, le=4096, strict=True)
    """The number of factors. BayesTMTF chooses it by the size of the log."""
    reg_weight: Penalty | list[Any] | None = _key(FIT | RECBOLE)
    """The L2 penalty against the summed loss; for ExposureMF and DancerRank, for each click. The
    factor models' default suits a five-point scale, and tuning adapts it."""
    learner: Learner | None = _key(FIT | RECBOLE)
    """RecBole's optimiser."""
    learning_rate: float | None = _key(FIT | RECBOLE, gt=0, le=1e30, strict=True)
    """The step size of training by gradient."""
    weight_decay: Penalty | None = _key(FIT | RECBOLE)
    """The optimiser's own penalty."""
    train_batch_size: int | None = _key(FIT | RECBOLE, ge=1, strict=True)
    """The rows in one step of training by gradient."""
    train_neg_sample_args: dict[str, Any] | None = _key(FIT | RECBOLE)
    """How RecBole draws negatives."""
    eval_batch_size: int | None = _key(FIT | RECBOLE, ge=1, strict=True)
    """The rows that a RecBole model scores at once."""

    seed: int = _key(RUN | RECBOLE, 2020, ge=0, lt=2**32)
    """The same seed, data, settings and machine give the same result on a CPU. On CUDA,
    gradients add up in no fixed order."""
    seeds: int = _key(RUN, 1, ge=1, le=100, strict=True)
    """`compare` repeats each tuned model with this many seeds."""
    model_settings: dict[str, dict[str, Any]] | None = _key(RUN)
    """In `compare`, settings for one model, as in `{TMF: {embedding_size: 8}}`. A name may have
    a loss, as in `TMF:dr`. None may alter the rows or the test."""
    threads: int | None = _key(RUN, ge=1, le=1024)
    """By default, all cores. In `compare` it is the number of worker processes."""
    log_wandb: bool = _key(RUN | RECBOLE, False)
    """Send the result to Weights & Biases."""
    wandb_project: Any = _key(RUN | RECBOLE, "recbole")
    """The project there."""
    log_mlflow: bool = _key(RUN, False)
    """Send the result to MLflow."""
    use_gpu: bool = _key(RUN | RECBOLE, True, strict=True)
    """Train by gradient on CUDA, if it is there. The other models never use it."""

    @field_validator(*_CHOICES, mode="before")
    @classmethod
    def _one_of(cls, value: object, info: Any) -> object:
        choices = {choice.lower(): choice for choice in get_args(_CHOICES[info.field_name])}
        if value is None or str(value).lower() in choices:
            return choices.get(str(value).lower())
        raise unknown_name(info.field_name, value, choices.values())

    @field_validator("debias", mode="before")
    @classmethod
    def _as_a_name(cls, value: object) -> object:
        """Let `debias: true` reach the check that lists the losses."""
        return str(value).lower() if isinstance(value, bool) else value

    @field_validator("missing_rating", mode="before")
    @classmethod
    def _as_several(cls, value: object) -> object:
        if isinstance(value, str):
            return () if value.strip().lower() == "none" else value.split(",")
        return (value,) if isinstance(value, int | float) else value

    @field_validator("timezone", mode="before")
    @classmethod
    def _a_zone(cls, value: object) -> str:
        return DEFAULT_TIMEZONE if value is None else get_timezone(str(value)).key

    @field_validator("horizon", mode="before")
    @classmethod
    def _a_length(cls, value: object) -> str | None:
        if isinstance(value, timedelta):
            value = f"{value.total_seconds():f}s"
        return None if value is None else format_duration(parse_duration(value))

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
        return None if self.horizon is None else parse_duration(self.horizon)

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
