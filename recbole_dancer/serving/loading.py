"""`load`: from a saved folder to a `Recommender`."""

from dataclasses import replace
from pathlib import Path

from recbole_dancer.data.state import restore
from recbole_dancer.io.user_classes import import_user_class
from recbole_dancer.models.contract import MODELS, Model
from recbole_dancer.models.storage import (
    HAS_FORECAST,
    ITEM_TO_ITEM,
    SavedModel,
    damaged_file_error,
    read_model,
    user_class_for,
)
from recbole_dancer.rankers.item_to_item import ItemToItem
from recbole_dancer.rankers.with_forecast import WithForecast
from recbole_dancer.serving.recommender import Recommender, try_out


def load_model(model_dir: str | Path, user_class: str | type | None) -> Recommender:
    """Open a saved model. If its class is the user's, `user_class` is that or "file.py:Name"."""
    folder = Path(model_dir)
    facts, saved = read_model(folder)
    model_class = user_class_for(saved, import_user_class(user_class)) or MODELS.find(saved.name)
    try:
        model = _rebuild_model(saved, model_class)
    except KeyError as error:
        raise damaged_file_error(folder, error) from error

    recommender = Recommender(facts, saved, model)
    if not saved.is_verified:
        _check_for_damage(recommender, folder)
    return recommender


def _rebuild_model(saved: SavedModel, model_class: type | None) -> Model:
    """Return the model that has the saved arrays. A class of None stands for one of RecBole's."""
    if saved.details.get(HAS_FORECAST):
        arrays, forecast = WithForecast.split_arrays(saved.state)
        ranker = replace(saved, state=arrays, details=saved.details | {HAS_FORECAST: False})
        return WithForecast(_rebuild_model(ranker, model_class), forecast)
    if saved.details.get(ITEM_TO_ITEM):
        return ItemToItem(restore(ItemToItem.State, saved.state), saved.name)
    if model_class is not None and issubclass(model_class, Model):
        return model_class.from_arrays(saved.state)

    # This imports torch and RecBole, which no other model needs.
    from recbole_dancer.plugin.fitting.saved_recbole_model import RebuiltModel

    return RebuiltModel(model_class or saved.name, saved)


def _check_for_damage(recommender: Recommender, folder: Path) -> None:
    """Refuse a model that has no checksum and cannot make a list."""
    try:
        try_out(recommender)
    except Exception as error:
        lacks_a_package = isinstance(error.__cause__, ModuleNotFoundError)
        if lacks_a_package:
            raise
        raise damaged_file_error(folder, error) from error
