"""RecBole's own models: how to find one, and what this package knows of some."""

import importlib
import inspect
from collections.abc import Sequence
from dataclasses import dataclass

from recbole_dancer.errors import SettingsError
from recbole_dancer.models.search_space import Grid, Open, Scaled, Stage
from recbole_dancer.training.known_names import stock_models
from recbole_dancer.training.spec import check_model_name

GRADIENT_STAGES: Sequence[Stage] = (
    Grid("weight_decay", Open([0.0, 1e-6, 1e-5, 1e-4])),
    Grid("learning_rate", Open([0.001, 0.003, 0.01])),
    Scaled("weight_decay", [0.3, 3.0]),
)


@dataclass(frozen=True)
class Traits:
    """`in_lineup` and `cost` are as in the contract."""

    stages: Sequence[Stage] | None = None  # by default GRADIENT_STAGES, if it trains by gradient
    in_lineup: Sequence[str] = ()
    cost: float = 50
    mode: str = "full"  # the candidates of its lists, by default
    is_dense: bool = False  # it inverts an items x items matrix
    packages: Sequence[str] = ()  # that it imports only once it trains
    obstacle: str | None = None  # why only RecBole's own run_recbole can run it


_IN_STAGES = "trains in stages, each of which starts from a file that the last one wrote"

TRAITS = {
    "RaCT": Traits(obstacle=_IN_STAGES),
    "S3Rec": Traits(obstacle=_IN_STAGES),
    "DIN": Traits(mode="uni100"),
    "DIEN": Traits(mode="uni100"),
    "NCL": Traits(packages=["faiss"]),
    "KGAT": Traits(packages=["dgl"]),
    "KGIN": Traits(packages=["torch_scatter"]),
    "MCCLK": Traits(packages=["torch_scatter"]),
    "Pop": Traits(in_lineup=["ranking"], cost=0.1),
    "ItemKNN": Traits(
        [Grid("k", Open([30, 100, 300])), Grid("shrink", Open([0.0, 10.0, 50.0]))],
        ["ranking"],
        cost=2,
    ),
    "EASE": Traits(
        [Grid("reg_weight", Open([10.0, 50.0, 250.0, 1000.0, 4000.0]))],
        ["ranking"],
        cost=5,
        is_dense=True,
    ),
    "ADMMSLIM": Traits(is_dense=True),
    "BPR": Traits(cost=15),
    "LightGCN": Traits(
        [
            Grid("reg_weight", Open([1e-5, 1e-3, 1e-2])),
            Grid("learning_rate", Open([0.003, 0.01, 0.03])),
        ],
        cost=200,
    ),
    "FM": Traits(in_lineup=["rating", "impressions"], cost=100),
    "DeepFM": Traits(in_lineup=["impressions"], cost=150),
}


def stock_class_named(name: str) -> type:
    check_model_name(name)
    try:
        module = importlib.import_module(stock_models()[name.lower()])
    except ModuleNotFoundError as error:
        if "exlib" in stock_models()[name.lower()]:
            raise SettingsError(
                f"{name} is a decision tree, which only RecBole's own run_recbole runs, with two "
                "more packages."
            ) from error
        raise SettingsError(f"{name} needs the package {error.name}; install it.") from error
    classes = inspect.getmembers(module, inspect.isclass)  # Random's module imports `random`
    return next(cls for key, cls in classes if key.lower() == name.lower())


def is_stock(cls: type) -> bool:
    return stock_models().get(cls.__name__.lower()) == cls.__module__
