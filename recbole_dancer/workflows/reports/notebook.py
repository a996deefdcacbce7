"""A result as the HTML that a notebook displays.

JupyterLab strips scripts, style sheets and inline SVG from a notebook that it does not trust yet.
So this HTML has only `style` attributes, and its chart is an image with the SVG in a data URL.
"""

import base64
from collections.abc import Sequence

import pandas as pd

from recbole_dancer.workflows.reports.page import render_template
from recbole_dancer.workflows.reports.questions import Question
from recbole_dancer.workflows.reports.svg_charts import Chart

_MAX_ROWS_SHOWN_WHOLE = 40
_ROWS_SHOWN_OF_A_LONG_TABLE = 10
_MAX_CELL_LENGTH = 80
_MAX_WARNINGS = 20


def render_for_notebook(
    title: str,
    table: pd.DataFrame,
    questions: Sequence[Question],
    chart: Chart | None,
    warnings: Sequence[str],
) -> str:
    """Return a result as HTML for a notebook, which needs no script and no network.

    A long table is cut to its first rows, and only the first few warnings are shown.
    """
    is_long = len(table) > _MAX_ROWS_SHOWN_WHOLE
    shown = table.head(_ROWS_SHOWN_OF_A_LONG_TABLE) if is_long else table
    return render_template(
        "notebook.html",
        title=title,
        columns=list(table.columns),
        rows=[list(map(_format_cell, row)) for row in shown.itertuples(index=False)],
        n_rows=len(table),
        questions=questions,
        image=chart and {"url": _data_url(chart), "description": chart.title},
        warnings=warnings[:_MAX_WARNINGS],
        n_warnings=len(warnings),
    )


def _format_cell(value: object) -> str:
    """Format a value of any type for a table's cell. A missing one is left blank."""
    if pd.isna(value):
        return ""
    if not isinstance(value, float):
        return str(value)[:_MAX_CELL_LENGTH]
    if abs(value) >= 10_000:  # such as a Unix time
        return f"{value:.0f}"
    return f"{value:.4f}" if abs(value) >= 0.001 or value == 0 else f"{value:.2e}"


def _data_url(chart: Chart) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(chart.to_svg().encode()).decode()
