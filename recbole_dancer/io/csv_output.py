"""CSV in which ids and titles stay text, in a spreadsheet too."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import IO, TYPE_CHECKING

from recbole_dancer.notices import logger

if TYPE_CHECKING:
    import pandas as pd


# A signed number runs nothing, and nor does a dash before letters alone: they name no cell.
_FORMULA = re.compile(r"\s*(?![-+]\d*\.?\d*\Z|-[a-z]+\Z)[-+=@]")
_LINE_END = re.compile(r"\r\n?")


def write_csv(frame: "pd.DataFrame", target: Path | IO[str], header: bool = True) -> None:
    """Ids and titles go out as typed, unless a spreadsheet would run them as a formula."""
    frame, has_return = frame.copy(deep=False), False
    for name in frame.columns.intersection(["user", "item", "source", "because", "title", "model"]):
        distinct = [str(text) for text in frame[name].dropna().unique()]
        has_return |= any("\r" in text for text in distinct)
        if formulas := list(filter(_FORMULA.match, distinct)):
            runs = frame[name].isin(formulas)
            logger.warning(
                "Put ' before %d %ss that read as spreadsheet formulas.",
                runs.sum(),
                name.replace("because", "reason"),
            )
            frame[name] = frame[name].mask(runs, "'" + frame[name].astype(str))
    if "timestamp" in frame:
        frame["timestamp"] = frame["timestamp"].convert_dtypes()  # no ".0" on whole seconds
    # Python would leave a carriage return unquoted, and a spreadsheet would start a row there.
    quoting = csv.QUOTE_NONNUMERIC if has_return else csv.QUOTE_MINIMAL
    frame.to_csv(target, index=False, header=header, lineterminator="\n", quoting=quoting)


def ids_by_written_form(ids: Iterable[str]) -> dict[str, str]:
    """For the ids that `write_csv` alters: from what is read back, to the id."""
    known = set(ids)
    odd = (each for each in known if "\r" in each or _FORMULA.match(each))
    written = {"'" * bool(_FORMULA.match(each)) + _LINE_END.sub("\n", each): each for each in odd}
    return {form: own for form, own in written.items() if form not in known}
