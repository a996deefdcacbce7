"""`load`: a saved model, with the class that gives its arrays meaning."""

from pathlib import Path

from recbole_dancer.data.state import restore
from recbole_dancer.io.user_classes import import_user_class
from recbole_dancer.models.contract import MODELS, Model
from recbole_dancer.models.storage import (
    ITEM_TO_ITEM,
    damaged_file_error,
    read_model,
    user_class_for,
)
from recbole_dancer.rankers.item_to_item import ItemToItem
from recbole_dancer.serving.recommender import Recommender, try_out


def load_model(model_dir: str | Path, model: str | type | None) -> Recommender:
    facts, saved = read_model(Path(model_dir))
    kind = user_class_for(saved, import_user_class(model)) or MODELS.find(saved.name)
    own: Model
    try:
        if saved.details.get(ITEM_TO_ITEM):
            own = ItemToItem(restore(ItemToItem.State, saved.state), saved.name)
        elif kind is not None and issubclass(kind, Model):
            own = kind.from_arrays(saved.state)
        else:
            from recbole_dancer.plugin.fitting.saved_recbole_model import RebuiltModel

            own = RebuiltModel(kind or saved.name, saved)
    except KeyError as error:
        raise damaged_file_error(Path(model_dir), error) from error
    recommender = Recommender(facts, saved, own)
    if not saved.is_verified:
        try:
            try_out(recommender)
        except Exception as error:
            if isinstance(error.__cause__, ModuleNotFoundError):  # a package that the model needs
                raise
            raise damaged_file_error(Path(model_dir), error) from error
    return recommender
