"""One self-contained HTML page from a template: it opens offline and fetches nothing."""

import functools
import html
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from recbole_dancer.evaluation.metrics.names import display_name
from recbole_dancer.io.output.serialization import to_plain_data
from recbole_dancer.workflows.reports.formats import figure, span

Plot = dict[str, Any]  # a Plotly figure, or a part of one


def render_page(template_name: str, **context: Any) -> str:
    """Templates extend base.html. All text is escaped, and they can call `chart`."""
    return _environment().get_template(template_name).render(**context)


def chart(plot: Plot) -> Markup:
    """A Plotly figure, as a dict of `data` and `layout`. Put its title in the page, not in it."""
    data = htmlsafe_json_dumps(to_plain_data(plot))
    return Markup('<div class="chart"><script type="application/json">{}</script></div>').format(
        data
    )


def chart_text(text: object) -> str:
    """Plotly draws a subset of HTML in labels, so a user's id or title goes through this."""
    return html.escape(str(text), quote=False)


@functools.cache
def _environment() -> Environment:
    from plotly.offline import get_plotlyjs

    environment = Environment(
        loader=PackageLoader("recbole_dancer.workflows.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(chart=chart, plotly_js=lambda: Markup(get_plotlyjs()))
    environment.filters.update(
        figure=figure, span=span, metric=display_name, count="{:,.0f}".format, share="{:.0%}".format
    )
    return environment
