from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from recbole_dancer.data.log import Log
from recbole_dancer.errors import OutputError
from recbole_dancer.io.atomic import write_atomic
from recbole_dancer.io.readers.log import read_log

IDS = np.array(["007", "7", "Zoë", "a\tb", '"quoted"', '12" single', "two\nlines"], dtype=object)
CODES = np.arange(len(IDS), dtype=np.int32)
CLICKS = Log(CODES, CODES[::-1], IDS, IDS)


def load_as_recbole_does(path):
    ids = {"user_id:token": str, "item_id:token": str}
    return pd.read_csv(path, delimiter="\t", dtype=ids, engine="python")


def test_ids_and_numbers_survive(tmp_path):
    noise = np.random.default_rng(0).random(len(IDS))
    log = replace(CLICKS, rating=noise * 5, time=1.7e9 + noise, propensity=noise / 1e9)
    write_atomic(log, tmp_path / "log.inter")

    frame = load_as_recbole_does(tmp_path / "log.inter")
    assert list(frame)[2:] == ["rating:float", "timestamp:float", "propensity:float"]
    assert frame["user_id:token"].tolist() == list(IDS)
    assert frame["item_id:token"].tolist() == list(IDS[::-1])
    np.testing.assert_allclose(frame["timestamp:float"], log.time, rtol=1e-15)

    again = read_log(tmp_path / "log.inter")
    for name in ("user_ids", "rating", "time", "propensity"):
        np.testing.assert_array_equal(getattr(again, name), getattr(log, name))


def test_ids_that_recbole_loses_are_named(tmp_path, caplog):
    ids = np.array(["NA", "null", "None", "nan", "[PAD]", "na", "none"], dtype=object)
    write_atomic(replace(CLICKS, user_ids=ids), tmp_path / "log.inter")
    frame = load_as_recbole_does(tmp_path / "log.inter")
    assert list(frame) == ["user_id:token", "item_id:token"]
    for name, lost in zip(ids, frame["user_id:token"].isna(), strict=True):
        assert (repr(name) in caplog.text) == (lost or name == "[PAD]")


def test_a_path_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(OutputError, match="missing"):
        write_atomic(CLICKS, tmp_path / "missing" / "log.inter")
