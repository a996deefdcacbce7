"""The result of `drift`, as a page."""

from recbole_dancer.results import DriftSummary
from recbole_dancer.workflows.reports.drift_charts import drift_chart, item_chart
from recbole_dancer.workflows.reports.drift_tables import QUESTIONS, short_date
from recbole_dancer.workflows.reports.page import render_page

_LISTED_CAMPAIGNS = 30


def drift_page(result: DriftSummary) -> str:
    return render_page(
        "drift.html",
        result=result,
        questions=QUESTIONS,
        score_charts=[
            (
                line,
                drift_chart(
                    {"dates": result["dates"], "metric": result["metric"], "recommenders": [line]},
                    named=False,
                ),
            )
            for line in result["recommenders"]
        ],
        probe_chart=drift_chart(result["probes"]),
        item_chart=item_chart(result["items"], result.get("titles", {})),
        campaigns=result["campaigns"][:_LISTED_CAMPAIGNS],
        short_date=short_date,
    )
