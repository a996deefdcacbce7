"""A reproduction's tables laid out as the paper's are, for Markdown, LaTeX and the page."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tabulate import tabulate

from recbole_dancer.results import ReproductionSummary, TableCell
from recbole_dancer.workflows.reports.formats import figure, span

DAGGER = "\N{DAGGER}"
TITLES = {
    "1": "Predicting which cells are observed",
    "2": "Predicting logged ratings",
    "3": "Predicting true ratings in the simulation",
    "4": "TMF-DANCER with estimated and true propensities",
}
INTERVALS_CAPTION = "The mean over seeds, with 95% intervals from resampling users."
INTERVALS_HEADER = ("Method", "MSE", "interval", "minus TMF-DANCER's", "interval")
_LATEX_COLUMNS = 3  # with the paper's beside each, they fit the text of LaTeX's `article`
_RIVALS = {"1": "MF", "2": "MF", "3": "every baseline"}


@dataclass(frozen=True)
class Table:
    number: str
    caption: str
    columns: list[str]
    rows: dict[str, list[TableCell | None]]  # by method: a cell for each column, or None

    @property
    def title(self) -> str:
        return TITLES[self.number]

    @property
    def intervals(self) -> list[list[str]]:
        firsts = (row[0] for row in self.rows.values())
        return [
            [
                *(cell["method"], figure(cell["mean"]), span(cell["interval"])),
                *(figure(gap["difference"]), span(gap["interval"])),
            ]
            for cell in firsts
            if cell and (gap := cell.get("minus_dancer"))
        ]

    def parts(self, width: int) -> Iterator["Table"]:
        for start in range(0, len(self.columns), width):
            own = slice(start, start + width)
            rows = {method: row[own] for method, row in self.rows.items() if any(row[own])}
            yield replace(self, columns=self.columns[own], rows=rows)

    def is_best(self, cell: TableCell, column: int) -> bool:
        means = [own["mean"] for row in self.rows.values() if (own := row[column])]
        return cell["mean"] == (max if cell["higher_is_better"] else min)(means)


def tables_of(result: ReproductionSummary) -> list[Table]:
    return [_laid_out(number, cells, result) for number, cells in result["tables"].items()]


def _laid_out(number: str, cells: list[TableCell], result: ReproductionSummary) -> Table:
    def column(cell: TableCell) -> str:
        return f"{cell['metric']}, {cell['split']}" if number == "1" else cell["metric"]

    columns = list(dict.fromkeys(map(column, cells)))
    found = {(cell["method"], column(cell)): cell for cell in cells}
    rows = {method: [found.get((method, name)) for name in columns] for method, _ in found}
    n_seeds = len(result["seeds"])
    caption = "One seed." if n_seeds == 1 else f"Mean (standard deviation) of {n_seeds} seeds."
    if n_seeds > 1 and number in _RIVALS:
        caption += f" {DAGGER}: better than {_RIVALS[number]} in a paired t-test, p < 0.01."
    if not result["is_paper_data"]:
        caption += " The paper's figures are for other data, ml-latest-small."
    return Table(number, caption, columns, rows)


def ours(cell: TableCell | None, dagger: str = DAGGER) -> str:
    if cell is None:
        return ""
    digits = 4 if cell["mean"] >= 0.01 else 6  # a sparse log's NLLs differ in later places
    spread = "" if cell["std"] is None else f" ({cell['std']:.{digits}f})"
    return f"{cell['mean']:.{digits}f}" + dagger * cell["marked"] + spread


def as_markdown(table: Table) -> str:
    body = tabulate(_body(table, DAGGER), _header(table), "pipe", disable_numparse=True)
    if lines := table.intervals:
        more = tabulate(lines, INTERVALS_HEADER, "pipe", disable_numparse=True)
        body += f"\n\n{INTERVALS_CAPTION}\n\n{more}"
    return f"### Table {table.number}. {table.title}\n\n{table.caption}\n\n{body}\n"


def as_latex(table: Table) -> str:
    width = 2 if len(table.columns) % _LATEX_COLUMNS else _LATEX_COLUMNS
    return "\n".join(map(_latex_table, table.parts(width)))


def _latex_table(table: Table) -> str:
    """Needs no package. Its text is this module's own, so nothing in it needs escaping."""
    dagger = r"$^\dagger$"
    alignment = ["left"] + ["right"] * 2 * len(table.columns)
    body = tabulate(
        _body(table, dagger), _header(table), "latex_raw", disable_numparse=True, colalign=alignment
    )
    caption = f"{table.title}. {table.caption}".replace(DAGGER, dagger).replace(
        "p < 0.01", "$p < 0.01$"
    )
    lines = r"\centering\tiny\setlength{\tabcolsep}{2pt}", f"\\caption{{{caption}}}", body
    return "\n".join([r"\begin{table*}", *lines, r"\end{table*}", ""])


def _header(table: Table) -> list[str]:
    return ["Method", *(name for column in table.columns for name in (column, "paper"))]


def _body(table: Table, dagger: str) -> list[list[str]]:
    def pair(cell: TableCell | None) -> tuple[str, str]:
        return ours(cell, dagger), figure(cell["paper"] if cell else None)

    return [
        [method, *(text for cell in cells for text in pair(cell))]
        for method, cells in table.rows.items()
    ]
