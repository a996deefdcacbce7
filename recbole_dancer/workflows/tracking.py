"""Sending a result's settings, metrics and report to Weights & Biases or MLflow."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple, Self, TypeAlias

from recbole_dancer.errors import needing_extra, without_passwords
from recbole_dancer.io.output.serialization import to_plain_data
from recbole_dancer.notices import logger
from recbole_dancer.settings import TRACKING_KEYS, UserSettings
from recbole_dancer.workflows.result import REPORT_FILE, Result

# Maps some names to the keys under which a tracker keeps them.
_KeyMaker: TypeAlias = Callable[[Collection[str]], dict[str, str]]

_TRACKERS = ("wandb", "mlflow")
_GROUPS_OF_FIGURES = ("valid", "test", "seconds")  # keys of a summary that hold dicts of figures
_LIST_FIGURES = ("coverage", "variety", "novelty")  # keys that hold one figure of the test's lists


class _TrackedRun(NamedTuple):
    """What a tracker is sent."""

    name: str
    settings: dict[str, Any]
    summary: Mapping[str, Any]
    report: str | None  # as HTML


@dataclass(frozen=True)
class Tracking:
    """The experiment trackers that a verb's result is to be sent to, which may be none."""

    trackers: list[str]
    wandb_project: str
    user_config: dict[str, Any]

    @classmethod
    def from_settings(cls, user_settings: UserSettings) -> Self:
        """Return the trackers that the settings name. A missing package is reported now."""
        trackers = [name for name in _TRACKERS if user_settings.get(f"log_{name}")]
        for name in trackers:
            with needing_extra(name, f"log_{name}"):
                import_module(name)
        user_config = user_settings.without(TRACKING_KEYS).to_config()
        return cls(trackers, str(user_settings.wandb_project), user_config)

    def send(self, result: Result[Any]) -> None:
        """Send a result to each tracker. A failure only warns, as the result stands without it."""
        for tracker in self.trackers:
            try:
                run = self._describe_run(result)
                if tracker == "wandb":
                    _send_to_wandb(run, self.wandb_project)
                else:
                    _send_to_mlflow(run)
            except Exception as error:
                logger.warning("The result could not be sent to %s: %s", tracker, error)

    def _describe_run(self, result: Result[Any]) -> _TrackedRun:
        """Gather a result's name, report, and the settings that were given or chosen."""
        summary = result.summary
        name = summary["command"]
        if "model" in summary:
            name += f" {summary['model']}"
        settings = self.user_config | result.chosen_settings() | summary["data"]["source"]
        # A setting of a user's class may hold a URL.
        public_settings = {
            key: without_passwords(value) if isinstance(value, str) else value
            for key, value in to_plain_data(settings).items()
        }
        return _TrackedRun(name, public_settings, summary, result.page())


def _send_to_wandb(run: _TrackedRun, project: str) -> None:
    """Log to the run that the caller has open, as RecBole does, or else to a new one."""
    import wandb

    logged: dict[str, Any] = _flatten_figures(run.summary, _unchanged_keys)
    is_new_run = wandb.run is None
    # The metadata would include the command line, with any password in it.
    without_metadata = wandb.Settings(x_disable_meta=True)
    wandb_run = wandb.run or wandb.init(project=project, name=run.name, settings=without_metadata)
    try:
        wandb_run.config.update(run.settings, allow_val_change=True)
        if run.report:
            logged["report"] = wandb.Html(run.report, inject=False)
        wandb_run.log(logged)
    finally:
        if is_new_run:
            wandb_run.finish()


def _send_to_mlflow(run: _TrackedRun) -> None:
    """Log to a new run, which is nested in any that the caller has open."""
    import mlflow

    figures = _flatten_figures(run.summary, _mlflow_keys)
    keys = _mlflow_keys(figures)
    with mlflow.start_run(run_name=run.name, nested=mlflow.active_run() is not None):
        mlflow.log_params(run.settings)
        mlflow.log_metrics({keys[name]: value for name, value in figures.items()})
        if run.report:
            mlflow.log_text(run.report, REPORT_FILE)


def _flatten_figures(summary: Mapping[str, Any], make_model_keys: _KeyMaker) -> dict[str, float]:
    """Return a summary's figures under names such as test/ndcg@10 and EASE/test/ndcg@10.

    `make_model_keys` spells the names of the compared models as the tracker needs them.
    """
    figures: dict[str, float | None] = {}
    for group in _GROUPS_OF_FIGURES:
        if isinstance(summary.get(group), dict):  # A compared model's `seconds` is one number.
            figures |= {f"{group}/{name}": value for name, value in summary[group].items()}
    figures |= {f"test/{name}": summary.get(name) for name in _LIST_FIGURES}

    models = summary.get("models", [])
    model_keys = make_model_keys([model["name"] for model in models])
    nested_summaries = [(model_keys[model["name"]], model) for model in models]
    if "ranker" in summary:
        nested_summaries.append(("ranker", summary["ranker"]))
    for prefix, nested in nested_summaries:
        for name, value in _flatten_figures(nested, make_model_keys).items():
            figures[f"{prefix}/{name}"] = value
    return {name: value for name, value in figures.items() if value is not None}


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
    """Replace the characters that MLflow refuses, so that "ndcg@10" becomes "ndcg_at_10"."""
    spelled = name.replace("@", "_at_").replace("+", "_plus").replace(")", "")
    return re.sub(r"[^\w/-]+", "_", spelled)
