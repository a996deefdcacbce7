"""One worker's model, which follows the store's events and the folder's nightly models."""

import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, TypeVar

from recbole_dancer.errors import DancerError
from recbole_dancer.io.formats.server_store import EVENT_COLUMNS
from recbole_dancer.io.output.folders import MODEL_FILES
from recbole_dancer.models.updates import UpdateCounts
from recbole_dancer.notices import logger, muted_warnings
from recbole_dancer.serving.http.store import Cursor, Row, Store, StoreDown
from recbole_dancer.serving.loading import load_model
from recbole_dancer.serving.recommender import Recommender, share_seen_in_fit, try_out

T = TypeVar("T")

_POLL_SECONDS = 0.5
# After so many seconds without an answer, the store counts as down.
_READ_TIMEOUT = 2.0
_WRITE_TIMEOUT = 5.0
_STARTUP_TIMEOUT = 60.0
_N_STORE_THREADS = 8
# A model's log includes the store if it has this share of the last events before its export.
_N_CHECKED_EVENTS = 1000
_MIN_SHARE_IN_LOG = 0.5


class _FileVersion(NamedTuple):
    """What changes when a file is replaced or rewritten."""

    inode: int
    modified_ns: int
    size: int


@dataclass
class LoadedModel:
    """A model, and how far it has read the store."""

    model: Recommender
    saved_catalogue_ids: Collection[str]
    """The items of the catalogue that it had when it was loaded."""
    loaded_at: float = field(default_factory=time.time)
    covered_by_fit: Cursor | None = None
    """How much of the store its log and catalogue had. It is None until the store has answered."""
    cursor: Cursor = field(default_factory=lambda: Cursor(events=0, items=0))
    n_events_added: int = 0
    catch_up_lock: threading.Lock = field(default_factory=threading.Lock)


class LiveModel:
    """Keeps a model up to date with the store, and replaces it when its folder gets a new one."""

    def __init__(self, folder: Path, store: Store, user_class: str | None = None) -> None:
        self.store = store
        self.is_store_up = True
        self.has_refused_new_model = False
        self._folder = folder
        self._user_class = user_class
        self._store_threads = ThreadPoolExecutor(_N_STORE_THREADS)
        self._stopped = threading.Event()
        self._file_versions = self._read_file_versions()
        self._loaded = self._load()

    @property
    def model(self) -> Recommender:
        """The model as it is, which may lack the store's latest rows."""
        return self._loaded.model

    def up_to_date(self) -> LoadedModel:
        """Return the model, after giving it every stored row that it lacks, if the store is up."""
        loaded = self._loaded
        if self.is_store_up and loaded.covered_by_fit is not None:
            with suppress(StoreDown):
                self._catch_up(loaded)
        return loaded

    def write(self, method: Callable[..., T], *arguments: object) -> T:
        """Call a method that writes to the store. If that is known to be down, fail at once."""
        if not self.is_store_up:
            raise StoreDown("it is down")
        return self._call_store(_WRITE_TIMEOUT, method, *arguments)

    def watch(self) -> None:
        """Until `stop`, look for new rows in the store, for its return, and for a new model."""
        while not self._stopped.wait(_POLL_SECONDS):
            try:
                self._sync_with_store(self._loaded)
                self._swap_if_folder_changed()
            except Exception as error:  # The lists must go on, and so must the watch.
                logger.warning("The store could not be followed: %r", error)

    def stop(self) -> None:
        """Make `watch` return."""
        self._stopped.set()

    # Following the folder

    @property
    def _can_swap(self) -> bool:
        """Whether the model can be replaced without losing events.

        A new model must read the stored events again, so the store must be up if the old one had
        any.
        """
        return self.is_store_up or not self._loaded.n_events_added

    def _swap_if_folder_changed(self) -> None:
        """Serve the folder's model if it is new. If it cannot be loaded, keep the old one."""
        if not self._can_swap:
            return
        versions = self._read_file_versions()
        if versions == self._file_versions:
            return
        try:
            loaded = self._load()
        except Exception as error:
            self._file_versions = versions
            self.has_refused_new_model = True
            logger.warning("The new model is refused, and the old one stays: %s", error)
            return
        if self._can_swap:  # The store may have gone down during the load.
            self._loaded = loaded
            self._file_versions = versions
            self.has_refused_new_model = False
            logger.info("Now serving the new %s in %s.", self.model.name, self._folder)

    def _load(self) -> LoadedModel:
        """Return the folder's model, up to date, and with its code compiled by some first calls."""
        model = load_model(self._folder, self._user_class).with_text_ids()
        catalogue_ids = set(model.catalogue.ids) if model.catalogue else set()
        loaded = LoadedModel(model, catalogue_ids)
        model.update([])
        self._sync_with_store(loaded)
        try_out(model)
        return loaded

    def _read_file_versions(self) -> list[_FileVersion]:
        """Return the versions of the model's files, in the folder or in its `model/` subfolder."""
        versions = []
        for folder in (self._folder, self._folder / "model"):
            for name in MODEL_FILES:
                with suppress(OSError):
                    stat = (folder / name).stat()
                    versions.append(_FileVersion(stat.st_ino, stat.st_mtime_ns, stat.st_size))
        return versions

    # Following the store

    def _sync_with_store(self, loaded: LoadedModel) -> None:
        """Try to bring a model up to date, even if the store was down, and note if it is up."""
        with suppress(StoreDown):
            if loaded.covered_by_fit is None:
                self._call_store(_STARTUP_TIMEOUT, self.store.prepare)
                covered = self._call_store(_STARTUP_TIMEOUT, self._covered_by_fit, loaded.model)
                # Catalogue rows are all read, since the model's catalogue may lack their items.
                loaded.cursor = Cursor(events=covered.events, items=0)
                loaded.covered_by_fit = covered
            self._catch_up(loaded)
            if not self.is_store_up:
                logger.info("The store is up again.")
            self.is_store_up = True

    def _covered_by_fit(self, model: Recommender) -> Cursor:
        """Return the point in the store up to which the model's fit already holds the rows.

        The model reads on from there. If its log lacks most of the events that were stored just
        before the export, the store was not exported with it, so it must read all events.
        """
        catalogue_time = model.catalogue.read_at if model.catalogue else None
        covered = self.store.covered_by_export(model.reader.export_time, catalogue_time)
        start = max(covered.events - _N_CHECKED_EVENTS, 0)
        last_events, _ = self.store.events_after(start, covered.events)
        with suppress(DancerError):
            if share_seen_in_fit(model, to_log_rows(last_events)) < _MIN_SHARE_IN_LOG:
                logger.warning(
                    "This model's log lacks the stored events, so it is given all of them. For a "
                    "better model and a quicker start, add %s to the log of its next fit.",
                    self.store.name,
                )
                return covered._replace(events=0)
        return covered

    def _catch_up(self, loaded: LoadedModel) -> None:
        """Give a model the catalogue rows, and then the events, that it has not read yet."""
        store = self.store
        latest = self._call_store(_READ_TIMEOUT, store.latest)
        if latest == loaded.cursor:
            return
        with loaded.catch_up_lock:
            while loaded.cursor.items < latest.items:
                rows, end = self._call_store(
                    _READ_TIMEOUT, store.items_after, loaded.cursor.items, latest.items
                )
                _add_catalogue_rows(loaded, rows)
                loaded.cursor = loaded.cursor._replace(items=end)
            while loaded.cursor.events < latest.events:
                rows, end = self._call_store(
                    _READ_TIMEOUT, store.events_after, loaded.cursor.events, latest.events
                )
                n_added = _update_skipping_bad_rows(loaded.model.update, to_log_rows(rows))
                loaded.n_events_added += n_added
                loaded.cursor = loaded.cursor._replace(events=end)

    def _call_store(self, timeout: float, method: Callable[..., T], *arguments: object) -> T:
        """Call the store in another thread, so that one which hangs holds up no list for long.

        If the call fails or takes over `timeout` seconds, mark the store as down and raise.
        """
        call = self._store_threads.submit(method, *arguments)
        try:
            return call.result(timeout)
        except (StoreDown, TimeoutError) as error:
            call.cancel()
            if self.is_store_up:
                logger.warning("The store is down: %s", str(error) or "it does not answer")
            self.is_store_up = False
            raise StoreDown from None


def to_log_rows(events: list[Row]) -> list[Row]:
    """Return stored events as rows for `update`, with only the columns that any of them fills."""
    names = [
        name for name in EVENT_COLUMNS.values() if any(event[name] is not None for event in events)
    ]
    rows = [{name: event[name] for name in names} for event in events]
    if "click" in names:
        for row in rows:
            row["click"] = row["click"] != 0  # An event without a value was clicked.
    return rows


def _add_catalogue_rows(loaded: LoadedModel, stored: list[Row]) -> None:
    """Give a model stored catalogue rows. One from before its export only adds a missing item."""
    last_covered_id = loaded.covered_by_fit.items if loaded.covered_by_fit else 0
    rows = [
        entry["row"]
        for entry in stored
        if entry["id"] > last_covered_id or entry["row"]["item"] not in loaded.saved_catalogue_ids
    ]

    def update_catalogue(batch: list[Row]) -> UpdateCounts:
        return loaded.model.update(None, catalogue=batch)

    # A row leaves the columns that it lacks as they are, so a batch has one set of keys.
    for _, rows_with_same_keys in groupby(rows, dict.keys):
        latest_by_item = {row["item"]: row for row in rows_with_same_keys}
        _update_skipping_bad_rows(update_catalogue, list(latest_by_item.values()))


def _update_skipping_bad_rows(update: Callable[[list[Row]], UpdateCounts], rows: list[Row]) -> int:
    """Pass the rows to `update`, and return how many events were new.

    A later model may refuse a row that an earlier one accepted. The batch is then halved until that
    row is found, so that it does not stop the rest.
    """
    try:
        with muted_warnings():
            return update(rows)["rows"]
    except DancerError as error:
        if len(rows) <= 1:
            logger.warning("A stored row is skipped, as this model cannot read it: %s", error)
            return 0
    middle = len(rows) // 2
    n_in_first_half = _update_skipping_bad_rows(update, rows[:middle])
    return n_in_first_half + _update_skipping_bad_rows(update, rows[middle:])
