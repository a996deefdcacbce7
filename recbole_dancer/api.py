"""The public functions. Each imports what it needs when called, so `load` stays light."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from recbole_dancer.errors import SettingsError, needing_extra
from recbole_dancer.io.output.folders import OutputFiles, clear_cache, output_folder
from recbole_dancer.io.user_classes import import_user_class

if TYPE_CHECKING:
    from recbole_dancer import results
    from recbole_dancer.io.data_source import DataSource
    from recbole_dancer.io.sources import Source
    from recbole_dancer.serving.recommender import Recommender
    from recbole_dancer.workflows.evaluate.workflow import Systems
    from recbole_dancer.workflows.result import Result

Outcome = TypeVar("Outcome", bound="Result[Any]")
Out = str | Path | None
Date = str | float | date
NEW_RUN_FOLDER = ""  # as `out`: a new folder under runs/


def register() -> None:
    """Repair RecBole and add this package's models, keys and metrics to it. Safe to call twice."""
    from recbole_dancer.plugin import registration

    registration.register()


def run(
    model: str | type | None = None,
    *,
    log: "Source | None" = None,
    dataset: str | None = None,
    train: "Source | None" = None,
    valid: "Source | None" = None,
    test: "Source | None" = None,
    catalogue: "Source | None" = None,
    user_features: "Source | None" = None,
    tune: bool = False,
    scheduler: str | None = None,
    config_files: Sequence[str | Path] = (),
    out: Out = None,
    overwrite: bool = False,
    **settings: Any,
) -> "Result[results.RunSummary]":
    """Train and evaluate one model; by default, TMF with DANCER on ml-100k.

    Args:
        model: A name, a RecBole model class, or "file.py:Name".
        log: A path, a list of paths or a DataFrame, with a row for each rating or click.
        dataset: The name of a RecBole dataset, in place of `log`.
        train: The training rows of a ready-made split, in place of `log`.
        valid: Its validation rows, which are optional.
        test: Its test rows.
        catalogue: A file or DataFrame that describes the items.
        user_features: One that describes the users.
        tune: Whether to search for the model's settings first, without the test rows.
        scheduler: The address of a Dask scheduler, on which the search then runs.
        config_files: YAML files of settings. Later ones override earlier ones.
        out: The folder to write the result to. Without it, nothing is written.
        overwrite: Whether to replace an earlier result in `out`.
        **settings: Reading options and config keys, which override `config_files`.

    Returns:
        A result with `valid`, `test`, `summary`, `predictions`, `config` and the tested `model`.

    Raises:
        DancerError: If the data or the settings cannot be used. The message says why.
    """
    data = _data(log, dataset, train, valid, test, catalogue, user_features)
    source, given = _request(data | settings, config_files, model)
    from recbole_dancer.experiments.experiment import DEFAULT_MODEL
    from recbole_dancer.experiments.tuning.workers import open_workers
    from recbole_dancer.workflows.run import FILES, run_model

    chosen = import_user_class(given.get("model", DEFAULT_MODEL) if model is None else model)
    if scheduler and not tune:
        raise SettingsError("--scheduler spreads the runs of --tune; one run has none to spread.")

    def work(folder: Path | None) -> "Result[results.RunSummary]":
        with open_workers(scheduler, processes=1) as workers:
            return run_model(source, chosen, given, workers if tune else None, folder)

    return saving(work, out, FILES, overwrite, given)


def fit(
    model: str | type | None = None,
    *,
    log: "Source | None" = None,
    dataset: str | None = None,
    train: "Source | None" = None,
    valid: "Source | None" = None,
    test: "Source | None" = None,
    catalogue: "Source | None" = None,
    user_features: "Source | None" = None,
    like: str | Path | None = None,
    force: bool = False,
    config_files: Sequence[str | Path] = (),
    out: Out = None,
    overwrite: bool = False,
    **settings: Any,
) -> "Result[results.FitSummary]":
    """Train one model on the whole log, and test nothing.

    The data, `config_files`, `out`, `overwrite` and `settings` are as for `run`.

    Args:
        model: As for `run`. By default it is DancerRank on clicks, DancerCTR on impressions
            and BayesTMTF on ratings.
        like: A saved model, whose name, settings and reading options are used again.
        force: Whether to accept a log that looks broken beside that of `like`.

    Returns:
        A result with the `model` and a `summary`.
    """
    from recbole_dancer.models.storage import read_model
    from recbole_dancer.workflows.fit import FILES, Refresh, fit_model

    data = _data(log, dataset, train, valid, test, catalogue, user_features)
    source, given = _request(data | settings, config_files, model)
    if force and like is None:
        raise SettingsError("--force goes with --like. To replace a result, pass --overwrite.")
    refresh = None if like is None else Refresh(Path(like), *read_model(Path(like)), force)
    chosen = import_user_class(given.get("model") if model is None else model)
    return saving(lambda _: fit_model(source, chosen, given, refresh), out, FILES, overwrite, given)


def compare(
    *,
    models: Sequence[str | type | tuple[str | type, str]] | None = None,
    log: "Source | None" = None,
    dataset: str | None = None,
    train: "Source | None" = None,
    valid: "Source | None" = None,
    test: "Source | None" = None,
    catalogue: "Source | None" = None,
    user_features: "Source | None" = None,
    scheduler: str | None = None,
    config_files: Sequence[str | Path] = (),
    out: Out = None,
    overwrite: bool = False,
    **settings: Any,
) -> "Result[results.ComparisonSummary]":
    """Audit a log, tune and compare models on it, and keep the best, refitted on the whole log.

    The data, `config_files`, `out`, `overwrite` and `settings` are as for `run`.
    If the call is interrupted, another with the same `out` resumes it.

    Args:
        models: These replace the default ones. "TMF:dancer" or (MyModel, "dancer") names one loss.
        scheduler: The address of a Dask scheduler, on which the models then train.

    Returns:
        A result with `findings`, `summary`, the best `model`, and the best `ranker` for lists.
    """
    data = _data(log, dataset, train, valid, test, catalogue, user_features)
    source, given = _request(data | settings, config_files, models)
    from recbole_dancer.experiments.tuning.workers import open_workers
    from recbole_dancer.settings import Settings
    from recbole_dancer.workflows.compare.workflow import FILES, compare_models

    names = models or given.pop("model", ())
    names = [names] if isinstance(names, str | type) else names

    def work(folder: Path | None) -> "Result[results.ComparisonSummary]":
        with open_workers(scheduler, Settings.of(given).n_threads) as workers:
            return compare_models(source, names, given, workers, folder)

    return saving(work, out, FILES, overwrite, given)


def evaluate(
    *,
    lists: "Systems | None" = None,
    predictions: "Systems | None" = None,
    lists_encoding: str | None = None,
    predictions_encoding: str | None = None,
    log: "Source | None" = None,
    dataset: str | None = None,
    train: "Source | None" = None,
    valid: "Source | None" = None,
    test: "Source | None" = None,
    catalogue: "Source | None" = None,
    user_features: "Source | None" = None,
    config_files: Sequence[str | Path] = (),
    out: Out = None,
    overwrite: bool = False,
    **settings: Any,
) -> "Result[results.EvaluationSummary]":
    """Score other systems' lists or predictions on the test rows that `run` would have.

    The data, `config_files`, `out`, `overwrite` and `settings` are as for `run`.

    Args:
        lists: A path or a DataFrame of ranked items, several of them, or a mapping from names.
            One without users is for everyone. On impressions, it may hold a policy's probabilities.
        predictions: The same for predicted ratings, in place of `lists`.
        lists_encoding: The encoding of the files of lists, if it is not UTF-8.
        predictions_encoding: That of the files of predictions.

    Returns:
        A result whose `summary` has the systems under "models", the best first.
    """
    systems, task = (predictions, "rating") if lists is None else (lists, "ranking")
    data = _data(log, dataset, train, valid, test, catalogue, user_features)
    source, given = _request(data | settings, config_files, None, systems)
    from recbole_dancer.workflows.evaluate.workflow import FILES, evaluate_systems

    if systems is None or (lists is not None and predictions is not None):
        raise SettingsError("Give either --lists or --predictions.")
    encoding = predictions_encoding if lists is None else lists_encoding
    return saving(
        lambda _: evaluate_systems(source, systems, task, given, encoding),
        out,
        FILES,
        overwrite,
        given,
    )


def propensities(
    *,
    log: "Source | None" = None,
    dataset: str | None = None,
    train: "Source | None" = None,
    valid: "Source | None" = None,
    test: "Source | None" = None,
    catalogue: "Source | None" = None,
    user_features: "Source | None" = None,
    config_files: Sequence[str | Path] = (),
    out: Out = None,
    overwrite: bool = False,
    **settings: Any,
) -> "Result[results.PropensitySummary]":
    """Find every row's part of the split, its propensity and its weights.

    The data, `config_files`, `out`, `overwrite` and `settings` are as for `run`.

    Returns:
        A result whose `rows` are the log's, with those columns.
    """
    data = _data(log, dataset, train, valid, test, catalogue, user_features)
    source, given = _request(data | settings, config_files)
    from recbole_dancer.workflows.propensities import FILES, export_propensities

    return saving(lambda _: export_propensities(source, given), out, FILES, overwrite, given)


def reweight(
    log: "Source",
    reference: Date,
    *,
    reweight_items: int | None = None,
    out: Out = None,
    overwrite: bool = False,
    **reading: Any,
) -> "Result[results.ReweightSummary]":
    """Find item weights under which an offline test draws items as it did at an earlier date.

    `log`, `out` and `overwrite` are as for `run`.

    Args:
        reference: That date, as text, a date or Unix seconds.
        reweight_items: How many of the most changed items get a weight. By default, all do.
        **reading: Reading options.

    Returns:
        A result whose `weights` have a row for each item.
    """
    from recbole_dancer.io.data_source import DataSource
    from recbole_dancer.io.options import SETTING_KEYS
    from recbole_dancer.settings import Settings
    from recbole_dancer.workflows.reweight import FILES, reweight_log

    source, given = DataSource.from_keywords({"log": log, **reading})
    source = source.with_settings(given)
    if unknown := [key for key in given if key not in SETTING_KEYS]:
        raise SettingsError(f"reweight takes reading options only, and not {', '.join(unknown)}.")
    n_items = Settings.of({"reweight_items": reweight_items}).reweight_items
    return saving(lambda _: reweight_log(source, reference, n_items), out, FILES, overwrite)


def drift(
    *,
    reference: Date | None = None,
    models: Sequence[str] | None = None,
    items: Sequence[str] | None = None,
    metric: str | None = None,
    steps: int | None = None,
    dates: Sequence[Date] | None = None,
    rounds: int | None = None,
    log: "Source | None" = None,
    dataset: str | None = None,
    train: "Source | None" = None,
    valid: "Source | None" = None,
    test: "Source | None" = None,
    catalogue: "Source | None" = None,
    user_features: "Source | None" = None,
    scheduler: str | None = None,
    config_files: Sequence[str | Path] = (),
    out: Out = None,
    overwrite: bool = False,
    **settings: Any,
) -> "Result[results.DriftSummary]":
    """Follow offline scores from a date on, plain and reweighted, and find likely campaigns.

    The data, `config_files`, `out`, `overwrite` and `settings` are as for `run`.

    Args:
        reference: The first date, whose distribution of items the weights restore. By default, it
            is just before the largest burst.
        models: Names of the models to train at each date. By default, Pop and ItemKNN.
        items: A fixed list, which is scored exactly.
        metric: A ranking metric with its cut-off. By default, "Hit@10".
        steps: How many evenly spaced dates follow the reference. By default, 4.
        dates: The dates themselves, in place of `steps`.
        rounds: How often each model is trained at each date. By default, more on a small log.
        scheduler: The address of a Dask scheduler, on which the dates are then scored.

    Returns:
        A result with `findings` and a `summary`.
    """
    data = _data(log, dataset, train, valid, test, catalogue, user_features)
    source, given = _request(data | settings, config_files, models)
    from recbole_dancer.experiments.tuning.workers import open_workers
    from recbole_dancer.workflows.drift.settings import DriftSettings
    from recbole_dancer.workflows.drift.workflow import FILES, measure_drift

    asked = DriftSettings.of(
        given, reference=reference, models=models, items=items, metric=metric, steps=steps,
        dates=dates, rounds=rounds,
    )  # fmt: skip

    def work(_: Path | None) -> "Result[results.DriftSummary]":
        with open_workers(scheduler, processes=1) as workers:
            return measure_drift(source, asked, given, workers)

    return saving(work, out, FILES, overwrite, given)


def load(model_dir: str | Path, model: str | type | None = None) -> "Recommender":
    """Open a saved `model/`, or the run folder that holds it. Only a stock model needs RecBole.

    Args:
        model_dir: The folder.
        model: For a model of your own class, that class or "file.py:Name". Nothing that is saved
            makes this import code.

    Returns:
        The model, with `recommend`, `predict` and `similar`.
    """
    from recbole_dancer.serving.loading import load_model

    return load_model(model_dir, model)


def recommend_all(
    model: "Recommender", out: str | Path, *, scheduler: str | None = None, **options: Any
) -> None:
    """Write every user's list as a new folder of Parquet parts.

    Args:
        model: A model from `load`.
        out: The folder, which must not exist yet.
        scheduler: The address of a Dask scheduler, whose workers then make the lists.
        **options: The keywords of the model's `recommend`, such as `k`.
    """
    from recbole_dancer.experiments.tuning.workers import open_workers
    from recbole_dancer.workflows.shards import write_shards

    with open_workers(scheduler, processes=1) as workers:
        write_shards(model, Path(out), workers, **options)


def serve(
    model_dir: str | Path,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    store: str | Path | None = None,
    workers: int = 1,
    model: str | None = None,
) -> None:
    """Answer HTTP requests from a saved model, and take in events, until the process is stopped.

    Args:
        model_dir: The folder. A new model that appears there takes the place of the old one.
        host: The address to listen on. Any but loopback needs RECBOLE_DANCER_TOKEN to be set.
        port: The port to listen on.
        store: A SQLite file or a PostgreSQL URL, which keeps the events and the explored lists.
            By default it is a file beside the folder, such as live.store.db for live/model.
        workers: The number of processes, each of which holds a copy of the model.
        model: For a model of your own class, "file.py:Name".
    """
    with needing_extra("serve", "serve"):
        from recbole_dancer.serving.http.launch import launch

    launch(Path(model_dir), host, port, store, workers, model)


def _data(*values: object) -> dict[str, object]:
    names = "log", "dataset", "train", "valid", "test", "catalogue", "user_features"
    return dict(zip(names, values, strict=True))


def _request(*arguments: Any) -> tuple["DataSource", dict[str, Any]]:
    from recbole_dancer.experiments.request import read_request

    return read_request(*arguments)


def saving(
    work: Callable[[Path | None], Outcome],
    out: Out,
    outputs: OutputFiles,
    overwrite: bool,
    given: dict[str, Any] | None = None,
) -> Outcome:
    """Do the work, write its result, and send that to any tracker which the settings name.

    The folder is claimed first, so that a clash is reported before the work and not after.
    `work` gets that folder, for its cache.
    """
    from recbole_dancer.workflows.tracking import Tracking

    tracking = Tracking.taken_from(given or {})
    if out is None:
        result = work(None)
    else:
        with output_folder(out or None, outputs, overwrite) as staging:
            result = work(staging.parent)
            result.write(staging)
        clear_cache(staging.parent)
        result = replace(result, folder=staging.parent)
    tracking.send(result)
    return result
