"""The `compare` verb."""

from typing import Any

import click

from recbole_dancer import api
from recbole_dancer.cli import options
from recbole_dancer.cli.printing import show


@click.command("compare", cls=options.WithSettings)
@options.data
@options.models("Names, or FILE.py:NAME. TMF:dancer names one loss.")
@click.option("--seeds", type=int, metavar="N", help="Repeat each tuned model with so many seeds.")
@options.config_files
@options.output
@options.scheduler
def command(seeds: int | None, **keywords: Any) -> None:
    """Audit a log, tune and compare models, and keep the best. By default on ml-100k.

    It prints the winners and the findings, and with --models or --seeds the whole table.
    If it is interrupted, the same command with the same --out resumes.
    """
    from recbole_dancer.workflows.reports.comparison import comparison_digest, comparison_text

    result = api.compare(**keywords, **options.given({"seeds": seeds}))
    summary = result.summary
    names_models = "--models" in summary["repeat"]["arguments"]  # by flag, or in a config file
    show((comparison_text if names_models or seeds else comparison_digest)(summary))
    show(f"\nEvery model's figures and every reason are in {result.folder}/report.html.")
    if summary["failed"] and names_models:
        failed = ", ".join(failure["name"] for failure in summary["failed"])
        raise click.ClickException(f"{failed} failed. The other models' results are written.")
