"""A reproduction's tables, laid out as the paper's are, for Markdown, LaTeX and the page."""

from dataclasses import dataclass, replace

from tabulate import tabulate

from recbole_dancer.paper.study import ReproductionSummary
from recbole_dancer.paper.tables import TableCell
from recbole_dancer.workflows.reports.text import format_figure, format_interval

TITLES = {
    "1": "Predicting which cells are observed",
    "2": "Predicting logged ratings",
    "3": "Predicting true ratings in the simulation",
    "4": "TMF-DANCER with estimated and true propensities",
}
INTERVALS_CAPTION = "The mean over seeds, with 95% intervals that cover the users and the seeds."
INTERVALS_HEADERS = ("Method", "MSE", "interval", "minus TMF-DANCER's", "interval")

_DAGGER = "\N{DAGGER}"
_LATEX_DAGGER = r"$^\dagger$"
# With the paper's figure beside each, so many columns fit the text width of LaTeX's `article`.
_MAX_LATEX_COLUMNS = 3
# In each table, what a method with a dagger is significantly better than.
_BASELINES = {"1": "MF", "2": "MF", "3": "every baseline"}


@dataclass(frozen=True)
class Table:
    """One table of the paper, with a row for each method."""

    number: str
    caption: str
    columns: list[str]
    rows: dict[str, list[TableCell | None]]  # by method: a cell for each column, or None

    @property
    def title(self) -> str:
        return TITLES[self.number]

    def is_best(self, cell: TableCell, column: int) -> bool:
        """Say whether no method has a better mean than this cell's, in the column at that index."""
        cells = [row[column] for row in self.rows.values()]
        means = [other["mean"] for other in cells if other is not None]
        best_of = max if cell["higher_is_better"] else min
        return cell["mean"] == best_of(means)

    def interval_rows(self) -> list[list[str]]:
        """Return the rows under `INTERVALS_HEADERS`, which only Tables 3 and 4 have."""
        rows = []
        for cells in self.rows.values():
            mse = cells[0]
            if mse is not None and "minus_dancer" in mse:
                gap = mse["minus_dancer"]
                rows.append(
                    [
                        mse["method"],
                        format_figure(mse["mean"]),
                        format_interval(mse["interval"]),
                        format_figure(gap["difference"]),
                        format_interval(gap["interval"]),
                    ]
                )
        return rows

    def as_markdown(self) -> str:
        """Return the table with its heading and caption, and its intervals if it has any."""
        body = tabulate(self._text_rows(_DAGGER), self._headers(), "pipe", disable_numparse=True)
        interval_rows = self.interval_rows()
        if interval_rows:
            intervals = tabulate(interval_rows, INTERVALS_HEADERS, "pipe", disable_numparse=True)
            body += f"\n\n{INTERVALS_CAPTION}\n\n{intervals}"
        return f"### Table {self.number}. {self.title}\n\n{self.caption}\n\n{body}\n"

    def as_latex(self) -> str:
        """Return the table as LaTeX that needs no package, split so that it fits the page."""
        divides_evenly = len(self.columns) % _MAX_LATEX_COLUMNS == 0
        width = _MAX_LATEX_COLUMNS if divides_evenly else 2
        starts = range(0, len(self.columns), width)
        pieces = [self._with_columns(slice(start, start + width)) for start in starts]
        return "\n".join(piece._latex_environment() for piece in pieces)

    def _with_columns(self, columns: slice) -> "Table":
        """Return the table with only these columns, and only the methods that have a cell there."""
        rows = {method: row[columns] for method, row in self.rows.items() if any(row[columns])}
        return replace(self, columns=self.columns[columns], rows=rows)

    def _latex_environment(self) -> str:
        """Return one `table*` environment. No text in it is a user's, so none needs escaping."""
        headers = self._headers()
        alignment = ["left"] + ["right"] * (len(headers) - 1)
        rows = self._text_rows(_LATEX_DAGGER)
        caption = f"{self.title}. {self.caption}".replace(_DAGGER, _LATEX_DAGGER)
        caption = caption.replace("p < 0.01", "$p < 0.01$")
        lines = [
            r"\begin{table*}",
            r"\centering\tiny\setlength{\tabcolsep}{2pt}",
            rf"\caption{{{caption}}}",
            tabulate(rows, headers, "latex_raw", disable_numparse=True, colalign=alignment),
            r"\end{table*}",
        ]
        return "\n".join(lines) + "\n"

    def _headers(self) -> list[str]:
        headers = ["Method"]
        for column in self.columns:
            headers += [column, "paper"]
        return headers

    def _text_rows(self, dagger: str) -> list[list[str]]:
        """Return each method's name, and for each column our figure and then the paper's."""
        rows = []
        for method, cells in self.rows.items():
            row = [method]
            for cell in cells:
                published = None if cell is None else cell["paper"]
                row += [format_cell(cell, dagger), format_figure(published)]
            rows.append(row)
        return rows


def lay_out(summary: ReproductionSummary) -> list[Table]:
    """Arrange the cells of each table that was run into rows and columns."""
    tables = []
    for number, cells in summary["tables"].items():
        cells_by_method: dict[str, dict[str, TableCell]] = {}
        for cell in cells:
            cells_by_method.setdefault(cell["method"], {})[_column_name(number, cell)] = cell
        columns = list(dict.fromkeys(_column_name(number, cell) for cell in cells))
        rows = {
            method: [by_column.get(column) for column in columns]
            for method, by_column in cells_by_method.items()
        }
        tables.append(Table(number, _caption(number, summary), columns, rows))
    return tables


def _column_name(table_number: str, cell: TableCell) -> str:
    """Return the cell's metric, with its split in Table 1, which has two."""
    return f"{cell['metric']}, {cell['split']}" if table_number == "1" else cell["metric"]


def _caption(table_number: str, summary: ReproductionSummary) -> str:
    """Return a caption that gives the seeds, explains the dagger, and warns of other data."""
    n_seeds = len(summary["seeds"])
    caption = "One seed." if n_seeds == 1 else f"Mean (standard deviation) of {n_seeds} seeds."
    if n_seeds > 1 and table_number in _BASELINES:
        baseline = _BASELINES[table_number]
        caption += f" {_DAGGER}: better than {baseline} in a paired t-test, p < 0.01."
        if table_number == "2" and summary["solver"] == "als":
            caption += " Rows with tuned weights are tested against MF with tuned weights."
        if table_number == "3":
            caption += " Only TMF-DANCER is tested."
    if not summary["is_paper_data"]:
        caption += " The paper's figures are for other data, ml-latest-small."
    elif table_number in ("3", "4") and "simulated_log" in summary["figures"]:
        caption += (
            " The paper's figures are for the authors' simulation. This run fitted its own, so"
            " the errors and even the order of the methods can differ."
        )
    elif table_number in ("1", "2") and "train" not in summary["data"]["source"]:
        caption += " The paper's figures are for another split of the same log, ml-latest-small."
    return caption


def format_cell(cell: TableCell | None, dagger: str = _DAGGER) -> str:
    """Format our mean and its deviation, with a dagger if it is significantly better."""
    if cell is None:
        return ""
    digits = 4 if cell["mean"] >= 0.01 else 6  # A sparse log's NLLs differ in later places.
    text = f"{cell['mean']:.{digits}f}"
    if cell["marked"]:
        text += dagger
    if cell["std"] is not None:
        text += f" ({cell['std']:.{digits}f})"
    return text
