"""The types in results.py describe result.json exactly."""

import json
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from recbole_dancer import results

QUICK = ("--epochs=1", "--threads=1")


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        (results.RunSummary, ("run", "--tune", "--reg_weight=5", *QUICK)),
        (results.RunSummary, ("run", "--model=Pop", "--reference_date=2019-01-01")),
        (results.ComparisonSummary, ("compare", "--models=Avg,Avg:dancer,Avg:dr", *QUICK)),
        (results.DriftSummary, ("drift", "--reference=2019-01-01", "--models=none", "--items=i1")),
        (results.ReweightSummary, ("reweight", "--reference=2019-01-01")),
        (
            results.ReproductionSummary,
            ("reproduce", "--table=4", "--seeds=1", "--trials=1", *QUICK),
        ),
    ],
)
def test_a_result_has_the_keys_and_values_of_its_type(kind, arguments, dancer, ratings_file):
    dancer(*arguments, f"--log={ratings_file}", "--out=o", status=int("Avg:dr" in arguments[1]))
    written, adapter = json.loads(Path("o/result.json").read_bytes()), TypeAdapter(kind)
    del written["format"]
    # Validating drops any key that the type does not have.
    assert adapter.dump_python(adapter.validate_python(written), mode="json") == written
