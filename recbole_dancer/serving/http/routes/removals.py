"""The routes that cancel an event, erase a user, and withdraw and restore an item."""

from typing import Annotated
from urllib.parse import unquote_to_bytes

from fastapi import APIRouter, Path, Request
from fastapi.responses import JSONResponse
from pydantic import TypeAdapter, ValidationError
from starlette.convertors import PathConvertor, register_url_convertor

from recbole_dancer.errors import SettingsError
from recbole_dancer.serving.http import bodies
from recbole_dancer.serving.http.answers import with_warnings
from recbole_dancer.serving.http.worker import Worker
from recbole_dancer.serving.recommender import holds_id

_ID = TypeAdapter(bodies.Text)
_IdInPath = Annotated[str, Path(description="The id, percent-encoded")]


class _AnyText(PathConvertor):
    """Matches the rest of a path, with any slashes and line breaks."""

    regex = r"[\s\S]*"


register_url_convertor("dancer_id", _AnyText())


def add_routes(router: APIRouter, worker: Worker) -> None:
    """Add DELETE for /events/{id}, /users/{id} and /items/{id}, PUT /items/{id} and /withdrawn."""

    @router.delete("/events/{event_id:dancer_id}", response_model=bodies.Cancellation)
    async def cancel(event_id: _IdInPath, request: Request) -> JSONResponse:
        """Take an event back, so that no later fit or A/B test counts it. It may be repeated."""
        event_id = _checked_id(event_id, "event", request)
        is_stored = await worker.link.write_quietly(worker.store.cancel_event, event_id)
        warnings = [] if is_stored else ["The store has no event with this event_id."]
        return JSONResponse(with_warnings({"cancelled": is_stored}, warnings))

    @router.delete("/users/{user:dancer_id}", response_model=bodies.ErasureReceipt)
    async def erase(user: _IdInPath, request: Request) -> JSONResponse:
        """Erase a user from the store and from every model, for good. Repeating it does no harm."""
        user = _checked_id(user, "user", request)
        await worker.up_to_date()
        models = [arm.loaded.model for arm in worker.arms.values()]
        was_in_a_model = any(holds_id(model, "user", user) for model in models)
        spellings = {model.requests.logged_user(user) for model in models}
        n_deleted = await worker.link.write(worker.store.erase_users, spellings)
        warnings = []
        if not (n_deleted or was_in_a_model):
            warnings.append("Nothing was held under this id. Later fits skip it all the same.")
        return JSONResponse(with_warnings({"deleted_rows": n_deleted}, warnings))

    @router.delete("/items/{item:dancer_id}", response_model=bodies.ItemState)
    async def withdraw(item: _IdInPath, request: Request) -> JSONResponse:
        """Keep an item out of every list, until it is restored."""
        return await _decide_on(_checked_id(item, "item", request), worker, is_withdrawn=True)

    @router.put("/items/{item:dancer_id}", response_model=bodies.ItemState)
    async def restore(item: _IdInPath, request: Request) -> JSONResponse:
        """Let lists hold a withdrawn item again."""
        if await request.body():
            raise SettingsError(
                "This restores a withdrawn item, and takes no body. To change an item's columns, "
                "post them to /catalogue."
            )
        return await _decide_on(_checked_id(item, "item", request), worker, is_withdrawn=False)

    @router.get("/withdrawn")
    async def withdrawn() -> bodies.WithdrawnItems:
        """Return the items that are withdrawn."""
        await worker.up_to_date()
        return bodies.WithdrawnItems(items=sorted(worker.champion.loaded.model.withdrawn))


async def _decide_on(item: str, worker: Worker, is_withdrawn: bool) -> JSONResponse:
    """Record that an item is withdrawn or restored, and warn if the model does not know it."""
    await worker.up_to_date()
    model = worker.champion.loaded.model
    item = model.requests.logged_item(item)
    await worker.link.write(worker.store.set_withdrawn, [item], is_withdrawn)
    warnings = []
    if not holds_id(model, "item", item):
        warnings.append("The model does not know this item yet. Check its id.")
    return JSONResponse(with_warnings({"item": item, "withdrawn": is_withdrawn}, warnings))


def _checked_id(text: str, role: str, request: Request) -> str:
    """Return the id in a request's path, or refuse one that may not be what the client meant."""
    if request.scope["query_string"]:
        raise SettingsError(f"The path has a query. If ? is part of the {role}'s id, send %3F.")
    try:
        unquote_to_bytes(request.scope["raw_path"]).decode()
    except UnicodeDecodeError:
        raise SettingsError(f"The {role}'s id is not percent-encoded UTF-8.") from None
    try:
        return _ID.validate_python(text.strip())
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise SettingsError(f"The {role}'s id in the path is not valid: {cause}.") from None
