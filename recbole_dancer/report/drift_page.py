"""The result of `drift`, as a page."""

from typing import Any

from recbole_dancer.report.drift_charts import drift_chart, item_chart
from recbole_dancer.report.drift_tables import QUESTIONS, short_date
from recbole_dancer.report.page import render_page

_LISTED_CAMPAIGNS = 30


def drift_page(result: dict[str, Any]) -> str:
    return render_page(
        "drift.html",
        result=result,
        questions=QUESTIONS,
        score_charts=[
            (line, drift_chart({**result, "recommenders": [line]}, named=False))
            for line in result["recommenders"]
        ],
        probe_chart=drift_chart(result["probes"]),
        item_chart=item_chart(result["items"]),
        campaigns=result["campaigns"][:_LISTED_CAMPAIGNS],
        short_date=short_date,
    )
