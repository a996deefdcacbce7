"""The `propensities` verb."""

from typing import Any

import click

from recbole_dancer import api
from recbole_dancer.cli import options
from recbole_dancer.cli.printing import show


@click.command("propensities", cls=options.WithSettings)
@options.data
@options.config_files
@options.output
def command(**keywords: Any) -> None:
    """Write every row's part of the split, propensity and weights, as rows.csv."""
    from recbole_dancer.workflows.reports.formats import left_out_lines
    from recbole_dancer.workflows.reports.run_table import weight_lines

    result = api.propensities(**keywords).summary
    data = result["data"]
    show(
        f"{data['train_rows']:,} training, {data['valid_rows']:,} validation and "
        f"{data['test_rows']:,} test rows, {data['split']} split."
    )
    show("\n".join([*weight_lines(result["weights"]), *left_out_lines(data["left_out"])]))
