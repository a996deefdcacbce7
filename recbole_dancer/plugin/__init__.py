"""DANCER in RecBole. This is the only package that imports RecBole or torch.

`recbole_dancer.register()` (`registration.py`) attaches it. A call of RecBole's `run_recbole` then
passes through these files, in this order:

    configuration.py       hooks into RecBole's Config
    resolving.py           decides whether the run uses the plugin, and with which settings
    data/atomic_files.py   loads the dataset's files, with exact times
    data/dataset.py        splits it, and adds each row's item age and inverse-propensity weight
    data/loaders.py        batches the rows, and draws them by weight for RecBole's own models
    models/paper.py        holds the paper's MF, TMF, TTF, TTF++ and TMTF
    models/factors.py      gives them their weighted loss and their predictions
    trainers.py            trains, and evaluates with this package's evaluator

The propensities and the ALS solver need no torch, and are in `recbole_dancer.dancer`.

The other folders are:

    models/    our models as RecBole classes, and the descriptions of RecBole's and users' classes
    exposure/  `debias: dancer` for RecBole's rankers: negatives by exposure, and its forecast
    fitting/   the other direction: a RecBole class inside our `run`, `compare` and saved models
    repairs/   fixes to RecBole 1.2, which apply to every run once the plugin is registered
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from recbole_dancer.plugin.models.paper import MF, TMF, TMTF, TTF, TTFPlusPlus

__all__ = ["MF", "TMF", "TMTF", "TTF", "TTFPlusPlus"]


def __getattr__(name: str) -> type:
    """Import one of the paper's classes on first use, and register the plugin that it needs."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from recbole_dancer.plugin.models import paper
    from recbole_dancer.plugin.registration import register

    register()
    return getattr(paper, name)
