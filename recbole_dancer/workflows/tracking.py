"""Sending a result's settings, metrics and report to Weights & Biases or MLflow."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from recbole_dancer.config.settings import Settings
from recbole_dancer.errors import needing_extra, without_passwords
from recbole_dancer.io.output import plain
from recbole_dancer.notices import logger
from recbole_dancer.workflows.result import Result

_KEYS = ("log_wandb", "log_mlflow", "wandb_project")
_OF_METRICS = ("valid", "test", "seconds")
_REPORT = "report.html"


@dataclass(frozen=True)
class Tracking:
    trackers: list[str]
    project: str
    settings: dict[str, Any]

    @classmethod
    def taken_from(cls, given: dict[str, Any]) -> "Tracking":
        """Remove its keys, so that they shape no fit and no saved model. Check the imports now."""
        asked = Settings.of({key: given.pop(key) for key in _KEYS if key in given})
        trackers = [name for name in ("wandb", "mlflow") if asked.get(f"log_{name}")]
        for name in trackers:
            with needing_extra(name, f"log_{name}"):
                import_module(name)
        return cls(trackers, str(asked.wandb_project), dict(given))

    def send(self, result: Result[Any]) -> None:
        """A tracker that fails only warns, as the result stands without it."""
        summary = result.summary
        for tracker in self.trackers:
            name = " ".join(filter(None, [summary["command"], summary.get("model")]))
            report = result.views[_REPORT](summary) if _REPORT in result.views else None
            send = self._to_wandb if tracker == "wandb" else _to_mlflow
            try:
                send(name, self._settings_of(result), dict(_metrics_in(summary)), report)
            except Exception as error:
                logger.warning(
                    "The result could not be sent to %s: %s", tracker, without_passwords(str(error))
                )

    def _settings_of(self, result: Result[Any]) -> dict[str, Any]:
        """Return what was given, what was chosen, and for a comparison its winner."""
        summary = result.summary
        winner = summary.get("winner", {})
        chosen = result.config or summary.get("settings") or winner.get("settings") or {}
        model = {"model": name} if (name := winner.get("name") or summary.get("model")) else {}
        return plain(self.settings | chosen | model | summary["data"]["source"])

    def _to_wandb(
        self, name: str, settings: dict[str, Any], metrics: dict[str, float], report: str | None
    ) -> None:
        import wandb

        is_ours = wandb.run is None  # as in RecBole, a run that the caller has open is used
        private = wandb.Settings(
            x_disable_meta=True
        )  # or it sends the command line, with any password
        run = wandb.run or wandb.init(project=self.project, name=name, settings=private)
        try:
            run.config.update(settings, allow_val_change=True)
            run.log(metrics | ({"report": wandb.Html(report, inject=False)} if report else {}))
        finally:
            if is_ours:
                run.finish()


def _to_mlflow(
    name: str, settings: dict[str, Any], metrics: dict[str, float], report: str | None
) -> None:
    import mlflow

    def allowed(key: str) -> str:
        return re.sub(r"[^\w/-]+", "_", key.replace("@", "_at_").replace(")", ""))

    with mlflow.start_run(run_name=name, nested=mlflow.active_run() is not None):
        mlflow.log_params(settings)
        mlflow.log_metrics({allowed(key): value for key, value in metrics.items()})
        if report:
            mlflow.log_text(report, _REPORT)


def _metrics_in(summary: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Yield names such as test/ndcg@10, and for each compared model EASE/test/ndcg@10."""
    for part in _OF_METRICS:
        for name, value in own.items() if isinstance(own := summary.get(part), dict) else ():
            if value is not None:
                yield f"{prefix}{part}/{name}", value
    for name in ("coverage", "variety", "novelty"):
        if summary.get(name) is not None:
            yield f"{prefix}test/{name}", summary[name]
    for model in summary.get("models", ()):
        yield from _metrics_in(model, f"{prefix}{model['name']}/")
    if "ranker" in summary:
        yield from _metrics_in(summary["ranker"], "ranker/")
