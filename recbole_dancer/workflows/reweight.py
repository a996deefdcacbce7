"""`reweight`: the item weights that restore a log's item distribution at a reference date."""

import time

import numpy as np
import pandas as pd

from recbole_dancer.data.log import Log
from recbole_dancer.evaluation.intervals.estimates import MIN_EFFECTIVE_ROWS
from recbole_dancer.evaluation.reweighting import Reweighting, item_distribution, reference_time
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.io.output.folders import OutputFiles
from recbole_dancer.io.values.times import format_date
from recbole_dancer.notices import logger
from recbole_dancer.provenance import recording
from recbole_dancer.results import ChangedItem, DatedLogSummary, ItemWeights, ReweightSummary
from recbole_dancer.workflows.result import Result

FILES = OutputFiles("reweight", ["weights.csv"])

_LISTED_ITEMS = 10
_INEXACT = 0.1  # of the divergence, left after reweighting


def reweight_log(
    source: DataSource, reference: object, n_items: int | None
) -> Result[ReweightSummary]:
    with recording("reweight") as record:
        started = time.perf_counter()
        raw, _ = source.read()
        assert raw is not None
        log = raw.log
        moment, loaded = reference_time(log, reference), time.perf_counter()
        fitted = Reweighting.fit(log, moment, n_items)
        seconds = {"load": loaded - started, "fit": time.perf_counter() - loaded}
        described = fitted.summarise()
        warn_of_poor_weights(described, n_items)
    summary: ReweightSummary = {
        **record,
        "reference": format_date(moment),
        "reweight_items": n_items,
        "data": describe_log(log, source, moment),
        "weights": described,
        "most_changed": _most_changed(log, fitted),
        "seconds": seconds,
    }
    weights = pd.DataFrame({"item": log.item_ids, "weight": fitted.weights})
    return Result(summary, weights=weights)


def describe_log(log: Log, source: DataSource, reference: float) -> DatedLogSummary:
    return {
        "source": source.describe(),
        "rows": len(log),
        "users": int(np.count_nonzero(np.bincount(log.user))),
        "items": int(np.count_nonzero(np.bincount(log.item))),
        "rows_by_reference": int(np.sum(log.time_or_zero <= reference)),
        "left_out": log.left_out,
    }


def warn_of_poor_weights(described: ItemWeights, n_items: int | None) -> None:
    before, after = described["divergence_before"], described["divergence_after"]
    if after > max(_INEXACT * before, 1e-9):
        logger.warning(
            "The weights leave %.0f%% of the divergence, so reweighted scores still drift. %s",
            100 * after / before,
            "Choose a later reference date." if n_items is None else "Raise reweight_items.",
        )
    if described["effective_sample_size"] < MIN_EFFECTIVE_ROWS:
        logger.warning(
            "The weights leave an effective sample of %.0f rows, too few to compare models by. "
            "Choose a later reference date, or a larger log.",
            described["effective_sample_size"],
        )


def _most_changed(log: Log, fitted: Reweighting) -> list[ChangedItem]:
    now = item_distribution(fitted.interactions)
    restored = item_distribution(fitted.interactions, fitted.weights)
    return [
        {
            "item": log.item_ids[item],
            "reference": fitted.reference[item],
            "now": now[item],
            "reweighted": restored[item],
            "weight": fitted.weights[item],
        }
        for item in np.argsort(-np.abs(now - fitted.reference), kind="stable")[:_LISTED_ITEMS]
    ]
