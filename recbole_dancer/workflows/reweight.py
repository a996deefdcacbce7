"""`reweight`: the item weights that restore a log's item distribution at a reference date."""

import logging
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from recbole_dancer.data.ages import times
from recbole_dancer.data.log import Log
from recbole_dancer.evaluation.estimates import MIN_EFFECTIVE_ROWS
from recbole_dancer.evaluation.reweighting import Reweighting, item_distribution, reference_time
from recbole_dancer.io.csv_output import write_csv
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.io.output import plain, write_result
from recbole_dancer.io.ownership import Outputs
from recbole_dancer.io.times import format_date
from recbole_dancer.notices import recorded_warnings
from recbole_dancer.results import ChangedItem, DatedLogSummary, ItemWeights, ReweightSummary
from recbole_dancer.versions import versions

logger = logging.getLogger(__name__)

FILES = Outputs("reweight", ["weights.csv"])

_LISTED_ITEMS = 10
_INEXACT = 0.1  # of the divergence, left after reweighting


@dataclass(frozen=True, repr=False)
class ReweightResult:
    summary: ReweightSummary  # the contents of result.json
    weights: pd.DataFrame  # item, weight

    def __repr__(self) -> str:
        return f"<ReweightResult: {len(self.weights):,} items, {self.summary['reference']}>"

    def write(self, folder: Path) -> None:
        write_csv(self.weights, folder / "weights.csv")
        write_result(folder, self.summary)


def reweight_log(source: DataSource, reference: object, n_items: int | None) -> ReweightResult:
    with recorded_warnings() as warnings:
        started = time.perf_counter()
        raw, _ = source.read()
        assert raw is not None
        log = raw.log
        moment, loaded = reference_time(log, reference), time.perf_counter()
        fitted = Reweighting.fit(log, moment, n_items)
        seconds = {"load": loaded - started, "fit": time.perf_counter() - loaded}
        described = fitted.summary()
        warn_of_poor_weights(described, n_items)
    summary: ReweightSummary = {
        "command": "reweight",
        "reference": format_date(moment),
        "reweight_items": n_items,
        "data": describe_log(log, source, moment),
        "weights": described,
        "most_changed": _most_changed(log, fitted),
        "seconds": seconds,
        "versions": versions(),
        "warnings": warnings,
    }
    weights = pd.DataFrame({"item": log.item_ids, "weight": fitted.weights})
    return ReweightResult(plain(summary), weights)


def describe_log(log: Log, source: DataSource, reference: float) -> DatedLogSummary:
    return {
        "source": source.describe(),
        "rows": len(log),
        "users": int(np.count_nonzero(np.bincount(log.user))),
        "items": int(np.count_nonzero(np.bincount(log.item))),
        "rows_by_reference": int(np.sum(times(log) <= reference)),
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
    now = item_distribution(fitted.owned)
    restored = item_distribution(fitted.owned, fitted.weights)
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
