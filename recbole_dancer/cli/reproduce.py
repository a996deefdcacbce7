"""The `reproduce` verb."""

from typing import Any

import click

from recbole_dancer.cli import options
from recbole_dancer.cli.printing import show
from recbole_dancer.io.output.folders import output_folder
from recbole_dancer.io.output.serialization import write_result


@click.command("reproduce", cls=options.WithSettings)
@options.data
@click.option("--items", metavar="FILE", help="Titles, to find the two films of Figure 5.")
@click.option(
    "--table",
    type=click.IntRange(1, 4),
    multiple=True,
    metavar="N",
    help="Repeatable; all by default.",
)
@click.option(
    "--seeds", type=click.IntRange(1, 1000), default=10, metavar="N", help="10 by default."
)
@click.option(
    "--trials",
    type=click.IntRange(1, 100),
    default=12,
    metavar="N",
    help="Settings tried per method; 12 by default, and a third of that in Table 1.",
)
@click.option("--solver", metavar="NAME", help="als (the default), or adam for the paper's recipe.")
@click.option(
    "--simulated",
    is_flag=True,
    help="--train is a simulated log and --test its truth. Gives Tables 3 and 4.",
)
@click.option(
    "--authors-settings",
    is_flag=True,
    help="Tables 3 and 4 under the settings that the authors published, with no tuning.",
)
@options.config_files
@options.output
@options.scheduler
def command(
    items: str | None,
    table: tuple[int, ...],
    seeds: int,
    trials: int,
    simulated: bool,
    authors_settings: bool,
    config_files: tuple[str, ...],
    out: str,
    overwrite: bool,
    scheduler: str | None,
    **keywords: Any,
) -> None:
    """Run the DANCER paper's experiments, and set the figures beside the published ones.

    If it is interrupted, the same command with the same --out resumes.
    """
    from recbole_dancer.experiments.request import read_request

    source, given = read_request(options.given(keywords), config_files, None, items)
    from recbole_dancer.experiments.tuning.workers import open_workers
    from recbole_dancer.io.readers.features import read_titles
    from recbole_dancer.paper import study
    from recbole_dancer.settings import Settings
    from recbole_dancer.workflows.reports import reproduction

    titles = read_titles(items, source.options.catalogue_encoding) if items else {}
    tables = table or (study.TABLES[2:] if simulated or authors_settings else study.TABLES)
    plan = study.Plan(tables, seeds, trials, titles, simulated, authors_settings)
    with (
        output_folder(out or None, reproduction.FILES, overwrite) as staging,
        open_workers(scheduler, Settings.of(given).n_threads) as workers,
    ):
        result = study.reproduce(source, given, plan, workers, staging.parent)
        reproduction.write_report(result, staging)
        write_result(staging, result)
    show(reproduction.markdown(result))
