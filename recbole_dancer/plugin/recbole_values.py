"""The ranges of RecBole's most used keys, which it does not check. They need no torch."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from recbole_dancer.config.settings import MAX_PENALTY, validated


class _RecBoleValues(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    epochs: int = Field(default=1, ge=1, le=1_000_000)
    embedding_size: int = Field(default=1, ge=1, le=4096)
    train_batch_size: PositiveInt = 1
    eval_batch_size: PositiveInt = 1
    eval_step: int = 1
    stopping_step: int = Field(default=1, ge=0)
    learning_rate: float = Field(default=1, gt=0, le=1e30)
    weight_decay: float = Field(default=0, ge=0, le=MAX_PENALTY)
    reg_weight: float = Field(default=0, ge=0, le=MAX_PENALTY)
    learner: Literal["adam", "adamw", "sgd", "adagrad", "rmsprop", "sparse_adam"] = "adam"
    topk: list[Annotated[int, Field(ge=1, le=10_000)]] = Field(default=[1], min_length=1)
    use_gpu: bool = True
    threshold: Annotated[dict[str, float], Field(min_length=1)] | None = None
    eval_args: dict[str, Any] = {}


def check_recbole_values(given: Mapping[str, Any]) -> None:
    values = {key: given[key] for key in _RecBoleValues.model_fields if key in given}
    if isinstance(values.get("topk"), int):
        values["topk"] = [values["topk"]]
    if isinstance(values.get("reg_weight"), list):  # some stock models take several
        del values["reg_weight"]
    if "learner" in values:
        values["learner"] = str(values["learner"]).lower()
    validated(_RecBoleValues, values)
