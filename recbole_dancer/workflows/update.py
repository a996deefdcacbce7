"""`update`: a saved model with later rows, and no refit."""

from typing import Any

from recbole_dancer.errors import SettingsError
from recbole_dancer.io.output.folders import OutputFiles
from recbole_dancer.provenance import recording
from recbole_dancer.results import UpdateSummary
from recbole_dancer.serving.batches import Rows
from recbole_dancer.serving.recommender import Recommender
from recbole_dancer.workflows.result import Result

FILES = OutputFiles("update", ["model"])


def update_model(
    model: Recommender, log: Rows | None, catalogue: Rows | None, **reading: Any
) -> Result[UpdateSummary]:
    if log is None and catalogue is None:
        raise SettingsError("Give the later rows with --log, or new items with --catalogue.")
    with recording("update") as record:
        added = model.update(log, catalogue, **reading)
    described: UpdateSummary = {**record, "model": model.name, "data": added}
    return Result(described, model)
