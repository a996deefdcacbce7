"""Only a verb's result reaches stdout. What a model prints on the way goes to stderr."""

import io
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    import pandas as pd

_STDOUT = "recbole_dancer.stdout"


def with_reserved_stdout(command: click.Command) -> click.Command:
    """While it works, and so not for its --help."""
    work = command.callback
    assert work is not None

    def reserving(**options: Any) -> Any:
        click.get_current_context().meta[_STDOUT] = stream = sys.stdout
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8")  # whatever the console's code page
        with redirect_stdout(sys.stderr):
            return work(**options)

    command.callback = reserving
    return command


def stdout() -> IO[str]:
    return click.get_current_context().meta[_STDOUT]


def show(text: str) -> None:
    click.echo(text, stdout())


def show_rows(blocks: "Iterable[pd.DataFrame]", out: str | None, overwrite: bool) -> None:
    """Print CSV, or write the file `out`. A generator does no work until that name is accepted."""
    from recbole_dancer.io.output.tables import print_csv, write_blocks

    if out is None:
        print_csv(blocks, stdout())
    else:
        write_blocks(blocks, Path(out), overwrite)
