"""Every setting, declared once, and the typed objects that hold them.

To add a setting, declare it in one of the five `...Keys` classes. Its docstring becomes its entry
in docs/reference/settings.md. Keys are flat, as users write them.

A call's keywords and config files are validated once, into `UserSettings`. `resolve`, in
training/resolving.py, adds what the model and the log decide, and returns `Settings`. Each stage
declares only the part of those that it may read:

    DataSettings        loading and splitting a log
    ProtocolSettings    those, and evaluating; it has no key that may differ between models
    Settings            those, and training one model
"""

import functools
import inspect
import math
from collections.abc import Callable, Collection, Mapping
from datetime import date, datetime, timedelta
from enum import Flag, auto
from itertools import pairwise
from numbers import Real
from typing import Annotated, Any, Literal, Self, TypeVar, cast, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from recbole_dancer.durations import format_duration, parse_duration
from recbole_dancer.errors import SettingsError, unknown_name
from recbole_dancer.eval_args import EvalArgs, check_number_of_negatives
from recbole_dancer.timezones import DEFAULT_TIMEZONE, get_timezone

AUTO = "auto"  # in place of a value that validation is to choose
MAX_AGE_BINS = 100
MAX_FORECAST_POWER = 100
MAX_WINDOWS = 100
FORECAST_POWER_KEYS = ("forecast_power", "real_time_forecast_power")
MAX_PENALTY = 1e18  # models compute in single precision
# The saved settings that `fit --like` does not take over.
KEYS_NOT_REFITTED = {
    # These are about a test, and `fit` has none.
    "eval_args",
    "windows",
    "replay",
    "train_on_valid",
    "test_is_random",
    "reference_date",
    "metrics",
    "valid_metric",
    # These are about the earlier command, its machine and its files.
    "model",
    "threads",
    "benchmark_filename",
}


def as_integer_if_whole(value: object) -> object:
    """Return 16 for 16.0 or a NumPy integer, which search libraries draw, and else the value."""
    if isinstance(value, Real) and not isinstance(value, bool) and value % 1 == 0:
        return math.floor(value)
    return value


Integer = Annotated[int, Field(strict=True), BeforeValidator(as_integer_if_whole)]
Task = Literal["rating", "ranking"]
Solver = Literal["als", "adam"]
Period = Literal["age", "calendar", "month", "weekday", "hour", "tenure"]
AgeUnit = Literal["hour", "day", "week", "month", "year"]
Learner = Literal["adam", "adamw", "sgd", "adagrad", "rmsprop", "sparse_adam"]
Penalty = Annotated[float, Field(ge=0, le=MAX_PENALTY, strict=True)]
Positive = Annotated[float, Field(gt=0)]
Cutoff = Annotated[Integer, Field(ge=1, le=10_000)]
Grids = dict[str, Annotated[list[Any], Field(min_length=1)]]

# These keys take one of a few names, in any case.
_CHOICES = {
    "task": Task,
    "solver": Solver,
    "period": Period,
    "age_unit": AgeUnit,
    "learner": Learner,
}
_NEGATIVE_SAMPLING_KEYS = ("distribution", "sample_num", "alpha", "dynamic", "candidate_num")
_MAX_QUOTED_LENGTH = 60  # of a bad value, in an error message


class Tag(Flag):
    """Properties of a key that cut across its group."""

    NONE = 0
    FILTER = auto()  # It removes rows, so it must be applied to a log only once.
    WEIGHTS = auto()  # The weighted metrics need it, and it can leave all else unchanged.
    RECBOLE = auto()  # Plain RecBole has it too.


def _key(default: Any = None, tags: Tag = Tag.NONE, **limits: Any) -> Any:
    """Declare a key. `limits` are pydantic's, and a default of None leaves the value open."""
    return Field(default, json_schema_extra={"tags": tags.value}, **limits)


class _Keys(BaseModel):
    """Immutable values that know which of their keys were set, and which hold defaults.

    Keys that are not declared here, which are a model's or RecBole's, are kept unchecked.
    """

    model_config = ConfigDict(
        frozen=True, extra="allow", allow_inf_nan=False, protected_namespaces=(), defer_build=True
    )

    def __contains__(self, key: str) -> bool:
        """Return whether the key was set."""
        return key in self.model_fields_set

    @property
    def stated_keys(self) -> frozenset[str]:
        """The keys that were set."""
        return frozenset(self.model_fields_set)

    def get(self, key: str) -> Any:
        """Return the value of any key, declared or not, or None if it has none."""
        return vars(self).get(key, (self.model_extra or {}).get(key))

    def without(self, keys: Collection[str]) -> Self:
        """Return a copy in which these keys are unset, and so have their defaults."""
        values = {key: value for key, value in self if key not in keys}
        return self.model_construct(self.model_fields_set - set(keys), **values)

    def to_config(self) -> dict[str, Any]:
        """Return the keys that were set, with their values as a config file has them."""
        return {
            key: value.to_config() if isinstance(value, EvalArgs) else value
            for key, value in self
            if key in self
        }

    @field_validator(*_CHOICES, mode="before", check_fields=False)
    @classmethod
    def _match_choice(cls, value: object, info: ValidationInfo) -> str | None:
        key = str(info.field_name)
        choices = get_args(_CHOICES[key])
        if value is None:
            return cls.model_fields[key].default
        if str(value).lower() not in choices:
            raise unknown_name(key, value, choices)
        return str(value).lower()


class DataKeys(_Keys):
    """Which rows count, and how time is divided."""

    missing_rating: tuple[float, ...] | None = _key()
    """Values that stand for a missing rating, such as `-1` or `[0, 999]`. Set `none` if every value
    is a real rating."""
    timezone: str = _key(DEFAULT_TIMEZONE)
    """An IANA name, such as `Europe/Paris`. It applies to times without an offset, both in the log
    and in any date that you pass. It also defines months, weekdays and hours. A saved model
    remembers it."""
    keep_stray_times: bool = _key(False)
    """Use every time as it is written, even if it is an outlier."""
    drop_incomplete: bool = _key(False)
    """Drop rows with an empty field or an outlying time, however many there are. Otherwise, too
    many such rows get the log refused."""
    threshold: dict[str, float] | None = _key(min_length=1, tags=Tag.RECBOLE)
    """`{rating: 4}` turns ratings into labels: a rating of 4 or more is positive. For ranking, only
    the positive rows are kept."""
    val_interval: dict[str, Any] | None = _key(tags=Tag.FILTER | Tag.RECBOLE)
    """RecBole's filter on the values of fields, as in `{rating: "[3,inf)"}`."""
    rm_dup_inter: Literal["first", "last"] | None = _key(tags=Tag.FILTER | Tag.RECBOLE)
    """Keep only the `first` or the `last` row of each user-item pair."""
    user_inter_num_interval: Any = _key(tags=Tag.FILTER | Tag.RECBOLE)
    """RecBole's filter on the number of rows per user, as in `"[5,inf)"`."""
    item_inter_num_interval: Any = _key(tags=Tag.FILTER | Tag.RECBOLE)
    """RecBole's filter on the number of rows per item."""
    promotions: str | list[Any] | None = _key(tags=Tag.FILTER)
    """Promotions whose effect to discount: a file, a list of rows, or `auto` to detect them. `none`
    drops the promotions that a saved model remembers."""
    period: Period = _key("age", tags=Tag.WEIGHTS)
    """How models and propensities divide time: by the item's `age`, by `calendar` time, by `month`,
    `weekday` or `hour`, or by the user's `tenure`. It affects the evaluation's weights and which
    rows count as repeats, so all models in a comparison share it."""
    age_unit: AgeUnit | None = _key(tags=Tag.WEIGHTS)
    """The unit of item ages: `hour`, `day`, `week`, `month` or `year` (365 days). Under another
    `period`, it is the unit of tenure or calendar time. The default is the longest unit that fits
    five times into the highest age."""
    age_bins: tuple[float, ...] | None = _key(tags=Tag.WEIGHTS)
    """The lower edges of the age bins, in `age_unit`. The default is the paper's
    `[0,1,3,5,8,11,15]`, stretched to the highest age in the log. With `period: calendar`, the
    default bins hold about equally many rows."""
    birth_field: str | None = _key(tags=Tag.WEIGHTS)
    """The column that holds each item's release date or year, in the log or in a dataset's `.item`
    file. Without a release date, an item's age counts from its first row."""
    propensity_period: Positive | AgeUnit | None = _key(tags=Tag.WEIGHTS)
    """The length of time that one cell covers, as a multiple of `age_unit` or as a unit's name. The
    default is 1. The last period is open-ended. It is the twentieth, or it starts at 4/3 of the
    last bin's edge if that is later. Rows of one user and item in one period are repeats, so this
    key can change a random split."""

    @field_validator("missing_rating", mode="before")
    @classmethod
    def _split_values(cls, value: object) -> object:
        if isinstance(value, str):
            return () if value.strip().lower() == "none" else value.split(",")
        return (value,) if isinstance(value, int | float) else value

    @field_validator("timezone", mode="before")
    @classmethod
    def _normalise_timezone(cls, value: object) -> str:
        return DEFAULT_TIMEZONE if value is None else get_timezone(str(value)).key

    @field_validator("age_bins")
    @classmethod
    def _check_age_bins(cls, bins: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if bins is None:
            return None
        if len(bins) > MAX_AGE_BINS:
            raise ValueError(f"there are {len(bins):,} bins and the limit is {MAX_AGE_BINS}")
        if not bins or bins[0] != 0 or any(low >= high for low, high in pairwise(bins)):
            raise ValueError("lower edges must start at 0 and rise, as in [0,1,3,5]")
        return bins


class SplitKeys(_Keys):
    """What is predicted, and which rows are held out."""

    task: Task | None = _key()
    """`rating` predicts ratings, and `ranking` makes lists. The default is `rating` if the log has
    ratings and the model can predict them."""
    eval_args: Annotated[EvalArgs, PlainValidator(EvalArgs.parse)] = _key(
        EvalArgs(), tags=Tag.RECBOLE
    )
    """How the rows are [split](splits.md), and which items are candidates."""
    windows: Integer | None = _key(ge=1, le=MAX_WINDOWS)
    """The number of test windows in a backtest, and also of its validation windows. The default is
    3, or more if the log has too few returning users. Setting this key or `horizon` makes `run` do
    a backtest."""
    horizon: str | None = _key()
    """The length of a backtest's window, such as `7d`. The units are `s`, `min`, `h`, `d`, `w`,
    `mo` and `y`. It also tells models how far ahead to predict. In `fit`, or together with
    `eval_args`, that is its only effect."""
    replay: bool | None = _key()
    """Evaluate real-time lists in place of a backtest: predict each event from all earlier ones."""
    train_on_valid: bool = _key(False)
    """Train on the validation rows too."""
    test_is_random: bool = _key(False, tags=Tag.WEIGHTS)
    """Say that the items in `--test` were shown at random, so that the test rows get no weights.
    Whatever this key says, training and validation ignore a test file, unless it has propensities
    or comes after the log in time."""
    unbiased_sample: Any = _key()
    """A file of ratings of randomly shown items, separate from the test rows. If it has 500 rows or
    more, tuning chooses settings on it. If the propensities are estimated from it too, each third
    of it is scored with propensities from the other two thirds."""

    @field_validator("horizon", mode="before")
    @classmethod
    def _normalise_horizon(cls, value: object) -> str | None:
        if isinstance(value, timedelta):
            value = f"{value.total_seconds():f}s"
        return None if value is None else format_duration(parse_duration(value))

    @property
    def horizon_seconds(self) -> float | None:
        return None if self.horizon is None else parse_duration(self.horizon)


class EvaluationKeys(_Keys):
    """The candidates, the metrics and their weights."""

    repeatable: bool = _key(False, tags=Tag.RECBOLE)
    """Whether a list may hold items that the user has already seen. If so, repeat interactions
    count as hits."""
    existing_items_only: bool = _key(True)
    """Recommend only items that exist at the time of the list. Plain RecBole does not check that.
    Under leave-one-out in order of time the default is false, because the set of existing items
    would reveal the held-out row's time."""
    metrics: list[str] = _key([], tags=Tag.RECBOLE)
    """The metrics to report. The default is the plain ones and their SNIPS versions. For ratings
    they are `MSE`, `RMSE`, `MAE` and `ACC`, with an optional prefix `IPS`, `SNIPS`, `UserSNIPS` or
    `DR`."""
    valid_metric: str = _key("", tags=Tag.RECBOLE)
    """The metric that tuning, early stopping and RecBole's `HyperTuning` optimise. The default is
    `NDCG` for ranking and `SNIPSMSE` for ratings, whatever `debias` is. For a ranker that is
    evaluated on labels, it is `SNIPSAUC`. On impressions, the default metric has no `SNIPS`
    prefix."""
    topk: list[Cutoff] = _key([10], min_length=1, tags=Tag.RECBOLE)
    """The list lengths at which ranking metrics are computed."""
    metric_decimal_place: int = _key(6, tags=Tag.RECBOLE)
    """The number of decimals to which metrics are rounded."""
    eval_propensity_model: str | type | None = _key(tags=Tag.WEIGHTS)
    """The propensity estimator for the weighted metrics. Its default is chosen by the same rule as
    that of `propensity_model`."""
    propensity_folds: int = _key(5, ge=1, le=20, tags=Tag.WEIGHTS)
    """The number of folds for cross-fitting the propensities. With 1, they are fitted on all cells,
    as in the paper. This key and the next three affect the evaluation's weights, so keep them fixed
    across runs that you compare."""
    propensity_calibration: bool = _key(True, tags=Tag.WEIGHTS)
    """Calibrate the propensities by isotonic regression."""
    propensity_reg_weight: float = _key(4.0, gt=0, le=MAX_PENALTY, tags=Tag.WEIGHTS)
    """The L2 penalty of the propensity models that have embeddings."""
    exposure_power: float = _key(0.5, ge=0, le=1, tags=Tag.WEIGHTS)
    """For clicks, an item's exposure is estimated as its popularity to this power."""
    reference_date: int | float | datetime | date | str | None = _key(tags=Tag.WEIGHTS)
    """The `Reweighted` metrics restore the distribution of items at this date."""
    reweight_items: int | None = _key(ge=1, tags=Tag.WEIGHTS)
    """For the `Reweighted` metrics, weight only this many items, those that changed most. By
    default, all items are weighted."""

    @field_validator("metrics", "topk", mode="before")
    @classmethod
    def _wrap_single_value(cls, value: object) -> object:
        return [value] if isinstance(value, str | int) else value


class TrainingKeys(_Keys):
    """How one model is trained. These may differ between models, and between trials."""

    debias: str = _key("naive")
    """The debiasing method: `naive` (none), `static` (IPS), `dancer` (IPS that changes with item
    age) or `dr` (doubly robust). The default is `dancer` for the factorisation models, ExposureMF
    and DancerRank. It is `static` for published baselines such as IPS, and `naive` for other
    models."""
    propensity_model: str | type | None = _key()
    """The propensity estimator for the training weights. The default is `logged` if the log has
    propensities, `NaiveBayes+Pop` if `unbiased_sample` has 500 ratings, and otherwise
    `SmoothPop`."""
    propensity_settings: dict[str, Any] | None = _key()
    """Keywords for the constructor of `propensity_model`. They never affect evaluation."""
    weight_power: float = _key(0.25, ge=0, le=1)
    """How strongly to correct, from 0 to 1. A row with the propensity `p` gets the training weight
    `max(p, weight_clip) ** -weight_power`, scaled to a mean of 1. The value 1 gives the paper's
    Equation 8, and is the default for `dr`, IPS and BayesTMTF. For ratings with logged
    propensities, the best of 1, 0.5 and 0 is chosen. RecBole's rankers use weights only if you set
    this key. The weights then replace negative sampling by exposure."""
    forecast_power: float | Literal["auto"] | None = _key()
    """A ranker adds this multiple of the logarithm of an item's recent popularity to its score. The
    default for ExposureMF is 1. For RecBole's rankers under `static` or `dancer` it is `auto`,
    which chooses on the validation rows. Under `naive`, setting it adds this term with no other
    correction."""
    real_time_forecast_power: float | None = _key(ge=0, le=MAX_FORECAST_POWER)
    """The same multiple for the real-time lists of RecBole's rankers. It defaults to
    `forecast_power`. If that is `auto` and the model is retrained after validation, the best value
    in a replay is used."""
    weight_clip: float = _key(0.0, ge=0, le=1)
    """Propensities below this value are raised to it, which caps the training weights."""
    age_correction: bool | None = _key()
    """After training, refit each period's offset with the full weights `1 / p`. Tuning turns this
    on for `dancer` and `dr`."""
    solver: Solver | None = _key()
    """How the factorisation models are trained. The default is `als` for ratings and `adam` for
    ranking. The paper uses `adam`."""
    offset_reg_weight: Penalty | None = _key()
    """The L2 penalty on the offsets (bias terms). The default is 4 with `als`, and otherwise
    `reg_weight`."""
    extra_reg_weight: Penalty | None = _key()
    """The L2 penalty on any parameters that your own subclass adds. It defaults to `reg_weight`."""
    cg_steps: int | None = _key(ge=1, le=1000)
    """The number of conjugate-gradient steps for each user or item in one ALS sweep."""
    stop_unweighted: bool = _key(False)
    """Use the unweighted form of `valid_metric` for early stopping, because it is less noisy. It is
    on under `debias: naive`, unless you set `valid_metric`."""
    once_per_pair: bool = _key(False)
    """Make ItemKNN and EASE count each user-item pair once, however often it occurs. A backtest
    turns this on unless `repeatable` is set."""
    search_space: Grids | None = _key()
    """The values to try in tuning, as in `{reg_weight: [1, 10]}`. Keys are tuned one at a time. A
    model's built-in grid is extended by up to six steps if its best value is at an edge. Your own
    grid is not extended."""
    epochs: Integer = _key(300, ge=1, le=1_000_000, tags=Tag.RECBOLE)
    """The maximum number of passes over the training rows. For ALS and BayesTMTF, an epoch is one
    sweep."""
    eval_step: Integer = _key(1, tags=Tag.RECBOLE)
    """The number of epochs between two validations."""
    stopping_step: Integer = _key(10, ge=0, tags=Tag.RECBOLE)
    """Training stops early after this many validations without an improvement."""
    embedding_size: Integer | None = _key(ge=1, le=4096, tags=Tag.RECBOLE)
    """The length of each embedding. BayesTMTF chooses it from the size of the log."""
    reg_weight: Penalty | list[Any] | None = _key(tags=Tag.RECBOLE)
    """The L2 penalty, relative to the loss summed over all rows. For ExposureMF and DancerRank, it
    is relative to one click's loss. The factorisation models' default suits a five-point rating
    scale, and tuning adapts it to other scales."""
    learner: Learner | None = _key(tags=Tag.RECBOLE)
    """RecBole's optimiser, such as `adam` or `sgd`."""
    learning_rate: float | None = _key(gt=0, le=1e30, strict=True, tags=Tag.RECBOLE)
    """The step size of gradient descent."""
    weight_decay: Penalty | None = _key(tags=Tag.RECBOLE)
    """The optimiser's own L2 penalty."""
    train_batch_size: Integer | None = _key(ge=1, tags=Tag.RECBOLE)
    """The number of rows in one step of gradient descent."""
    train_neg_sample_args: dict[str, Any] | None = _key(tags=Tag.RECBOLE)
    """How RecBole draws negative samples."""
    eval_batch_size: Integer | None = _key(ge=1, tags=Tag.RECBOLE)
    """The number of rows that a RecBole model scores at once."""

    @field_validator("debias", mode="before")
    @classmethod
    def _spell_boolean(cls, value: object) -> object:
        """Let `debias: true` reach the later check, whose message lists the losses."""
        return str(value).lower() if isinstance(value, bool) else value

    @field_validator("forecast_power", mode="before")
    @classmethod
    def _check_forecast_power(cls, value: object) -> object:
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        if value in (None, AUTO) or (is_number and 0 <= cast(float, value) <= MAX_FORECAST_POWER):
            return value
        raise ValueError(f"choose from 0 to {MAX_FORECAST_POWER}, or {AUTO}")

    @field_validator("train_neg_sample_args")
    @classmethod
    def _check_negative_sampling(cls, value: dict[str, Any] | None) -> dict[str, Any] | None:
        arguments = value or {}
        for key in arguments:
            if key not in _NEGATIVE_SAMPLING_KEYS:
                raise unknown_name("train_neg_sample_args key", key, _NEGATIVE_SAMPLING_KEYS)
        if isinstance(arguments.get("sample_num"), int):
            check_number_of_negatives(arguments["sample_num"])
        return value


class RunKeys(_Keys):
    """How the work is done. Every stage may read these."""

    seed: int = _key(2020, ge=0, lt=2**32, tags=Tag.RECBOLE)
    """The random seed. On a CPU, the same seed, data, settings and machine give the same result. On
    CUDA they may not, because gradients are summed in no fixed order."""
    seeds: Integer = _key(1, ge=1, le=100)
    """`compare` repeats each tuned model with this many seeds."""
    p_values_against: str | None = _key()
    """In `compare`, the model that the p-values test every other against, as in `BPR:naive`. The
    default is the winner."""
    model_settings: dict[str, dict[str, Any]] | None = _key()
    """In `compare`, settings for a single model, as in `{TMF: {embedding_size: 8}}`. A name may
    include a debiasing method, as in `TMF:dr`. These settings may not change the data or the
    evaluation."""
    threads: int | None = _key(ge=1, le=1024)
    """The number of threads; by default, one for each core. In `compare` it is the number of worker
    processes. It limits training. Making lists follows the variable `OMP_NUM_THREADS`."""
    log_wandb: bool = _key(False, tags=Tag.RECBOLE)
    """Send the result to Weights & Biases."""
    wandb_project: Any = _key("recbole", tags=Tag.RECBOLE)
    """The name of the project in Weights & Biases."""
    log_mlflow: bool = _key(False)
    """Send the result to MLflow."""
    use_gpu: bool = _key(True, strict=True, tags=Tag.RECBOLE)
    """Use CUDA, if it is available, for models that are trained by gradient descent. Other models
    never use it."""

    @property
    def n_threads(self) -> int:
        from joblib import cpu_count  # It respects affinity and container quotas.

        return self.threads or cpu_count()


class UserSettings(RunKeys, TrainingKeys, EvaluationKeys, SplitKeys, DataKeys):
    """What a user asked for, validated. `"seed" in settings` tells whether they set that key."""

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> "UserSettings":
        """Validate flat config values, or raise `SettingsError` for the first bad one."""
        return validated(cls, values)

    def updated(self, values: Mapping[str, Any]) -> "UserSettings":
        """Return a copy with these keys set. Only the new values are validated."""
        if not values:
            return self
        parsed = self.parse(values)
        return self.model_copy(update={key: parsed.get(key) for key in values})

    def with_defaults(self, values: Mapping[str, Any]) -> "UserSettings":
        """Return a copy with those of these keys set that were not set already."""
        return self.updated({key: value for key, value in values.items() if key not in self})

    def with_training(self, values: Mapping[str, Any]) -> "UserSettings":
        """Return a variant for one model or trial, which keeps the rows, split and candidates."""
        shared_keys = PROTOCOL_KEYS.intersection(values) - {"metrics", "valid_metric"}
        if shared_keys:
            raise SettingsError(
                f"{min(shared_keys)} must be the same for all models and trials. Set it by itself."
            )
        return self.updated(values)


class DataSettings(RunKeys, SplitKeys, DataKeys):
    """The resolved settings by which a log is loaded and split."""

    task: Task


class ProtocolSettings(DataSettings, EvaluationKeys):
    """The resolved settings by which any model is evaluated."""

    @property
    def lists_repeats(self) -> bool:
        """Whether a list may hold an item that the user has seen."""
        return self.task == "ranking" and self.repeatable


class Settings(ProtocolSettings, TrainingKeys):
    """The resolved settings for training and evaluating one model.

    A key that is still None is switched off, or is left to code that measures it on the rows.
    """

    # This is no key. It is false if the model meets its loss without any propensities.
    weighs_rows: bool = True

    @classmethod
    def from_complete(cls, values: UserSettings, weighs_rows: bool = True) -> "Settings":
        """Return settings from values in which the task, split and metrics are decided already."""
        assert values.task is not None
        return cls.model_construct(set(values.stated_keys), **dict(values, weighs_rows=weighs_rows))


def _keys_tagged(tag: Tag) -> frozenset[str]:
    fields: Mapping[str, Any] = UserSettings.model_fields
    return frozenset(key for key in fields if tag in Tag(fields[key].json_schema_extra["tags"]))


ALL_KEYS = frozenset(UserSettings.model_fields)
DATA_KEYS = frozenset(DataKeys.model_fields)
TRAINING_KEYS = frozenset(TrainingKeys.model_fields)
RUN_KEYS = frozenset(RunKeys.model_fields)
PROTOCOL_KEYS = ALL_KEYS - TRAINING_KEYS - RUN_KEYS  # the rows, the split and the evaluation
FILTER_KEYS = _keys_tagged(Tag.FILTER)
WEIGHT_KEYS = _keys_tagged(Tag.WEIGHTS)
PLUGIN_KEYS = ALL_KEYS - _keys_tagged(Tag.RECBOLE)  # those that plain RecBole does not have
TRACKING_KEYS = frozenset({"log_wandb", "log_mlflow", "wandb_project"})

Typed = TypeVar("Typed")
_adapter_for: Callable[[type], Any] = functools.cache(TypeAdapter)


def validated(settings_class: type[Typed], values: Mapping[str, Any]) -> Typed:
    """Build a pydantic model or a dataclass, or raise a one-line `SettingsError`."""
    try:
        return _adapter_for(settings_class).validate_python(dict(values))
    except ValidationError as error:
        raise _explain_first_problem(error, settings_class, values) from None


def _explain_first_problem(
    error: ValidationError, settings_class: type, values: Mapping[str, Any]
) -> SettingsError:
    """Convert the first of pydantic's complaints to an error that names the key and its value."""
    problem = error.errors()[0]
    cause = problem.get("ctx", {}).get("error")
    if isinstance(cause, SettingsError):
        return cause
    if not problem["loc"]:  # the check was of several keys together
        return SettingsError(f"{cause}.")
    key = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        return unknown_name("setting", key, inspect.signature(settings_class).parameters)
    if problem["type"] == "less_than_equal":
        cause = f"the limit is {problem['ctx']['le']:,.10g}"
    quoted = repr(values.get(key))
    if len(quoted) >= _MAX_QUOTED_LENGTH:
        quoted = quoted[: _MAX_QUOTED_LENGTH - 3] + "..."
    return SettingsError(f"Setting {key}={quoted}: {cause or problem['msg']}.")
