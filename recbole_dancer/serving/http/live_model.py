"""One worker's model, which follows the store's events and the folder's nightly models."""

import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

from recbole_dancer.errors import DancerError
from recbole_dancer.io.formats.server_store import EVENT_COLUMNS
from recbole_dancer.io.output.folders import MODEL_FILES
from recbole_dancer.notices import logger, muted_warnings
from recbole_dancer.serving.http.store import Position, Row, Store, StoreDown
from recbole_dancer.serving.loading import load_model
from recbole_dancer.serving.recommender import Recommender, share_fitted, try_out

T = TypeVar("T")
_CHECKED = 1000  # events
_POLL = 0.5  # seconds, as are the waits for the store
_WAIT_TO_READ, _WAIT_TO_WRITE, _WAIT_TO_SEARCH = 2.0, 5.0, 60.0


@dataclass
class Loaded:
    """A model, and how far it has read the store."""

    model: Recommender
    described: Collection[str]  # the items of its own catalogue
    loaded_at: float = field(default_factory=time.time)
    held: Position | None = None  # what its own log covered, once the store has said
    read: Position = field(default_factory=lambda: Position(0, 0))
    n_taken: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)


class LiveModel:
    def __init__(self, folder: Path, store: Store, own_class: str | None = None) -> None:
        self._folder, self.store, self._own_class = folder, store, own_class
        self._calls, self._stopped = ThreadPoolExecutor(8), threading.Event()
        self.is_store_up, self.has_refused = True, False
        self._stamps = self._stamps_now()
        self._loaded = self._load()

    def fresh(self) -> Loaded:
        """Return the model with all that any worker has acknowledged, if the store is up."""
        loaded = self._loaded
        if self.is_store_up and loaded.held:
            with suppress(StoreDown):
                self._catch_up(loaded)
        return loaded

    @property
    def model(self) -> Recommender:
        return self._loaded.model

    def write(self, method: Callable[..., T], *arguments: Any) -> T:
        if not self.is_store_up:
            raise StoreDown("it is down")
        return self._ask(_WAIT_TO_WRITE, method, *arguments)

    def watch(self) -> None:
        """Until `stop`, look for a new model, for news, and for the return of the store."""
        while not self._stopped.wait(_POLL):
            try:
                self._follow(self._loaded)
                if self._can_swap and (stamps := self._stamps_now()) != self._stamps:
                    self._swap(stamps)
            except Exception as error:  # the lists must go on, and so must the watch
                logger.warning("The store could not be followed: %r", error)

    def stop(self) -> None:
        self._stopped.set()

    @property
    def _can_swap(self) -> bool:
        """While the store is down, a new model cannot get the events that the old one holds."""
        return self.is_store_up or not self._loaded.n_taken

    def _swap(self, stamps: list[tuple[int, ...]]) -> None:
        try:
            loaded = self._load()
        except Exception as error:
            self._stamps, self.has_refused = stamps, True
            logger.warning("The new model is refused, and the old one stays: %s", error)
            return
        if self._can_swap:
            self._loaded, self._stamps, self.has_refused = loaded, stamps, False
            logger.info("Now serving the new %s in %s.", self.model.name, self._folder)

    def _load(self) -> Loaded:
        """Return the folder's model, up to date, and with its code compiled by some first calls."""
        model = load_model(self._folder, self._own_class)
        loaded = Loaded(model, set(model.catalogue.ids if model.catalogue else ()))
        model.update([])
        self._follow(loaded)
        try_out(model)
        return loaded

    def _follow(self, loaded: Loaded) -> None:
        with suppress(StoreDown):
            if loaded.held is None:
                self._ask(_WAIT_TO_SEARCH, self.store.prepare)
                held = self._ask(_WAIT_TO_SEARCH, self._held_by, loaded.model)
                loaded.read, loaded.held = Position(held.events, 0), held
            self._catch_up(loaded)
            if not self.is_store_up:
                logger.info("The store is up again.")
            self.is_store_up = True

    def _held_by(self, model: Recommender) -> Position:
        """Return the ids that the model's log covers: no event, if it lacks most of the last."""
        held = self.store.held_by(
            model.reader.export_time, model.catalogue.read_at if model.catalogue else None
        )
        last, _ = self.store.events_after(max(held.events - _CHECKED, 0), held.events)
        with suppress(DancerError):
            if share_fitted(model, as_log_rows(last)) < 0.5:
                logger.warning(
                    "This model's log lacks the stored events, so it is given all of them. For a "
                    "better model and a quicker start, add %s to the --log of its fit.",
                    self.store.name,
                )
                return held._replace(events=0)
        return held

    def _catch_up(self, loaded: Loaded) -> None:
        if (latest := self._ask(_WAIT_TO_READ, self.store.latest)) == loaded.read:
            return
        with loaded.lock:
            while loaded.read.items < latest.items:
                rows, end = self._ask(
                    _WAIT_TO_READ, self.store.items_after, loaded.read.items, latest.items
                )
                _describe(loaded, rows)
                loaded.read = loaded.read._replace(items=end)
            while loaded.read.events < latest.events:
                rows, end = self._ask(
                    _WAIT_TO_READ, self.store.events_after, loaded.read.events, latest.events
                )
                loaded.n_taken += _take_in(as_log_rows(rows), loaded.model.update)
                loaded.read = loaded.read._replace(events=end)

    def _ask(self, patience: float, method: Callable[..., T], *arguments: Any) -> T:
        """Call the store in another thread, so that one which hangs holds up no list for long."""
        call = self._calls.submit(method, *arguments)
        try:
            return call.result(patience)
        except (StoreDown, TimeoutError) as error:
            call.cancel()
            if self.is_store_up:
                logger.warning("The store is down: %s", str(error) or "it does not answer")
            self.is_store_up = False
            raise StoreDown from None

    def _stamps_now(self) -> list[tuple[int, ...]]:
        stamps: list[tuple[int, ...]] = []
        for path in (
            own / name for own in (self._folder, self._folder / "model") for name in MODEL_FILES
        ):
            with suppress(OSError):
                stamps.append(((found := path.stat()).st_ino, found.st_mtime_ns, found.st_size))
        return stamps


def as_log_rows(events: list[Row]) -> list[Row]:
    """Return stored events with the columns that any fills. An empty `click` means a click."""
    names = [key for key in EVENT_COLUMNS.values() if any(own[key] is not None for own in events)]
    return [{k: own[k] != 0 if k == "click" else own[k] for k in names} for own in events]


def _describe(loaded: Loaded, stored: list[Row]) -> None:
    """Take in catalogue rows. One from before the model's export only adds a missing item."""
    model, old = loaded.model, loaded.held.items if loaded.held else 0
    rows = [
        own["row"]
        for own in stored
        if own["id"] > old or own["row"]["item"] not in loaded.described
    ]
    for _, alike in groupby(rows, dict.keys):  # a row leaves the columns that it lacks as they are
        latest = {row["item"]: row for row in alike}
        _take_in(list(latest.values()), lambda own: model.update(None, own))


def _take_in(rows: list[Row], update: Callable[[list[Row]], Any]) -> int:
    """Return how many events were new. A row that a later model refuses must not stop the rest."""
    try:
        with muted_warnings():
            return update(rows)["rows"]
    except DancerError as error:
        if len(rows) <= 1:
            logger.warning("A stored row is skipped, as this model cannot read it: %s", error)
            return 0
    return _take_in(rows[: len(rows) // 2], update) + _take_in(rows[len(rows) // 2 :], update)
