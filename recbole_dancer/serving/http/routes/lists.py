"""The routes that ask the model: for a user's list, for similar items, and for predictions."""

import asyncio
import math
import time
from functools import partial
from typing import Any

import numpy as np
from fastapi import APIRouter
from fastapi.responses import JSONResponse

from recbole_dancer.data.event_store.event import Event, events_to_log
from recbole_dancer.io.readers.log import ANY_USER, RawLog
from recbole_dancer.io.store.records import LoggedList, StoredEvent, new_list_id
from recbole_dancer.io.values.event_types import normalized_event_type
from recbole_dancer.notices import logger, recorded_warnings
from recbole_dancer.serving.arguments import ANONYMOUS
from recbole_dancer.serving.batches import BatchReader
from recbole_dancer.serving.http import bodies
from recbole_dancer.serving.http.answers import (
    Answer,
    as_list,
    response_shaped_like,
    with_warnings,
)
from recbole_dancer.serving.http.arms import LoadedModel
from recbole_dancer.serving.http.assignment import Assignment
from recbole_dancer.serving.http.worker import Worker
from recbole_dancer.serving.lists import Columns
from recbole_dancer.serving.recommender import (
    list_columns,
    prediction_columns,
    similar_columns,
)
from recbole_dancer.serving.request import ItemRules, ListOptions

_LIST_FIELDS = tuple(bodies.Place.model_fields)
_PREDICTION_FIELDS = ("prediction", "known", "sd")


def add_routes(router: APIRouter, worker: Worker) -> None:
    """Add /recommend, /similar and /predict."""

    @router.post("/recommend", response_model=bodies.ServedList | list[bodies.ServedList])
    async def recommend(body: bodies.RecommendBody) -> JSONResponse:
        """Return the best items for a user or a visitor. Every list is logged, under its id."""
        served: list[tuple[Answer, LoggedList]] = []
        for request in as_list(body):
            if served:
                await asyncio.sleep(0)  # Other requests get their turn between two lists.
            user = request.user and worker.champion.loaded.model.requests.logged_user(request.user)
            assignment = worker.assign(user)
            arm = worker.arms[assignment.arm]
            make_list = partial(_make_list, request, user, assignment)
            served.append(await worker.use_model(arm, make_list, _is_quick(request)))
        # Only now is it certain that the client gets these lists, and not an error.
        for answer, logged in served:
            is_logged = worker.list_log.add(logged)
            worker.counters.count_list(logged, is_logged)
            if not is_logged:
                warning = "The store is down or too slow, so this list is not logged."
                answer.setdefault("warnings", []).append(warning)
        return response_shaped_like(body, [answer for answer, _ in served])

    @router.post("/similar", response_model=bodies.ItemList | list[bodies.ItemList])
    async def similar(body: bodies.SimilarBody) -> JSONResponse:
        """Return the items that are most like one."""
        answers = [
            await worker.use_model(worker.champion, partial(_find_similar, request), is_quick=False)
            for request in as_list(body)
        ]
        return response_shaped_like(body, answers)

    @router.post("/predict", response_model=bodies.Prediction | list[bodies.Prediction])
    async def predict(body: bodies.PredictBody) -> JSONResponse:
        """Return a rating, or a ranker's score, for a user and an item."""
        requests = as_list(body)
        if not requests:
            return JSONResponse([])
        query = partial(_predict, requests)
        answers = await worker.use_model(worker.champion, query, is_quick=False)
        return response_shaped_like(body, answers)


def _is_quick(request: bodies.RecommendRequest) -> bool:
    """Say whether a list needs no explanation, and no index of the catalogue."""
    return not (request.explain or request.where or request.at_most or request.boost)


def _make_list(
    request: bodies.RecommendRequest, user: str | None, assignment: Assignment, loaded: LoadedModel
) -> tuple[Answer, LoggedList]:
    """Return a list as the client gets it, and as it is logged."""
    model = loaded.model
    has_propensities = request.explore > 0 and request.seed is None
    with recorded_warnings(show=False) as warnings:
        columns = list_columns(
            model, user or ANONYMOUS, _list_options(request, model.reader), request.explain
        )
        if request.explore and not has_propensities:
            logger.warning("With a seed the draw is not random, so no propensity is logged.")

    # An empty list has no row that could say whether its user is known.
    is_known = columns["known"].any() if len(columns["known"]) else model.knows(user or ANONYMOUS)
    now = time.time()
    logged = LoggedList(
        list_id=new_list_id(now),
        user=user,
        time=now,
        model=model.name,
        model_version=model.version,
        arm=assignment.arm,
        test=assignment.test,
        share=assignment.share,
        items=columns["item"].tolist(),
        is_cold_start=not is_known,
        propensities=columns["propensity"].tolist() if has_propensities else None,
        is_random=columns["random"].tolist() if has_propensities else None,
    )
    answer = {
        "list_id": logged.list_id,
        "model_version": logged.model_version,
        "items": _to_records(columns, _LIST_FIELDS),
    }
    return with_warnings(answer, warnings), logged


def _find_similar(request: bodies.SimilarRequest, loaded: LoadedModel) -> Answer:
    with recorded_warnings(show=False) as warnings:
        rules = _item_rules(request)
        columns = similar_columns(loaded.model, request.item, request.k, request.at, rules)
    return with_warnings({"items": _to_records(columns, _LIST_FIELDS)}, warnings)


def _predict(requests: list[bodies.PredictRequest], loaded: LoadedModel) -> list[Answer]:
    reader = loaded.model.reader
    times = reader.parse_posted_times([request.timestamp for request in requests])
    pairs = [
        Event(request.user, request.item, seconds)
        for request, seconds in zip(requests, times, strict=True)
    ]
    needs_sd = any(request.sd for request in requests)
    columns = prediction_columns(loaded.model, events_to_log(pairs, reader.timezone), needs_sd)
    return _to_records(columns, _PREDICTION_FIELDS)


def _list_options(request: bodies.RecommendRequest, reader: BatchReader) -> ListOptions:
    return ListOptions(
        k=request.k,
        at=request.at,
        history=_history(request, reader),
        rules=_item_rules(request),
        repeats=request.repeats,
        explore=request.explore,
        seed=request.seed,
        on_request=request.on_request,
    )


def _history(request: bodies.RecommendRequest, reader: BatchReader) -> list[str] | RawLog | None:
    """Return a request's history, which is either items or events."""
    if request.history is None:
        return None
    past = [entry for entry in request.history if isinstance(entry, bodies.PastEvent)]
    if not past:
        return list(map(str, request.history))
    times = reader.parse_posted_times([entry.timestamp for entry in past])
    events = []
    for entry, seconds in zip(past, times, strict=True):
        event_type = normalized_event_type(entry.event) if entry.event else None
        events.append(
            StoredEvent(ANY_USER, entry.item, seconds, event_type, entry.rating, entry.quantity)
        )
    return reader.read_posted_history(events)


def _item_rules(request: bodies.RecommendRequest | bodies.SimilarRequest) -> ItemRules:
    return ItemRules(request.among, request.exclude, request.where, request.at_most, request.boost)


def _to_records(columns: Columns, fields: tuple[str, ...]) -> list[Answer]:
    """Return those of the fields that are among the columns, row by row, in the types of JSON."""
    names = [name for name in fields if name in columns]
    cells = [_to_json_values(columns[name]) for name in names]
    return [dict(zip(names, row, strict=True)) for row in zip(*cells, strict=True)]


def _to_json_values(column: Any) -> list[object]:
    """Return a column as Python values, with None for NaN."""
    values = column.tolist() if isinstance(column, np.ndarray) else column
    return [None if isinstance(value, float) and math.isnan(value) else value for value in values]
