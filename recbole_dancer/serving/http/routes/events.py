"""The routes that take in events and catalogue rows. An event is judged here, once."""

import asyncio
import time
from collections.abc import Sequence, Set
from functools import cache
from typing import Any

from fastapi import APIRouter
from fastapi.responses import JSONResponse

from recbole_dancer.durations import DAY
from recbole_dancer.errors import LogError, likely_meant
from recbole_dancer.io.readers.log import ERASED_USER
from recbole_dancer.io.store.labels import EventTerms
from recbole_dancer.io.store.records import Label, StoredEvent, to_microseconds
from recbole_dancer.io.values.event_types import is_negative, normalized_event_type
from recbole_dancer.io.values.times import format_date
from recbole_dancer.notices import logger, recorded_warnings
from recbole_dancer.serving.http import bodies
from recbole_dancer.serving.http.answers import as_list, with_warnings
from recbole_dancer.serving.http.worker import Worker
from recbole_dancer.serving.recommender import Recommender, removals_of

_CLOCK_TOLERANCE_SECONDS = 600  # An event that is dated further ahead gets a warning.


def add_routes(router: APIRouter, worker: Worker) -> None:
    """Add /events and /catalogue."""

    @cache
    def log_unknown_types_once() -> None:
        # Few clients read an answer's warnings. This names no type, as a client chose that text.
        logger.warning(
            "Some posted events are left out, because the model does not count their event type. "
            "The response to each names the type. To count them, including those already stored, "
            "fit on the store with --events."
        )

    @router.post("/events", response_model=bodies.Receipt)
    async def events(body: bodies.EventsBody) -> JSONResponse:
        """Store events. Once they are acknowledged, every worker's lists use them."""
        model = worker.champion.loaded.model
        with recorded_warnings(show=False) as warnings:
            judged = _judge_events(as_list(body), model)
            unknown_type = _first_unknown_type(judged, model.reader.event_terms)
            if unknown_type is not None:
                _warn_of_unknown_type(unknown_type, model.reader.event_terms)
        if unknown_type is not None:
            log_unknown_types_once()
        kept = await _without_erased(judged, worker)
        stored = await worker.link.add_events(kept) if kept else []
        for event in stored:
            worker.counters.count_event(event, worker.arms[worker.assign(event.user).arm])
        left_out = model.reader.count_left_out(stored)
        if len(kept) < len(judged):
            left_out = left_out | {ERASED_USER: len(judged) - len(kept)}
        receipt = {"stored": len(stored), "left_out": left_out}
        if len(stored) < len(kept):
            receipt["duplicates"] = len(kept) - len(stored)
        return JSONResponse(with_warnings(receipt, warnings))

    @router.post("/catalogue", response_model=bodies.Receipt)
    async def catalogue(body: bodies.CatalogueBody) -> JSONResponse:
        """Store new or changed rows of the catalogue. A column that a row lacks stays as it is."""
        model = worker.champion.loaded.model
        rows = [
            row.model_dump() | {"item": model.requests.logged_item(row.item)}
            for row in as_list(body)
        ]
        warnings = await asyncio.to_thread(_check_catalogue_rows, rows, model)
        if rows:
            await worker.link.write(worker.store.add_catalogue_rows, rows)
        return JSONResponse(with_warnings({"stored": len(rows)}, warnings))


def _judge_events(posted: Sequence[bodies.Event], model: Recommender) -> list[StoredEvent]:
    """Return posted events in the model's terms, with their labels. Refuse an implausible one."""
    reader = model.reader
    times = reader.parse_posted_times([event.timestamp for event in posted])
    judged = []
    for body, seconds in zip(posted, times, strict=True):
        if seconds is not None:
            _check_time(seconds, body.timestamp, model)
            seconds = to_microseconds(seconds) / 1e6  # This is how it would be read back.
        if body.rating is not None:
            _check_rating(body.rating, model)
        event = StoredEvent(
            user=model.requests.logged_user(body.user),
            item=model.requests.logged_item(body.item),
            time=seconds,
            event_type=body.event or reader.default_event_type,
            rating=body.rating,
            quantity=body.quantity,
            is_clicked=body.click,
            position=body.position,
            value=body.value,
            event_id=body.event_id,
            list_id=body.list_id,
        )
        label = reader.event_terms.label(event)  # Capitals part the words of a type's name.
        event_type = normalized_event_type(event.event_type) if event.event_type else None
        judged.append(event._replace(event_type=event_type, label=label))
    _warn_of_placeholders(judged)
    return judged


async def _without_erased(events: list[StoredEvent], worker: Worker) -> list[StoredEvent]:
    """Drop the events that are dated before their user's erasure, as late retries are."""
    if all(event.time is None for event in events):
        return events
    removals = await worker.use_model(
        worker.champion, lambda loaded: removals_of(loaded.model), is_quick=True
    )
    erased_until = removals.erasure_times([event.user for event in events])
    return [
        event
        for event, end in zip(events, erased_until, strict=True)
        if event.time is None or event.time > end
    ]


def _check_time(seconds: float, written: object, model: Recommender) -> None:
    """Refuse a time that no working clock gave, and warn of one that looks like a local time."""
    now = max(time.time(), model.last_event or 0)
    if not 0 <= seconds <= now + DAY:
        raise LogError(f"The timestamp {written} is before 1970 or over a day ahead.")
    earliest = model.reader.earliest_plausible_time
    if seconds < earliest:
        raise LogError(
            f"The timestamp {written} is long before the model's log, as if from a clock that was "
            f"never set. Send a time from {format_date(earliest)} on, or none."
        )
    if seconds > now + _CLOCK_TOLERANCE_SECONDS:
        logger.warning(
            "An event is dated in the future. A time without an offset is in the model's timezone, "
            "which is %s.",
            model.reader.timezone,
        )


def _check_rating(rating: float, model: Recommender) -> None:
    if model.reader.rating_range:
        lowest, highest = model.reader.rating_range
        if not lowest <= rating <= highest:
            raise LogError(f"The rating {rating:g} is not from {lowest:g} to {highest:g}.")


def _warn_of_placeholders(events: list[StoredEvent]) -> None:
    """Name the first placeholder among the users, and the first among the items."""
    first_by_label = {event.label: event for event in reversed(events)}
    for label, role in ((Label.PLACEHOLDER_USER, "user"), (Label.PLACEHOLDER_ITEM, "item")):
        if label in first_by_label:
            name = getattr(first_by_label[label], role)
            logger.warning("The %s %r is a placeholder. Its events are left out.", role, name)


def _first_unknown_type(events: list[StoredEvent], terms: EventTerms) -> str | None:
    """Return the first type that is left out although neither its name nor the fit says so."""
    for event in events:
        if event.label is not Label.OTHER_TYPE or event.event_type is None:
            continue
        is_known = event.event_type in terms.types_in_log or terms.blocks_item(event.event_type)
        if not is_known and not is_negative(event.event_type):
            return event.event_type
    return None


def _warn_of_unknown_type(event_type: str, terms: EventTerms) -> None:
    """Warn that events of this type are left out, and say what the model would count."""
    if terms.weights is None:
        logger.warning(
            "Events of the type %r are stored and left out, as the model's log does not show that "
            "they count. To count them, send them without a type, or fit with --events.",
            event_type,
        )
        return
    counted_types = [name for name, weight in terms.weights.items() if weight > 0]
    logger.warning(
        "Events of the type %r are stored and left out. The model counts %s.",
        event_type,
        ", ".join(map(repr, counted_types)),
    )


def _check_catalogue_rows(rows: list[dict[str, Any]], model: Recommender) -> list[str]:
    """Raise unless the model can read the rows, and return any warnings about them."""
    catalogue = model.catalogue
    with recorded_warnings(show=False) as warnings:
        posted = model.reader.parse_catalogue(rows, like=catalogue)
        if posted and catalogue:
            # A release date brings the column `year` with it, although no row has that key.
            derived = {"year"}.difference(*rows)
            _check_new_columns(posted.columns.keys() - derived, catalogue.columns.keys())
    return warnings


def _check_new_columns(posted: Set[str], known: Set[str]) -> None:
    """Warn of each new column, and refuse one that looks misspelt, as it would stay for good."""
    for name in sorted(posted - known):
        meant = likely_meant(name, known - posted)
        if meant:
            raise LogError(
                f"The catalogue has no column {name!r}. Did you mean {meant!r}? To add a column "
                "of that name, send both in one row."
            )
        logger.warning(
            "The catalogue had no column %r, so it is added. Its other columns are %s.",
            name,
            ", ".join(map(repr, sorted(known))),
        )
