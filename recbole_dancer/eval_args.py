"""RecBole's `eval_args` as typed values: how rows are split, and which items are ranked."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, Literal, TypeAlias

from recbole_dancer.errors import SettingsError, unknown_name

MAX_NEGATIVES = 10_000  # for each row

_KEYS = ("split", "order", "group_by", "mode")
_LEFT_OUT_PARTS = ("valid_and_test", "valid_only", "test_only")
_MODE = re.compile(r"(full|labeled)|(uni|pop)([1-9]\d*)")


@dataclass(frozen=True)
class RatioSplit:
    """`{RS: [0.8, 0.1, 0.1]}`: shares of the rows, for training, validation and testing."""

    shares: tuple[float, ...]

    def to_config(self) -> dict[str, Any]:
        return {"RS": list(self.shares)}


@dataclass(frozen=True)
class LeaveOneOutSplit:
    """`{LS: valid_and_test}`: each user gives one row to validation, to testing or to each."""

    parts: str

    @property
    def has_valid(self) -> bool:
        return self.parts != "test_only"

    @property
    def has_test(self) -> bool:
        return self.parts != "valid_only"

    def to_config(self) -> dict[str, Any]:
        return {"LS": self.parts}


@dataclass(frozen=True)
class TimeShareSplit:
    """`{TS: [0.8, 0.1, 0.1]}`: two cutoffs for all users, placed to give these shares of rows."""

    shares: tuple[float, ...]

    def to_config(self) -> dict[str, Any]:
        return {"TS": list(self.shares)}


@dataclass(frozen=True)
class DateSplit:
    """`{TS: [2019-01-01, 2020-01-01]}`: the first dates of validation (optional) and of testing."""

    starts: tuple[date | float | str, ...]

    def to_config(self) -> dict[str, Any]:
        return {"TS": list(self.starts)}


SplitMethod: TypeAlias = RatioSplit | LeaveOneOutSplit | TimeShareSplit | DateSplit
DEFAULT_SHARES = (0.8, 0.1, 0.1)


@dataclass(frozen=True)
class CandidateMode:
    """Which items a target is ranked among: all, the user's labelled ones, or a sample.

    `uni` samples negatives uniformly, and `pop` by popularity.
    """

    name: Literal["full", "labeled", "uni", "pop"]
    n_negatives: int = 0  # for each target, if they are sampled

    @classmethod
    def parse(cls, text: object) -> "CandidateMode":
        match: Any = _MODE.fullmatch(str(text))
        if not match:
            raise ValueError("mode is full, labeled, or a sample such as uni100 or pop100")
        n_negatives = int(match[3] or 0)
        check_number_of_negatives(n_negatives)
        return cls(match[1] or match[2], n_negatives)

    def __str__(self) -> str:
        return f"{self.name}{self.n_negatives or ''}"


FULL = CandidateMode("full")
LABELED = CandidateMode("labeled")


@dataclass(frozen=True)
class CandidateModes:
    valid: CandidateMode = FULL
    test: CandidateMode = FULL

    @classmethod
    def parse(cls, value: object) -> "CandidateModes":
        """Read one mode, or a mapping with `valid` and `test`. One that is given serves both."""
        by_part = value if isinstance(value, Mapping) else {"valid": value}
        either = by_part.get("valid", by_part.get("test", "full"))
        return cls(CandidateMode.parse(either), CandidateMode.parse(by_part.get("test", either)))

    def to_config(self) -> dict[str, str]:
        return {"valid": str(self.valid), "test": str(self.test)}


@dataclass(frozen=True)
class EvalArgs:
    split: SplitMethod = RatioSplit(DEFAULT_SHARES)
    order: Literal["RO", "TO"] = "RO"  # random, or by time
    group_by: Literal["user", "none"] = "user"
    mode: CandidateModes = CandidateModes()
    stated_keys: frozenset[str] = frozenset()  # the other keys hold the defaults above

    @classmethod
    def parse(cls, value: object) -> "EvalArgs":
        """Read `eval_args` as a config has it. Raise `ValueError` if it is malformed."""
        if isinstance(value, EvalArgs):
            return value
        if not isinstance(value, Mapping):
            raise ValueError("it must be a mapping, as in {order: TO}")
        for key in value:
            if key not in _KEYS:
                raise unknown_name("eval_args key", key, _KEYS)

        parsed: dict[str, Any] = {}
        # RecBole's configs for ready-made files leave `split` and `order` empty.
        if value.get("split") is not None:
            parsed["split"] = _parse_split(value["split"])
        if value.get("order") is not None:
            parsed["order"] = _one_of("eval_args.order", value["order"], ("RO", "TO"))
        if "group_by" in value:
            group_by = str(value["group_by"]).lower()
            parsed["group_by"] = _one_of("eval_args.group_by", group_by, ("user", "none"))
        if "mode" in value:
            parsed["mode"] = CandidateModes.parse(value["mode"])
        return cls(**parsed, stated_keys=frozenset(parsed))

    def with_defaults(self, defaults: "EvalArgs") -> "EvalArgs":
        """Return these values, with those of `defaults` for the keys that are not stated."""
        stated = {key: getattr(self, key) for key in self.stated_keys}
        return replace(defaults, **stated, stated_keys=self.stated_keys | defaults.stated_keys)

    def completed(self) -> "EvalArgs":
        """Return the same values with every key stated, so that `to_config` writes them all."""
        return replace(self, stated_keys=frozenset(_KEYS))

    def to_config(self) -> dict[str, Any]:
        """Return the stated keys as a config has them."""
        values = {
            "split": self.split.to_config(),
            "order": self.order,
            "group_by": self.group_by,
            "mode": self.mode.to_config(),
        }
        return {key: value for key, value in values.items() if key in self.stated_keys}

    @property
    def has_global_cutoffs(self) -> bool:
        """Whether the split is `TS`, which cuts all users' rows at the same dates."""
        return isinstance(self.split, TimeShareSplit | DateSplit)

    @property
    def is_by_time(self) -> bool:
        """Whether each user's held-out rows come after their training rows."""
        return self.order == "TO" or self.has_global_cutoffs

    @property
    def is_labeled(self) -> bool:
        """Whether validation or testing scores the held-out rows alone, as labels."""
        return LABELED in (self.mode.valid, self.mode.test)


def check_number_of_negatives(count: int) -> None:
    if count > MAX_NEGATIVES:
        raise ValueError(f"that is {count:,} negatives a row, and the limit is {MAX_NEGATIVES:,}")


def bad_shares(value: object) -> SettingsError:
    return SettingsError(
        f"eval_args.split has {value!r}; it needs three shares, as in [0.8,0.1,0.1]."
    )


def _parse_split(value: object) -> SplitMethod:
    """Read a split such as `{RS: [0.8, 0.1, 0.1]}`."""
    if not isinstance(value, Mapping) or len(value) != 1:
        raise SettingsError(f"eval_args.split is {value!r}; write it as {{RS: [0.8,0.1,0.1]}}.")
    ((method, argument),) = value.items()
    _one_of("eval_args.split", method, ("RS", "LS", "TS"))
    if method == "RS":
        return RatioSplit(_parse_shares(argument))
    if method == "LS":
        return LeaveOneOutSplit(_one_of("eval_args.split.LS", argument, _LEFT_OUT_PARTS))
    values = list(argument) if isinstance(argument, list | tuple) else [argument]
    if len(values) == len(DEFAULT_SHARES):
        return TimeShareSplit(_parse_shares(values))
    return DateSplit(tuple(values))


def _parse_shares(value: object) -> tuple[float, ...]:
    """Read a list of shares. It may have any length, as plain RecBole allows that."""
    if not isinstance(value, list | tuple) or not value:
        raise bad_shares(value)
    if not all(isinstance(share, int | float) for share in value):
        raise bad_shares(value)
    if min(value) < 0 or not value[0] > 0:
        raise bad_shares(value)
    return tuple(value)


def _one_of(key: str, value: Any, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise unknown_name(key, value, choices)
    return value
