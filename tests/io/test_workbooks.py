"""Workbooks, whose cells are read as the sheet shows them."""

import tracemalloc
from pathlib import Path
from zipfile import ZipFile

import openpyxl
import pytest

import recbole_dancer
from recbole_dancer.errors import LogError
from recbole_dancer.io.readers.log import read_log

ROWS = [(f"u{n % 7}", 40 + n % 5) for n in range(30)]


def write_workbook(item_format="General", **extra_cells):
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.append(["user", "item"])
    for row in ROWS:
        sheet.append(row)
        sheet.cell(sheet.max_row, 2).number_format = item_format
    for address, value in extra_cells.items():
        sheet[address] = value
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
    model = recbole_dancer.fit("Pop", log=write_workbook(item_format), catalogue="items.csv").model
    top = model.recommend("nobody")
    assert dict(zip(top["item"], top.title, strict=True)) == titles


def test_a_log_that_has_lost_the_catalogues_zeros_is_refused():
    Path("items.csv").write_text("item,title\n0040,Lamp\n41,Desk\n")
    with pytest.raises(LogError, match=r"'0040'.*leading zeros"):
        recbole_dancer.fit("Pop", log=write_workbook(), catalogue="items.csv")


def test_a_far_off_cell_is_named_and_costs_no_memory(caplog):
    source = write_workbook(CV50000="oops")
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
        read_log(write_workbook(C1="rating", A40="u1", B40=41, C40="good"))


OPENDOCUMENT = """<office:document-content
  xmlns:office="urn:oasis:names:tc:opendocument:xmlns:office:1.0"
  xmlns:table="urn:oasis:names:tc:opendocument:xmlns:table:1.0"
  xmlns:text="urn:oasis:names:tc:opendocument:xmlns:text:1.0">
<office:body><office:spreadsheet><table:table table:name="Orders">{}</table:table>
</office:spreadsheet></office:body></office:document-content>"""


def ods_cell(shown, value_type="string", attributes=""):
    start = f'<table:table-cell office:value-type="{value_type}" {attributes}>'
    return f"{start}<text:p>{shown}</text:p></table:table-cell>"


def ods_row(*cells, repeats=1):
    start = f'<table:table-row table:number-rows-repeated="{repeats}">'
    return f"{start}{''.join(cells)}</table:table-row>"


def test_an_opendocument_sheet_keeps_padded_ids_and_names_a_far_off_cell(caplog):
    order = [
        ods_cell("Ann<text:s/>Lee"),
        ods_cell("0040", "float", 'office:value="40"'),
        ods_cell("14.11.23", "date", 'office:date-value="2023-11-14"'),
        ods_cell("10:13 PM", "time", 'office:time-value="PT22H13M20S"'),
        ods_cell("5", "float", 'office:value="4.5"'),
    ]
    rows = [
        ods_row(*map(ods_cell, ["user", "item", "date", "time", "rating"])),
        ods_row(*order, repeats=2),
        ods_row("<table:table-cell/>", repeats=9996),
        ods_row('<table:table-cell table:number-columns-repeated="26"/>', ods_cell("oops")),
    ]
    with ZipFile("log.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", OPENDOCUMENT.format("".join(rows)))
    log = read_log("log.ods")
    assert log.item_ids.tolist() == ["0040"]
    assert log.user_ids.tolist() == ["Ann Lee"]
    assert log.rating.tolist() == [4.5, 4.5]
    assert log.time.tolist() == [1_700_000_000] * 2
    assert "the cell AA10000 lies outside the table" in caplog.text
