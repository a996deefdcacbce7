"""The public functions. Each imports what it needs when called, so `load` stays light."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from recbole_dancer.errors import SettingsError
from recbole_dancer.io.output import clear_cache, output_folder
from recbole_dancer.io.ownership import Outputs
from recbole_dancer.user_classes import imported

if TYPE_CHECKING:
    from recbole_dancer.serving.recommender import Recommender
    from recbole_dancer.workflows.compare.study import Comparison
    from recbole_dancer.workflows.drift.study import DriftResult
    from recbole_dancer.workflows.evaluate.study import EvaluationResult, Systems
    from recbole_dancer.workflows.fit import FitResult
    from recbole_dancer.workflows.propensities import PropensityResult
    from recbole_dancer.workflows.reweight import ReweightResult
    from recbole_dancer.workflows.run import RunResult


class _Writable(Protocol):
    def write(self, folder: Path) -> None: ...


Result = TypeVar("Result", bound=_Writable)
Out = str | Path | None

NEW_RUN_FOLDER = ""  # as `out`: a new folder under runs/


def register() -> None:
    """Repair RecBole and add this package's models, keys and metrics to it. Safe to call twice."""
    from recbole_dancer.plugin import registration

    registration.register()


def run(
    model: str | type | None = None,
    *,
    tune: bool = False,
    config_files: Sequence[str | Path] = (),
    out: Out = None,
    overwrite: bool = False,
    scheduler: str | None = None,
    **data_and_settings: Any,
) -> "RunResult":
    """Train and evaluate one model; by default TMF with DANCER on ml-100k.

    `model` is a name, a RecBole model class, or "file.py:Name".

    Name the data with `dataset=`, `log=`, or `train=`, `test=` and perhaps `valid=`; a log is a
    path or a DataFrame. Other keywords are reading options and config keys. Files are written
    only if `out` is given.
    """
    _refuse_slips(data_and_settings, config_files, model)
    from recbole_dancer.io.data_source import DataSource
    from recbole_dancer.tuning.experiment import DEFAULT_MODEL, merge_settings
    from recbole_dancer.tuning.workers import open_workers
    from recbole_dancer.workflows.run import FILES, run_model

    source, overrides = DataSource.among(data_and_settings)
    given = merge_settings(config_files, overrides)
    chosen = imported(given.get("model", DEFAULT_MODEL) if model is None else model)
    if scheduler and not tune:
        raise SettingsError("--scheduler spreads the runs of --tune; one run has none to spread.")

    def work(folder: Path | None) -> "RunResult":
        with open_workers(scheduler, processes=1) as workers:
            return run_model(source, chosen, given, workers if tune else None, folder)

    return saving(work, out, FILES, overwrite)


def fit(
    model: str | type | None = None,
    *,
    like: str | Path | None = None,
    force: bool = False,
    config_files: Sequence[str | Path] = (),
    out: Out = None,
    overwrite: bool = False,
    **data_and_settings: Any,
) -> "FitResult":
    """Train one model on the whole log, and test nothing.

    By default it is DancerRank on clicks and BayesTMTF on ratings. `like` is a saved model, whose
    name, settings and reading options are used again. A log that looks broken beside that model's
    is refused, unless `force` is set. The data and the other keywords are as for `run`.
    """
    from recbole_dancer.serving.storage import read_model

    _refuse_slips(data_and_settings, config_files, model)
    if force and like is None:
        raise SettingsError("--force goes with --like. To replace a result, pass --overwrite.")
    # The saved model is read before torch is imported, so that a wrong path is refused at once.
    earlier = None if like is None else (Path(like), *read_model(Path(like)))
    from recbole_dancer.io.data_source import DataSource
    from recbole_dancer.tuning.experiment import merge_settings
    from recbole_dancer.workflows.fit import FILES, Refresh, fit_model

    source, overrides = DataSource.among(data_and_settings)
    given = merge_settings(config_files, overrides)
    chosen = imported(given.get("model") if model is None else model)
    refresh = earlier and Refresh(*earlier, force)
    return saving(lambda _: fit_model(source, chosen, given, refresh), out, FILES, overwrite)


def compare(
    *,
    models: Sequence[str | type | tuple[str | type, str]] | None = None,
    config_files: Sequence[str | Path] = (),
    out: Out = None,
    overwrite: bool = False,
    scheduler: str | None = None,
    **data_and_settings: Any,
) -> "Comparison":
    """Audit a log, tune and compare models on it, and keep the best, refitted on the whole log.

    `models` replaces the default ones; "TMF:dancer" or (MyModel, "dancer") names one loss. The
    data and the other keywords are as for `run`. If it is interrupted, the same `out` resumes.
    """
    _refuse_slips(data_and_settings, config_files, models)
    from recbole_dancer.config.settings import Settings
    from recbole_dancer.io.data_source import DataSource
    from recbole_dancer.tuning.experiment import merge_settings
    from recbole_dancer.tuning.workers import open_workers
    from recbole_dancer.workflows.compare.study import FILES, compare_models

    source, overrides = DataSource.among(data_and_settings)
    given = merge_settings(config_files, overrides)
    names = models or given.pop("model", ())

    def work(folder: Path | None) -> "Comparison":
        processes = Settings.among({"threads": given.get("threads")}).n_threads
        with open_workers(scheduler, processes) as workers:
            return compare_models(
                source, [names] if isinstance(names, str | type) else names, given, workers, folder
            )

    return saving(work, out, FILES, overwrite)


def evaluate(
    *,
    lists: "Systems | None" = None,
    predictions: "Systems | None" = None,
    lists_encoding: str | None = None,
    predictions_encoding: str | None = None,
    config_files: Sequence[str | Path] = (),
    out: Out = None,
    overwrite: bool = False,
    **data_and_settings: Any,
) -> "EvaluationResult":
    """Score other systems' lists or predictions on the test rows that `run` would have.

    Each is a path or a DataFrame, several of them, or a mapping from names to them. The data and
    the other keywords are as for `run`.
    """
    _refuse_slips(data_and_settings, config_files, None, predictions if lists is None else lists)
    from recbole_dancer.io.data_source import DataSource
    from recbole_dancer.tuning.experiment import merge_settings
    from recbole_dancer.workflows.evaluate.study import FILES, evaluate_systems

    systems, task = (predictions, "rating") if lists is None else (lists, "ranking")
    if systems is None or (lists is not None and predictions is not None):
        raise SettingsError("Give either --lists or --predictions.")
    source, overrides = DataSource.among(data_and_settings)
    given = merge_settings(config_files, overrides)
    encoding = predictions_encoding if lists is None else lists_encoding
    return saving(
        lambda _: evaluate_systems(source, systems, task, given, encoding), out, FILES, overwrite
    )


def propensities(
    *,
    config_files: Sequence[str | Path] = (),
    out: Out = None,
    overwrite: bool = False,
    **data_and_settings: Any,
) -> "PropensityResult":
    """Every row's part of the split, propensity and weights. The keywords are as for `run`."""
    _refuse_slips(data_and_settings, config_files)
    from recbole_dancer.io.data_source import DataSource
    from recbole_dancer.tuning.experiment import merge_settings
    from recbole_dancer.workflows.propensities import FILES, export_propensities

    source, overrides = DataSource.among(data_and_settings)
    given = merge_settings(config_files, overrides)
    return saving(lambda _: export_propensities(source, given), out, FILES, overwrite)


def reweight(
    log: Any,
    reference: Any,
    *,
    reweight_items: int | None = None,
    out: Out = None,
    overwrite: bool = False,
    **reading: Any,
) -> "ReweightResult":
    """Item weights under which an offline test draws items as it did at the `reference` date.

    The log is a path or a DataFrame, and other keywords are reading options.
    """
    from recbole_dancer.config.settings import Settings
    from recbole_dancer.io.data_source import DataSource
    from recbole_dancer.io.options import SCREENING_KEYS
    from recbole_dancer.workflows.reweight import FILES, reweight_log

    source, given = DataSource.among({"log": log, **reading})
    source = source.under(given)
    if unknown := [key for key in given if key not in SCREENING_KEYS]:
        raise SettingsError(f"reweight takes reading options only, and not {', '.join(unknown)}.")
    n_items = Settings.among({"reweight_items": reweight_items}).reweight_items
    return saving(lambda _: reweight_log(source, reference, n_items), out, FILES, overwrite)


def drift(
    *,
    reference: Any = None,
    models: Sequence[str] | None = None,
    items: Sequence[str] | None = None,
    metric: str | None = None,
    steps: int | None = None,
    dates: Sequence[Any] | None = None,
    rounds: int | None = None,
    config_files: Sequence[str | Path] = (),
    out: Out = None,
    overwrite: bool = False,
    scheduler: str | None = None,
    **data_and_settings: Any,
) -> "DriftResult":
    """Offline scores from the `reference` date on, plain and reweighted, and likely campaigns.

    `models` are trained `rounds` times at each date; `items` is a fixed list, scored exactly.
    The data and the other keywords are as for `run`.
    """
    _refuse_slips(data_and_settings, config_files, models)
    from recbole_dancer.io.data_source import DataSource
    from recbole_dancer.tuning.experiment import merge_settings
    from recbole_dancer.tuning.workers import open_workers
    from recbole_dancer.workflows.drift.settings import DriftSettings
    from recbole_dancer.workflows.drift.study import FILES, measure_drift

    source, overrides = DataSource.among(data_and_settings)
    given = merge_settings(config_files, overrides)
    asked = DriftSettings.of(
        given, reference=reference, models=models, items=items, metric=metric, steps=steps,
        dates=dates, rounds=rounds,
    )  # fmt: skip

    def work(_: Path | None) -> "DriftResult":
        with open_workers(scheduler, processes=1) as workers:
            return measure_drift(source, asked, given, workers)

    return saving(work, out, FILES, overwrite)


def load(model_dir: str | Path, model: str | type | None = None) -> "Recommender":
    """Open a saved `model/`, or the run folder that holds it. Only a stock model needs RecBole.

    A model of your own class needs that class, or "file.py:Name", as `model`: nothing that is
    saved makes this import code.
    """
    from recbole_dancer.models.contract import MODELS, Model
    from recbole_dancer.serving.item_to_item import ItemToItem
    from recbole_dancer.serving.recommender import Recommender, try_out
    from recbole_dancer.serving.storage import ITEM_TO_ITEM, class_of, damaged, read_model

    facts, saved = read_model(Path(model_dir))
    kind = class_of(saved, imported(model)) or MODELS.find(saved.name)
    own: Model
    if saved.details.get(ITEM_TO_ITEM):
        own = ItemToItem(saved.state, saved.name)
    elif kind is not None and issubclass(kind, Model):
        own = kind(saved.state)
    else:
        from recbole_dancer.plugin.saved_recbole_model import RebuiltModel

        own = RebuiltModel(kind or saved.name, saved)
    recommender = Recommender(facts, saved, own)
    if not saved.is_checked:
        try:
            try_out(recommender)
        except SettingsError:  # such as a package that it needs
            raise
        except Exception as error:
            raise damaged(Path(model_dir), error) from error
    return recommender


def saving(
    work: Callable[[Path | None], Result],
    out: Out,
    outputs: Outputs,
    overwrite: bool,
) -> Result:
    """The folder is claimed first, so that a clash is reported before the work and not after.

    `work` gets that folder, for its cache.
    """
    if out is None:
        return work(None)
    with output_folder(out or None, outputs, overwrite) as staging:
        result = work(staging.parent)
        result.write(staging)
    clear_cache(staging.parent)
    return result


def _refuse_slips(*arguments: Any) -> None:
    from recbole_dancer.plugin.slips import refuse_slips

    refuse_slips(*arguments)
