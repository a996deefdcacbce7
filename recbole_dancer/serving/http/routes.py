"""The routes, each of which hands a checked body to the model or the store."""

import threading
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from importlib.metadata import version
from typing import TypeVar

import numpy as np
import pandas as pd
from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from recbole_dancer.advice import deferred_advice
from recbole_dancer.durations import DAY
from recbole_dancer.errors import DancerError, LogError
from recbole_dancer.io.formats.frames import FRAME_NAME
from recbole_dancer.io.output.tables import frame_to_records
from recbole_dancer.io.values.times import format_date
from recbole_dancer.notices import logger, recorded_warnings
from recbole_dancer.serving.arguments import ANONYMOUS
from recbole_dancer.serving.http import bodies
from recbole_dancer.serving.http.guard import Guard
from recbole_dancer.serving.http.live_model import LiveModel, to_log_rows
from recbole_dancer.serving.http.store import Row, StoreDown, to_datetime
from recbole_dancer.serving.recommender import Recommender

T = TypeVar("T")

_MAX_REPORTED_FIELDS = 3


def make_app(live: LiveModel, token: str) -> FastAPI:
    """Return the application that serves this model. An empty token means that none is needed."""

    @asynccontextmanager
    async def watch_while_serving(_: FastAPI) -> AsyncIterator[None]:
        threading.Thread(target=live.watch, daemon=True).start()
        yield
        live.stop()

    app = FastAPI(
        title="recbole_dancer",
        version=version("recbole-dancer"),
        lifespan=watch_while_serving,
        redoc_url=None,
    )
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=bodies.MAX_BYTES)
    app.add_middleware(Guard, token=token)
    for error_class in (DancerError, RequestValidationError, StoreDown):
        app.add_exception_handler(error_class, _error_response)

    routes = _Routes(live)
    lists = bodies.ItemList | list[bodies.ItemList]
    predictions = bodies.Prediction | list[bodies.Prediction]
    # `Guard` checks the token. This only shows it on the OpenAPI page.
    security = [Depends(HTTPBearer(auto_error=False))] if token else []
    for path, route, answer_type in (
        ("/recommend", routes.recommend, lists),
        ("/similar", routes.similar, lists),
        ("/predict", routes.predict, predictions),
        ("/events", routes.events, bodies.Receipt),
        ("/catalogue", routes.catalogue, bodies.Receipt),
    ):
        app.post(path, response_model=answer_type, dependencies=security)(route)
    app.get("/health")(routes.health)
    return app


class _Routes:
    """A method for each route. Their names and docstrings appear on the OpenAPI page."""

    def __init__(self, live: LiveModel) -> None:
        self._live = live

    def recommend(self, body: bodies.RecommendBody) -> JSONResponse:
        """Return the best items for a user or a visitor. An explored list is stored as served."""
        model = self._live.up_to_date().model
        impressions: list[Row] = []

        def make_list(request: bodies.RecommendRequest) -> Row:
            options = request.model_dump(exclude={"user"}, exclude_none=True)
            top = model.recommend(request.user or ANONYMOUS, **options)
            if request.explore and request.user and request.seed is None:
                impressions.extend(_to_impressions(top))
            elif request.explore:
                logger.warning("An explored list is stored only if it has a user, and no seed.")
            return _to_item_list(top)

        answers = [_answer_with_warnings(make_list, request) for request in _as_list(body)]
        if impressions:
            try:
                self._live.write(self._live.store.add_impressions, impressions)
            except StoreDown:
                warning = "The store is down, so no list was stored."
                for answer in answers:
                    answer.setdefault("warnings", []).append(warning)
        return _response_shaped_like(body, answers)

    def similar(self, body: bodies.SimilarBody) -> JSONResponse:
        """Return the items that are most like one."""
        model = self._live.up_to_date().model

        def make_list(request: bodies.SimilarRequest) -> Row:
            return _to_item_list(model.similar(**request.model_dump()))

        answers = [_answer_with_warnings(make_list, request) for request in _as_list(body)]
        return _response_shaped_like(body, answers)

    def predict(self, body: bodies.PredictBody) -> JSONResponse:
        """Return a rating, or a ranker's score, for a user and an item."""
        requests = _as_list(body)
        if not requests:
            return JSONResponse([])
        model = self._live.up_to_date().model
        rows = [request.model_dump(exclude={"sd"}) for request in requests]
        times = pd.to_datetime(_parse_timestamps(rows, model), utc=True)
        pairs = pd.DataFrame(rows).assign(timestamp=times)
        predictions = model.predict(pairs, sd=any(request.sd for request in requests))
        answers = frame_to_records(predictions.drop(columns=["user", "item", "timestamp"]))
        return _response_shaped_like(body, answers)

    def events(self, body: bodies.EventsBody) -> JSONResponse:
        """Store events. Once they are acknowledged, every worker's lists use them."""
        events = [event.model_dump() for event in _as_list(body)]
        return JSONResponse(_answer_with_warnings(self._store_events, events))

    def catalogue(self, body: bodies.CatalogueBody) -> JSONResponse:
        """Store new or changed rows of the catalogue. A column that a row lacks stays as it is."""
        rows = [row.model_dump() for row in _as_list(body)]
        return JSONResponse(_answer_with_warnings(self._store_catalogue_rows, rows))

    def health(self) -> bodies.Health:
        """Say which model answers, and how fresh it is."""
        loaded = self._live.up_to_date()
        last_event = loaded.model.last_event
        return bodies.Health(
            model=loaded.model.name,
            last_event=None if last_event is None else format_date(last_event),
            loaded_at=format_date(loaded.loaded_at),
            updates=loaded.n_events_added,
            store="up" if self._live.is_store_up else "down",
            refused_model=self._live.has_refused_new_model,
        )

    def _store_events(self, posted: list[Row]) -> Row:
        """Store events if the model can read them all, and return the receipt."""
        live = self._live
        model = live.model
        now = to_datetime(time.time())
        events = _to_stored_events(posted, model)

        # The store dates an event that has no time. Until then, the present stands in.
        dated = [event | {"timestamp": event["timestamp"] or now} for event in events]
        log = model.reader.read_later_events(to_log_rows(dated)).log
        counted_pairs = set(zip(log.user_ids[log.user], log.item_ids[log.item], strict=True))
        n_stored = live.write(live.store.add_events, events, counted_pairs) if events else 0
        return {"stored": n_stored, "left_out": log.left_out}

    def _store_catalogue_rows(self, rows: list[Row]) -> Row:
        """Store catalogue rows if the model can read them all, and return the receipt."""
        live = self._live
        catalogue = live.model.catalogue
        if catalogue is None:
            raise LogError("This model has no catalogue. Fit it with --catalogue, or send events.")
        updated = live.model.reader.read_catalogue(rows, catalogue)
        if updated:
            for name in updated.columns.keys() - catalogue.columns.keys():
                logger.warning("The catalogue had no column %r. Check its spelling.", name)
            live.write(live.store.add_items, rows)
        return {"stored": len(rows)}


# From bodies to rows, and from frames to answers


def _to_stored_events(posted: list[Row], model: Recommender) -> list[Row]:
    """Convert posted events to the store's types. Refuse a time or a rating that is implausible."""
    earliest = to_datetime(0)
    latest = to_datetime(max(time.time(), model.last_event or 0) + DAY)
    low, high = model.reader.rating_range or (-np.inf, np.inf)
    events = []
    for event, timestamp in zip(posted, _parse_timestamps(posted, model), strict=True):
        if timestamp is not None and not earliest <= timestamp <= latest:
            raise LogError(
                f"The timestamp {event['timestamp']} is before 1970 or over a day ahead."
            )
        if event["rating"] is not None and not low <= event["rating"] <= high:
            raise LogError(f"The rating {event['rating']:g} is not from {low:g} to {high:g}.")
        converted = {
            "timestamp": timestamp,
            "click": None if event["click"] is None else int(event["click"]),
            "event": event["event"] or model.reader.default_event_type,
        }
        events.append(event | converted)
    return events


def _parse_timestamps(rows: list[Row], model: Recommender) -> Sequence[datetime | None]:
    """Return each row's timestamp, read as in the model's log, or None where it has none."""
    timestamps = [row["timestamp"] for row in rows]
    if all(timestamp is None for timestamp in timestamps):
        return timestamps
    unix_times = model.reader.parse_times(timestamps)
    return [None if np.isnan(seconds) else to_datetime(seconds) for seconds in unix_times]


def _to_impressions(top: pd.DataFrame) -> list[Row]:
    """Return an explored list as rows for the store, dated now."""
    shown = top[["user", "item", "rank", "propensity", "random"]].astype({"random": int})
    now = to_datetime(time.time())
    return [row | {"timestamp": now} for row in frame_to_records(shown)]


def _to_item_list(top: pd.DataFrame) -> Row:
    """Return a list as the JSON of `bodies.ItemList`."""
    fields = bodies.Place.model_fields
    items = [
        {name: value for name, value in row.items() if name in fields}
        for row in frame_to_records(top)
    ]
    return {"items": items}


def _as_list(body: T | list[T]) -> list[T]:
    return body if isinstance(body, list) else [body]


def _response_shaped_like(body: object, answers: list[Row]) -> JSONResponse:
    """Respond with a list of answers to a body that was a list, and else with the one answer."""
    return JSONResponse(answers if isinstance(body, list) else answers[0])


def _answer_with_warnings(make_answer: Callable[[T], Row], request: T) -> Row:
    """Return `make_answer(request)`, with any warnings that it gave under the key `warnings`.

    They are not logged, since one client's requests could then fill the server's log.
    """
    with recorded_warnings(show=False) as warnings:
        answer = make_answer(request)
    if warnings:
        answer["warnings"] = [_message_for_client(warning) for warning in warnings]
    return answer


# Errors


def _error_response(_: Request, error: Exception) -> JSONResponse:
    """Respond with 503 if the store is down, and with 422 and the cause to a bad request."""
    if isinstance(error, StoreDown):
        detail = (
            "The store is down. Send these again, each with an event_id so that none counts twice."
        )
        return JSONResponse({"detail": detail}, status_code=503, headers={"Retry-After": "1"})

    if isinstance(error, RequestValidationError):
        detail = " ".join(map(_describe_invalid_field, error.errors()[:_MAX_REPORTED_FIELDS]))
    else:
        # A client has no Python keywords to pass, however the server was started.
        with deferred_advice():
            detail = str(error)
        if " --" in detail:
            detail += " Those are options of the model's fit."
    return JSONResponse({"detail": _message_for_client(detail)}, status_code=422)


def _describe_invalid_field(problem: Row) -> str:
    """Name a field and what is wrong with it, without pydantic's names for a union's branches."""
    parts = [str(part) for part in problem["loc"]]
    path = ".".join(part for part in parts if part.isidentifier() or part.isdigit())
    return f"{path}: {problem['msg'].removeprefix('Value error, ')}."


def _message_for_client(message: str) -> str:
    """Return a message that speaks of the body and not of a frame, and that UTF-8 can encode."""
    return message.replace(FRAME_NAME, "The body").encode(errors="backslashreplace").decode()
