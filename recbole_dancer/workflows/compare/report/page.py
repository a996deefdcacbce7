"""A comparison as report.html. Its text is in the templates comparison.html and task.html."""

import os
import shlex
import subprocess
from pathlib import Path

from recbole_dancer.data.periods import AXES
from recbole_dancer.io.output.serialization import as_yaml
from recbole_dancer.workflows.compare.report import plots, wording
from recbole_dancer.workflows.compare.rerun import Rerun
from recbole_dancer.workflows.compare.summary import ComparisonSummary
from recbole_dancer.workflows.reports import protocols
from recbole_dancer.workflows.reports.headline import Headline
from recbole_dancer.workflows.reports.page import render_template
from recbole_dancer.workflows.reports.plots import plot_score_drift
from recbole_dancer.workflows.reports.questions import questions_answered_by


def render(summary: ComparisonSummary, folder: Path | None) -> str:
    """Return the comparison's HTML page.

    `folder` is where the result is saved, if anywhere. The page shows a command that reruns the
    comparison with the config file in that folder.
    """
    return render_template(
        "comparison.html",
        summary=summary,
        rerun_command=_rerun_command(summary["repeat"], folder),
        rerun_config=as_yaml(summary["repeat"]["config"]),
        winner_config=as_yaml(summary["winner"]["settings"]),
        headline_from=Headline.from_summary,
        questions_answered_by=questions_answered_by,
        period_noun=AXES[summary["data"]["period"]].noun,
        plot_score_drift=plot_score_drift,
        plots=plots,
        protocols=protocols,
        wording=wording,
    )


def _rerun_command(rerun: Rerun, folder: Path | None) -> str:
    """Return the command that reruns the comparison, quoted for this system's shell."""
    config_file = folder.absolute() / rerun["config_file"] if folder else rerun["config_file"]
    words = ["recbole-dancer", "compare", *rerun["arguments"], "--config_files", str(config_file)]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
