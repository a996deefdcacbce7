"""Sending a result's settings, metrics and report to Weights & Biases or MLflow."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeAlias

from recbole_dancer.errors import needing_extra, without_passwords
from recbole_dancer.io.output.serialization import to_plain_data
from recbole_dancer.notices import logger
from recbole_dancer.settings import TRACKING_KEYS, UserSettings
from recbole_dancer.workflows.result import REPORT_FILE, Result

Summary: TypeAlias = Mapping[str, Any]

_OF_METRICS = ("valid", "test", "seconds")


@dataclass(frozen=True)
class Tracking:
    trackers: list[str]
    project: str
    settings: dict[str, Any]

    @classmethod
    def from_settings(cls, asked: UserSettings) -> "Tracking":
        """Return the trackers that the settings name. A missing package is reported now."""
        trackers = [name for name in ("wandb", "mlflow") if asked.get(f"log_{name}")]
        for name in trackers:
            with needing_extra(name, f"log_{name}"):
                import_module(name)
        return cls(trackers, str(asked.wandb_project), asked.without(TRACKING_KEYS).to_config())

    def send(self, result: Result[Any]) -> None:
        """A tracker that fails only warns, as the result stands without it."""
        summary = result.summary
        for tracker in self.trackers:
            name = " ".join(filter(None, [summary["command"], summary.get("model")]))
            report = result.page()
            send = self._to_wandb if tracker == "wandb" else _to_mlflow
            try:
                send(name, self._settings_of(result), summary, report)
            except Exception as error:
                logger.warning("The result could not be sent to %s: %s", tracker, error)

    def _settings_of(self, result: Result[Any]) -> dict[str, Any]:
        """Return what was given, what was chosen, and for a comparison its winner."""
        source = result.summary["data"]["source"]
        settings = to_plain_data(self.settings | result.chosen_settings() | source)
        # A setting of a user's own class may hold a URL.
        return {
            key: without_passwords(value) if isinstance(value, str) else value
            for key, value in settings.items()
        }

    def _to_wandb(
        self, name: str, settings: dict[str, Any], summary: Summary, report: str | None
    ) -> None:
        import wandb

        logged: dict[str, Any] = dict(_metrics_in(summary, _unchanged_keys))
        is_ours = wandb.run is None  # as in RecBole, a run that the caller has open is used
        # The metadata would include the command line, with any password in it.
        private = wandb.Settings(x_disable_meta=True)
        run = wandb.run or wandb.init(project=self.project, name=name, settings=private)
        try:
            run.config.update(settings, allow_val_change=True)
            if report:
                logged["report"] = wandb.Html(report, inject=False)
            run.log(logged)
        finally:
            if is_ours:
                run.finish()


def _to_mlflow(name: str, settings: dict[str, Any], summary: Summary, report: str | None) -> None:
    import mlflow

    metrics = dict(_metrics_in(summary, _mlflow_keys))
    metric_keys = _mlflow_keys(metrics)
    with mlflow.start_run(run_name=name, nested=mlflow.active_run() is not None):
        mlflow.log_params(settings)
        mlflow.log_metrics({metric_keys[metric]: value for metric, value in metrics.items()})
        if report:
            mlflow.log_text(report, REPORT_FILE)


def _unchanged_keys(names: Collection[str]) -> dict[str, str]:
    return {name: name for name in names}


def _mlflow_keys(names: Collection[str]) -> dict[str, str]:
    """Spell each name in the characters that MLflow allows, and number any that then collide."""
    keys = {name: name for name in names if _mlflow_spelling(name) == name}
    for name in sorted(set(names) - keys.keys()):
        key = _mlflow_spelling(name)
        number = 1
        while key in keys.values():
            number += 1
            key = f"{_mlflow_spelling(name)}_{number}"
        keys[name] = key
    return keys


def _mlflow_spelling(name: str) -> str:
    spelled = name.replace("@", "_at_").replace("+", "_plus").replace(")", "")
    return re.sub(r"[^\w/-]+", "_", spelled)


def _metrics_in(
    summary: Summary, keys_for: Callable[[Collection[str]], dict[str, str]], prefix: str = ""
) -> Iterator[tuple[str, float]]:
    """Yield names such as test/ndcg@10, and for each compared model EASE/test/ndcg@10.

    `keys_for` gives the key under which the tracker keeps each of the compared models.
    """
    for part in _OF_METRICS:
        metrics = summary.get(part)
        if not isinstance(metrics, dict):
            continue
        for name, value in metrics.items():
            if value is not None:
                yield f"{prefix}{part}/{name}", value
    for name in ("coverage", "variety", "novelty"):
        if summary.get(name) is not None:
            yield f"{prefix}test/{name}", summary[name]
    models = summary.get("models", ())
    model_keys = keys_for([model["name"] for model in models])
    for model in models:
        yield from _metrics_in(model, keys_for, f"{prefix}{model_keys[model['name']]}/")
    if "ranker" in summary:
        yield from _metrics_in(summary["ranker"], keys_for, "ranker/")
