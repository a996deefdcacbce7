"""The routes, each of which hands a checked body to the model or the store."""

import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Annotated, Any

import numpy as np
import pandas as pd
from fastapi import Body, Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from recbole_dancer.durations import DAY
from recbole_dancer.errors import DancerError, LogError
from recbole_dancer.io.formats.frames import FRAME_NAME
from recbole_dancer.io.output.tables import frame_to_records
from recbole_dancer.io.values.times import format_date
from recbole_dancer.notices import logger, recorded_warnings
from recbole_dancer.serving.http import bodies
from recbole_dancer.serving.http.bodies import MAX_LISTS, MAX_ROWS, one_or_several
from recbole_dancer.serving.http.guard import Guard
from recbole_dancer.serving.http.live_model import LiveModel, as_log_rows
from recbole_dancer.serving.http.store import Row, StoreDown, moment_of
from recbole_dancer.serving.recommender import Recommender

_STORE_DOWN = (
    "The store is down. Send these again, each with an event_id so that none counts twice."
)


def make_app(live: LiveModel, token: str) -> FastAPI:
    @asynccontextmanager
    async def watching(_: FastAPI) -> AsyncIterator[None]:
        threading.Thread(target=live.watch, daemon=True).start()
        yield
        live.stop()

    app = FastAPI(
        title="recbole_dancer", version=version("recbole-dancer"), lifespan=watching, redoc_url=None
    )
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=bodies.MAX_BYTES)
    app.add_middleware(Guard, token=token)
    for kind in (DancerError, RequestValidationError, StoreDown):
        app.add_exception_handler(kind, _refusal)

    def post(path: str, takes: type, most: int, gives: Any, answer: Callable[..., Row]) -> None:
        def route(body: Annotated[one_or_several(takes, most), Body()]) -> JSONResponse:  # type: ignore[valid-type]
            return JSONResponse(answer(live, body))

        shown = [Depends(HTTPBearer(auto_error=False))] if token else []  # on the OpenAPI page
        app.post(
            path,
            name=path[1:],
            description=answer.__doc__,
            response_model=gives,
            dependencies=shown,
        )(route)

    lists, predictions = (own | list[own] for own in (bodies.ItemList, bodies.Prediction))  # type: ignore[valid-type]
    post("/recommend", bodies.RecommendRequest, MAX_LISTS, lists, _recommend)
    post("/similar", bodies.SimilarRequest, MAX_LISTS, lists, _similar)
    post("/predict", bodies.PredictRequest, MAX_ROWS, predictions, _predict)
    post("/events", bodies.Event, MAX_ROWS, bodies.Receipt, _store_events)
    post("/catalogue", bodies.CatalogueRow, MAX_ROWS, bodies.Receipt, _store_items)

    @app.get("/health")
    def health() -> bodies.Health:
        """Say which model answers, and how fresh it is."""
        end = (loaded := live.fresh()).model.last_event
        return bodies.Health(
            model=loaded.model.name,
            last_event=None if end is None else format_date(end),
            loaded_at=format_date(loaded.loaded_at),
            updates=loaded.n_taken,
            store="up" if live.is_store_up else "down",
            refused_model=live.has_refused,
        )

    return app


def _recommend(live: LiveModel, body: Any) -> Any:
    """Return the best items for a user or a visitor. An explored list is stored as it is served."""
    model, shown = live.fresh().model, list[Row]()

    def one(asked: bodies.RecommendRequest) -> Row:
        top = model.recommend(
            asked.user or "", **asked.model_dump(exclude={"user"}, exclude_none=True)
        )
        if asked.explore and asked.user and asked.seed is None:
            places = top[["user", "item", "rank", "propensity", "random"]].astype({"random": int})
            served = {"timestamp": moment_of(time.time())}
            shown.extend(place | served for place in frame_to_records(places))
        elif asked.explore:
            logger.warning("An explored list is stored only if it has a user, and no seed.")
        return _as_list(top)

    answers = [_with_warnings(one, asked) for asked in _each(body)]
    try:
        if shown:
            live.write(live.store.add_impressions, shown)
    except StoreDown:
        for answer in answers:
            answer.setdefault("warnings", []).append("The store is down, so no list was stored.")
    return answers if isinstance(body, list) else answers[0]


def _similar(live: LiveModel, body: Any) -> Any:
    """Return the items that are most like one."""
    model = live.fresh().model
    answers = [
        _with_warnings(lambda own: _as_list(model.similar(**own.model_dump())), asked)
        for asked in _each(body)
    ]
    return answers if isinstance(body, list) else answers[0]


def _predict(live: LiveModel, body: Any) -> Any:
    """Return a rating, or a ranker's score, for a user and an item."""
    if not (pairs := _each(body)):
        return []
    model = live.fresh().model
    rows = [own.model_dump(exclude={"sd"}) for own in pairs]
    frame = pd.DataFrame(rows).assign(timestamp=pd.to_datetime(_moments(model, rows), utc=True))
    predicted = model.predict(frame, any(own.sd for own in pairs))
    answers = frame_to_records(predicted.drop(columns=["user", "item", "timestamp"]))
    return answers if isinstance(body, list) else answers[0]


def _store_events(live: LiveModel, body: Any) -> Row:
    """Store events. Once they are acknowledged, every worker's lists use them."""

    def store(events: list[Row]) -> Row:
        model, now = live.model, moment_of(time.time())
        latest = moment_of(max(time.time(), model.last_event or 0) + DAY)
        low, high = model.reader.rating_range or (-np.inf, np.inf)
        for own, moment in zip(events, _moments(model, events), strict=True):
            if moment and not moment_of(0) <= moment <= latest:
                raise LogError(
                    f"The timestamp {own['timestamp']} is before 1970 or over a day ahead."
                )
            if own["rating"] is not None and not low <= own["rating"] <= high:
                raise LogError(f"The rating {own['rating']:g} is not from {low:g} to {high:g}.")
            click = None if own["click"] is None else int(own["click"])
            own |= {
                "timestamp": moment,
                "click": click,
                "event": own["event"] or model.reader.plainest_kind,
            }
        dated = [own | {"timestamp": own["timestamp"] or now} for own in events]
        log = model.reader.later_events(as_log_rows(dated)).log
        picks = set(zip(log.user_ids[log.user], log.item_ids[log.item], strict=True))
        stored = live.write(live.store.add_events, events, picks) if events else 0
        return {"stored": stored, "left_out": log.left_out}

    return _with_warnings(store, [own.model_dump() for own in _each(body)])


def _store_items(live: LiveModel, body: Any) -> Row:
    """Store new or changed rows of the catalogue. A column that a row lacks stays as it is."""

    def store(rows: list[Row]) -> Row:
        if (earlier := live.model.catalogue) is None:
            raise LogError("This model has no catalogue. Fit it with --catalogue, or send events.")
        if later := live.model.reader.catalogue(rows, earlier):
            for name in later.columns.keys() - earlier.columns.keys():
                logger.warning("The catalogue had no column %r. Check its spelling.", name)
            live.write(live.store.add_items, rows)
        return {"stored": len(rows)}

    return _with_warnings(store, [own.model_dump() for own in _each(body)])


def _moments(model: Recommender, rows: list[Row]) -> list[Any]:
    times = [own["timestamp"] for own in rows]
    if all(own is None for own in times):
        return times
    return [None if np.isnan(own) else moment_of(own) for own in model.reader.seconds(times)]


def _each(body: Any) -> list[Any]:
    return body if isinstance(body, list) else [body]


def _as_list(top: pd.DataFrame) -> Row:
    places = bodies.Place.model_fields
    return {
        "items": [{k: v for k, v in own.items() if k in places} for own in frame_to_records(top)]
    }


def _with_warnings(answer: Callable[[Any], Row], asked: object) -> Row:
    """Send warnings to the caller, whose requests could otherwise fill the server's log."""
    with recorded_warnings(show=False) as warnings:
        answered = answer(asked)
    return answered | {"warnings": [*map(_printable, warnings)]} if warnings else answered


def _refusal(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, StoreDown):
        return JSONResponse({"detail": _STORE_DOWN}, 503, {"Retry-After": "1"})
    causes = [str(error)] + ["Those are options of the model's fit."] * (" --" in str(error))
    if isinstance(error, RequestValidationError):
        causes = [*map(_cause_of, error.errors()[:3])]
    return JSONResponse({"detail": _printable(" ".join(causes))}, 422)


def _cause_of(problem: Row) -> str:
    """Name the field and what is wrong with it, without pydantic's names for a union's branches."""
    path = (str(part) for part in problem["loc"])
    place = ".".join(part for part in path if part.isidentifier() or part.isdigit())
    return f"{place}: {problem['msg'].removeprefix('Value error, ')}."


def _printable(text: str) -> str:
    return text.replace(FRAME_NAME, "The body").encode(errors="backslashreplace").decode()
