"""Each command's summary type describes its result.json exactly."""

import json
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from recbole_dancer.paper.study import ReproductionSummary
from recbole_dancer.workflows.compare.summary import ComparisonSummary
from recbole_dancer.workflows.drift.result import DriftSummary
from recbole_dancer.workflows.reweight import ReweightSummary
from recbole_dancer.workflows.run.result import RunSummary

QUICK = ("--epochs=1", "--threads=1")


@pytest.mark.parametrize(
    ("summary_type", "arguments"),
    [
        (RunSummary, ("run", "--tune", "--reg_weight=5", *QUICK)),
        (RunSummary, ("run", "--model=Pop", "--reference_date=2019-01-01")),
        (ComparisonSummary, ("compare", "--models=Avg,Avg:dancer,Avg:dr", *QUICK)),
        (DriftSummary, ("drift", "--reference=2019-01-01", "--models=none", "--items=i1")),
        (ReweightSummary, ("reweight", "--reference=2019-01-01")),
        (
            ReproductionSummary,
            ("reproduce", "--table=4", "--seeds=1", "--trials=1", *QUICK),
        ),
    ],
)
def test_a_result_has_the_keys_and_values_of_its_type(
    summary_type, arguments, dancer, ratings_file
):
    has_failing_model = "Avg:dr" in arguments[1]
    dancer(*arguments, f"--log={ratings_file}", "--out=o", status=1 if has_failing_model else 0)
    written = json.loads(Path("o/result.json").read_bytes())
    adapter = TypeAdapter(summary_type)
    del written["format"]
    # Validating drops any key that the type does not have.
    assert adapter.dump_python(adapter.validate_python(written), mode="json") == written
