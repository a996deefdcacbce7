"""The `import` verb."""

from pathlib import Path
from typing import Any

import click

from recbole_dancer.cli import options
from recbole_dancer.cli.printing import show
from recbole_dancer.io.output.folders import DataOutputFiles, output_folder


@click.command("import", cls=options.WithLists)
@options.parts("--log", "A raw log: a file, several, or a folder of parts.", required=True)
@click.option("--birth_field", "birth_column", metavar="HEADER", help="Kept as the field release.")
@options.reading
@options.events
@options.screening
@options.output
def command(log: str, out: str, overwrite: bool, **reading: Any) -> None:
    """Write a raw log as a RecBole atomic dataset, named after its folder."""
    from recbole_dancer.io.atomic import has_standard_header, write_atomic
    from recbole_dancer.io.options import ReadOptions
    from recbole_dancer.io.readers.log import read_log

    names = [f"{Path(out).resolve().name}.inter"] if out else []
    outputs = DataOutputFiles("import", names, recognises=has_standard_header)
    with output_folder(out or None, outputs, overwrite) as staging:
        rows = read_log(log, ReadOptions(**options.given(reading)), trust_values=True)
        folder = staging.parent.resolve()
        write_atomic(rows, staging / f"{folder.name}.inter")
    show(f"{len(rows):,} rows, {rows.n_users:,} users, {rows.n_items:,} items.")
    for reason, count in rows.left_out.items():
        show(f"Left out ({reason}): {count:,}")
    show(f"Use it with: --dataset {folder.name} --data_path={folder.parent}")
