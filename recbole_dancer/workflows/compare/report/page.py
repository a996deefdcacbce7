"""A comparison as report.html. Its text is in the templates comparison.html and task.html."""

import os
import shlex
import subprocess
from pathlib import Path

from recbole_dancer.data.periods import AXES
from recbole_dancer.io.output.serialization import as_yaml
from recbole_dancer.workflows.compare.repeat import Repeat
from recbole_dancer.workflows.compare.report import plots, wording
from recbole_dancer.workflows.compare.summary import ComparisonSummary
from recbole_dancer.workflows.reports import protocols
from recbole_dancer.workflows.reports.headline import Headline
from recbole_dancer.workflows.reports.page import render_template
from recbole_dancer.workflows.reports.plots import plot_score_drift
from recbole_dancer.workflows.reports.questions import questions_answered_by


def render(summary: ComparisonSummary, folder: Path | None) -> str:
    """Return the comparison's HTML page. Its command names a config file in `folder`."""
    return render_template(
        "comparison.html",
        summary=summary,
        repeat_command=_repeat_command(summary["repeat"], folder),
        repeat_config=as_yaml(summary["repeat"]["config"]),
        winner_config=as_yaml(summary["winner"]["settings"]),
        headline_from=Headline.from_summary,
        questions_answered_by=questions_answered_by,
        period_noun=AXES[summary["data"]["period"]].noun,
        plot_score_drift=plot_score_drift,
        plots=plots,
        protocols=protocols,
        wording=wording,
    )


def _repeat_command(repeat: Repeat, folder: Path | None) -> str:
    """Return the command that repeats the comparison, quoted for this system's shell."""
    config_file = folder.absolute() / repeat["config_file"] if folder else repeat["config_file"]
    words = ["recbole-dancer", "compare", *repeat["arguments"], "--config_files", str(config_file)]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
