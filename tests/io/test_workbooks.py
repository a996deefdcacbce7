"""Workbooks, whose cells are read as the sheet shows them."""

import tracemalloc
from pathlib import Path

import openpyxl
import pytest

import recbole_dancer
from recbole_dancer.errors import LogError
from recbole_dancer.io.reading import read_log

ROWS = [(f"u{n % 7}", 40 + n % 5) for n in range(30)]


def saved(item_format="General", **more_cells):
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.append(["user", "item"])
    for row in ROWS:
        sheet.append(row)
        sheet.cell(sheet.max_row, 2).number_format = item_format
    for place, value in more_cells.items():
        sheet[place] = value
    book.save("log.xlsx")
    return "log.xlsx"


@pytest.mark.parametrize(
    ("item_format", "shown"),
    [("000000", "0000{}"), ('"P"0000', "P00{}"), (r"00\-000", "00-0{}"), ("#,##0.00", "{}")],
)
def test_formatted_ids_match_those_of_a_csv_catalogue(item_format, shown):
    titles = {shown.format(number): f"Thing {number}" for number in range(40, 45)}
    lines = [f"{item},{title}\n" for item, title in titles.items()]
    Path("items.csv").write_text("item,title\n" + "".join(lines))
    model = recbole_dancer.fit("Pop", log=saved(item_format), catalogue="items.csv").model
    top = model.recommend("nobody")
    assert dict(zip(top["item"], top.title, strict=True)) == titles


def test_a_log_that_has_lost_the_catalogues_zeros_is_refused():
    Path("items.csv").write_text("item,title\n0040,Lamp\n41,Desk\n")
    with pytest.raises(LogError, match=r"'0040'.*leading zeros"):
        recbole_dancer.fit("Pop", log=saved(), catalogue="items.csv")


def test_a_far_off_cell_is_named_and_costs_no_memory(caplog):
    source = saved(CV50000="oops")
    tracemalloc.start()
    try:
        log = read_log(source)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 10_000_000  # The empty cells alone would take 40 MB.
    assert log.item_ids[log.item].tolist() == [str(item) for _, item in ROWS]
    assert "the cell CV50000 lies outside the table" in caplog.text


def test_a_bad_cell_is_refused_with_its_row():
    with pytest.raises(LogError, match=r"sheet 'Sheet', line 40: the rating 'good'"):
        read_log(saved(C1="rating", A40="u1", B40=41, C40="good"))
