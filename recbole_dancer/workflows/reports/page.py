"""Rendering templates as HTML. A page is one file, which opens offline and fetches nothing."""

import functools
from typing import TYPE_CHECKING

from markupsafe import Markup

from recbole_dancer.evaluation.metrics.names import display_name
from recbole_dancer.io.output.serialization import to_plain_data
from recbole_dancer.workflows.reports.plots import Plot
from recbole_dancer.workflows.reports.questions import TIPPING_POINT_QUESTION
from recbole_dancer.workflows.reports.text import (
    format_day,
    format_figure,
    format_interval,
    format_minute,
)

if TYPE_CHECKING:
    from jinja2 import Environment


def render_template(template_name: str, **variables: object) -> str:
    """Render a file of templates/ with these variables. Every text among them is escaped."""
    return _environment().get_template(template_name).render(**variables)


@functools.cache
def _environment() -> "Environment":
    """Return the Jinja environment, with the functions and filters that templates may use."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("recbole_dancer.workflows.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        chart=_embed_plot, plotly_js=_plotly_js, tipping_point_question=TIPPING_POINT_QUESTION
    )
    environment.filters.update(
        figure=format_figure,
        interval=format_interval,
        minute=format_minute,
        day=format_day,
        metric=display_name,
        count="{:,.0f}".format,
        share="{:.0%}".format,
    )
    return environment


def _embed_plot(plot: Plot) -> Markup:
    """Return an element that holds a Plotly figure as JSON, for charts.js to draw."""
    from jinja2.utils import htmlsafe_json_dumps

    element = Markup('<div class="chart"><script type="application/json">{}</script></div>')
    return element.format(htmlsafe_json_dumps(to_plain_data(plot)))


def _plotly_js() -> Markup:
    from plotly.offline import get_plotlyjs

    return Markup(get_plotlyjs())
