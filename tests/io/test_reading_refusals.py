"""Inputs that cannot be read without guessing, and what the message must name."""

import gzip

import pandas as pd
import pytest

from recbole_dancer.errors import DancerError, LogError
from recbole_dancer.io import table
from recbole_dancer.io.formats import delimited
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.readers.log import read_log, read_pairs

HEADER = "user,item,rating,timestamp\n"
ROW = "1,2,3,1700000000\n"
START = HEADER + ROW


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (START + "1,2,inf,1700000000\n", {}, "line 3: the rating 'inf'"),
        (START + "\n1,2,good,1700000000\n", {}, "line 4: the rating 'good'"),
        ("1,2,good,1700000000\n" + ROW, {}, "line 1: the rating 'good'"),
        (START + '1,2,"1,234",1700000000\n', {}, "line 3: .* decimal or a thousands comma"),
        (START + "1,2,3\n" + ROW, {}, "line 3: the row has 3 fields, and needs 4"),
        (START + "1,2,4,5,1700000000\n", {}, "line 3: the row has 5 fields, and needs 4"),
        ("1,2,3\n" + ROW * 2, {}, "line 1: the row has 3 fields"),
        (ROW + START, {}, "line 2: the time 'timestamp'"),
        (START + '1,"2,3,1700000000\n' + ROW, {}, "line 3: a quote is unclosed"),
        (START + '1,2,3,"1700000000\n', {}, "line 3: a quote is unclosed"),
        ('user,item,note\n1,2,"a\n1,3,"b\n1,4,c\n', {}, "line 2: a quote is unclosed"),
        (START + "1,2,3,yesterday\n", {}, "line 3: the time 'yesterday'"),
        (START + "1,2,3,2021-13-04\n", {}, "line 3: the time"),
        (START + "1,2,3,2021-02-30\n", {}, "line 3: the time"),
        (START + "1,2,3,2021-03-04 10:00 EST\n", {}, "line 3: the time"),
        (START + ROW + "1,2,3,1700000000000\n", {}, "line 4: .* one unit"),
        (HEADER + "1,2,3,03/04/2021\n", {}, "line 2: .*date_order="),
        (HEADER + "1,2,3,13/04/2021\n1,2,3,04/13/2021\n", {}, "line 3: .*date_order="),
        *(
            (f"user,item,propensity\n1,2,1\n1,3,{value}\n", {}, "line 3: the propensity")
            for value in ("0", "-0.1", "1.01", "high")
        ),
        ("", {}, "is empty"),
        ("\n \n", {}, "is empty"),
        (HEADER, {}, "header but no rows"),
        (HEADER + "1,2,,\n", {"drop_incomplete": True}, "no complete row .*empty_time"),
        ("user,thing,rating\n1,2,3\n", {}, "among 'user', 'thing', 'rating'.*item_column="),
        ("just a note\n", {}, "no item column among 'just a note'"),
        ("1\n2\n", {}, "no item column"),
        ("1,2,3,4,5\n", {}, "columns="),
        ("1,2,1700000000,5\n", {}, "columns="),
        ("user,item,rating,Rating\n1,2,3,4\n", {}, "2 columns called 'rating'"),
        (START, {"rating_column": "ratng"}, "rating_column=.*Did you mean 'rating'"),
        (START, {"user_column": "item", "item_column": "item"}, "both user and item"),
        (START, {"birth_column": "year"}, "birth_field"),
        (ROW, {"user_column": "who"}, "no header.*columns="),
        (START, {"columns": "user,itme"}, "Did you mean 'item'"),
        (START, {"columns": "user,user,item"}, "twice"),
        (START, {"columns": "user,item,-,-,rating"}, "4 columns, but columns= names 5"),
        (START, {"encoding": "utf-9"}, "encoding="),
    ],
)
def test_the_message_names_the_cause(tmp_path, text, options, message):
    (tmp_path / "log.csv").write_text(text)
    with pytest.raises(DancerError, match=message):
        read_log(tmp_path / "log.csv", ReadOptions(**options))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log.csv", (START + ROW * 2000 + "Zoë,2,3,4\n").encode("cp1252"), "encoding="),
        ("log.csv", START.encode("utf-16"), "encoding="),
        ("log.csv", START.encode("utf-16-le"), "encoding="),
        ("log.csv.gz", gzip.compress(START.encode())[:-12], "cannot be read"),
        ("log.parquet", START.encode(), "cannot be read"),
        ("log.xlsx", b"PK", "cannot be read as a workbook"),
        ("log.jsonl", b'{"user": 1, "item": 2}\n\n{"user"\n', "line 3"),
        ("log.jsonl", b'\n{"user": 1, "item": 2, "rating": Infinity}\n', "line 2: the rating"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_refused_with_its_name(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(LogError, match=f"{name}.*{message}"):
        read_log(tmp_path / name)


def test_a_path_that_is_no_file_is_refused(tmp_path):
    with pytest.raises(LogError, match="does not exist"):
        read_log(tmp_path / "log.csv")
    with pytest.raises(LogError, match="is a folder"):
        read_log(tmp_path)


@pytest.mark.parametrize("block", [1, 50, 1000, 10**6])
def test_lines_are_counted_across_blocks(tmp_path, monkeypatch, block):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", block)
    above = "Title\n\n" + HEADER + (ROW * 90 + '\n1,"a\nb",3,1700000000\n') * 4 + ROW * 70
    (tmp_path / "log.csv").write_text(above + "1,2,good,1700000000\n" + ROW)
    with pytest.raises(LogError, match=f"line {len(above.splitlines()) + 1}: the rating"):
        read_log(tmp_path / "log.csv")


def test_a_frame_is_located_by_its_index():
    frame = pd.DataFrame({"user": [1, None], "item": 2, "rating": [1, "good"]}, index=[10, 20])
    with pytest.raises(LogError, match="index 20: the rating 'good'"):
        read_log(frame)
    with pytest.raises(LogError, match="index 20: the user is empty"):
        read_pairs(frame)
    with pytest.raises(LogError, match="no rows"):
        read_log(frame[:0])


def test_a_log_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "MAX_ROWS", 3)
    frame = pd.DataFrame({"user": range(4), "item": 1})
    frame.to_parquet(tmp_path / "log.parquet")
    frame.to_csv(tmp_path / "log.csv.gz")
    (tmp_path / "log.csv").write_text(START + "refused before this is parsed\n" * 3)
    for source in (frame, *tmp_path.iterdir()):
        with pytest.raises(LogError, match="more than 3 rows"):
            read_log(source)
    (tmp_path / "log.csv").write_text(HEADER + ROW * 3)
    assert len(read_log(tmp_path / "log.csv")) == 3
