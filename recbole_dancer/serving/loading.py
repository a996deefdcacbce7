"""`load`: a saved model, with the class that gives its arrays meaning."""

from pathlib import Path

from recbole_dancer.io.user_classes import import_user_class
from recbole_dancer.models.contract import MODELS, Model
from recbole_dancer.models.storage import ITEM_TO_ITEM, class_of, damaged, read_model
from recbole_dancer.rankers.item_to_item import ItemToItem
from recbole_dancer.serving.recommender import Recommender, try_out


def load_model(model_dir: str | Path, model: str | type | None) -> Recommender:
    facts, saved = read_model(Path(model_dir))
    kind = class_of(saved, import_user_class(model)) or MODELS.find(saved.name)
    own: Model
    if saved.details.get(ITEM_TO_ITEM):
        own = ItemToItem(saved.state, saved.name)
    elif kind is not None and issubclass(kind, Model):
        own = kind(saved.state)
    else:
        from recbole_dancer.plugin.fitting.saved_recbole_model import RebuiltModel

        own = RebuiltModel(kind or saved.name, saved)
    recommender = Recommender(facts, saved, own)
    if not saved.is_checked:
        try:
            try_out(recommender)
        except Exception as error:
            if isinstance(error.__cause__, ModuleNotFoundError):  # a package that the model needs
                raise
            raise damaged(Path(model_dir), error) from error
    return recommender
