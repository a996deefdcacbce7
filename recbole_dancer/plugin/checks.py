"""Settings that cannot work, refused before any data is read."""

import logging
from importlib.util import find_spec

from recbole.config import Config
from recbole.data import utils as data_utils
from recbole.data.dataloader import NegSampleDataLoader
from recbole.utils import ModelType

from recbole_dancer.config.settings import Settings
from recbole_dancer.debiasing.losses import LOSSES, loss_named
from recbole_dancer.errors import SettingsError
from recbole_dancer.models.contract import MODELS
from recbole_dancer.plugin.specs import ArraySpec, spec_of
from recbole_dancer.plugin.tasks import is_top_k, needs_all_ranks

logger = logging.getLogger(__name__)


def check_model_can_run(config: Config) -> None:
    """In a run of our own, which writes no checkpoint."""
    spec = spec_of(config.model_class)
    if spec.traits.obstacle:
        raise SettingsError(f"{spec.name} {spec.traits.obstacle}. Use RecBole's own run_recbole.")
    for package in spec.traits.packages:
        if not find_spec(package):
            raise SettingsError(f"{spec.name} needs the package {package}; install it.")
    if config["learner"].lower() == "sparse_adam" and not spec.is_users:
        raise SettingsError(f"learner=sparse_adam needs sparse gradients, which {spec.name} lacks.")


def check_combination(config: Config, settings: Settings) -> None:
    spec, loss, rates = (
        spec_of(config.model_class),
        loss_named(settings.debias),
        settings.task == "rating",
    )
    if not config["single_spec"] or config["MODEL_TYPE"] == ModelType.DECISIONTREE:
        raise SettingsError("The plugin supports neither distributed runs nor decision trees.")
    if loss.weighted and not isinstance(spec, ArraySpec) and not _trains_on_rows(config):
        raise SettingsError(
            f"{spec.name} does not train on batches of rows, so it cannot take the weights of "
            f"debias={loss.name}. Use debias=naive; weighted metrics still apply."
        )
    if not spec.accepts(loss, str(settings.task)):
        able = [model.name for model in MODELS if spec_of(model).accepts(loss, "rating")]
        instead = next(
            d.name for d in reversed(list(LOSSES)) if spec.accepts(d, str(settings.task))
        )
        raise SettingsError(
            f"debias={loss.name} is for {', '.join(able)} on ratings. Use debias={instead}."
        )
    spec.check(config, settings)
    if settings.age_correction and not (spec.takes("age_correction") and rates and loss.weighted):
        raise SettingsError(
            "age_correction needs a factor model on ratings, and a debias other than naive."
        )
    if settings.solver == "als" and not (spec.takes("solver") and rates):
        raise SettingsError("solver=als fits the factor models to ratings. Leave solver unset.")
    samples = config["train_neg_sample_args"]["distribution"] != "none"
    if rates and samples and "rating" in spec.tasks:
        raise SettingsError("Ratings have no negatives to sample. Set train_neg_sample_args to ~.")
    if rates and {*config["eval_args"]["mode"].values()} != {"labeled"}:
        raise SettingsError(
            "Ratings and labels are scored as they are. Use eval_args.mode labeled."
        )
    name, at, k = config["valid_metric"].partition("@")
    has_cutoff = is_top_k(name) and not needs_all_ranks(name)
    if has_cutoff != bool(at) or (at and k not in map(str, config["topk"])):
        raise SettingsError(
            f"valid_metric={config['valid_metric']}: a ranking metric ends in @k, with k one of "
            f"topk {config['topk']}, and a rating metric does not."
        )


def _trains_on_rows(config: Config) -> bool:
    loader = data_utils.get_dataloader(config, "train")
    return config["MODEL_TYPE"] != ModelType.TRADITIONAL and issubclass(loader, NegSampleDataLoader)
