"""The calls that `python -m benchmarks speed calls` times, and the files and models they need."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from itertools import count
from pathlib import Path

import pandas as pd

import recbole_dancer
from benchmarks.speed.rankers import random_pairs
from benchmarks.speed.synthetic import ShopFiles

Request = tuple[str, str, object]  # the method, the path and the body


class Floor(Enum):
    """The nearest work that a well-known library does on the same log."""

    READ = "pandas reads the log"
    FIT = "implicit's fit"
    ALL_LISTS = "implicit's lists for all"
    ALL_SIMILAR = "implicit's similar items"
    ONE_LIST = "implicit's one list"


class Workspace:
    """One shop, with fitted models, and the inputs of the calls."""

    def __init__(self, shop: ShopFiles, folder: Path) -> None:
        self.clicks, self.ratings, self.catalogue = shop
        self._folder = folder
        self._serial_numbers = count()
        rows = pd.read_csv(shop.clicks)
        self.user = rows["user"].iloc[-1]
        self.item = rows["item"].iloc[-1]
        self.items = rows["item"].tail(3).tolist()
        self.date = f"{pd.to_datetime(rows['timestamp'].median(), unit='s'):%Y-%m-%d}"

        self.fitted = folder / "fitted"
        recbole_dancer.fit("DancerRank", log=shop.clicks, catalogue=shop.catalogue, out=self.fitted)
        self.model = recbole_dancer.load(self.fitted)
        self.updated_model = recbole_dancer.load(self.fitted)
        self.rating_model = recbole_dancer.fit("TMF", log=shop.ratings).model

        # A model that has been overwritten once can be rolled back.
        self.overwritten = folder / "overwritten"
        shutil.copytree(self.fitted, self.overwritten)
        recbole_dancer.fit("Pop", log=shop.clicks, out=self.overwritten, overwrite=True)

        self.pairs = folder / "pairs.csv"
        random_pairs(rows, len(rows) // 2).to_csv(self.pairs, index=False)
        self.lists = folder / "lists.csv"
        self.model.recommend().to_csv(self.lists, index=False)
        self.later_rows = folder / "later.csv"
        self._later_pairs = random_pairs(rows, len(rows) // 100)
        self._now = int(rows["timestamp"].max())
        self.new_rows().to_csv(self.later_rows, index=False)

    def new_path(self) -> Path:
        return self._folder / f"out-{next(self._serial_numbers)}"

    def new_event(self) -> dict[str, object]:
        self._now += 1
        return {"user": self.user, "item": self.item, "timestamp": self._now}

    def new_rows(self) -> pd.DataFrame:
        """Return a hundredth as many rows as the log has, later than any so far."""
        times = self._now + 1 + self._later_pairs.index
        self._now = int(times[-1])
        return self._later_pairs.assign(timestamp=times)

    def dated_pairs(self) -> pd.DataFrame:
        """Return a hundredth as many pairs as the log has rows, each at a later time of its own."""
        return self._later_pairs.assign(timestamp=self._now + 1 + self._later_pairs.index)

    def new_user(self) -> str:
        """Return a user of the log who has not been returned before."""
        return f"u{next(self._serial_numbers)}"

    def new_item(self) -> str:
        return f"new-{next(self._serial_numbers)}"

    def served_folder(self) -> Path:
        """Return a copy of the model, since a server rewrites its folder when it erases a user."""
        return shutil.copytree(self.fitted, self.new_path())

    def placeholders(self) -> dict[str, object]:
        return vars(self) | {"out": self.new_path(), "basket": ",".join(self.items)}


@dataclass(frozen=True)
class Call:
    """One piece of work, as each interface that offers it spells it."""

    name: str
    floor: Floor
    python: Callable[[Workspace], object] | None = None
    command: str | None = None  # with the workspace's placeholders in braces
    http: Callable[[Workspace], Request] | None = None


_VERBS = [
    Call(
        "fit DancerRank",
        Floor.FIT,
        lambda shop: recbole_dancer.fit("DancerRank", log=shop.clicks, catalogue=shop.catalogue),
        "fit --model DancerRank --log {clicks} --catalogue {catalogue} --out {out}",
    ),
    Call(
        "fit ratings",
        Floor.FIT,
        lambda shop: recbole_dancer.fit(log=shop.ratings),
        "fit --log {ratings} --out {out}",
    ),
    Call(
        "run TMF",
        Floor.FIT,
        lambda shop: recbole_dancer.run("TMF", log=shop.ratings),
        "run --model TMF --log {ratings} --out {out}",
    ),
    Call(
        "run ExposureMF",
        Floor.FIT,
        lambda shop: recbole_dancer.run("ExposureMF", log=shop.clicks),
        "run --model ExposureMF --log {clicks} --out {out}",
    ),
    Call(
        "compare",
        Floor.FIT,
        lambda shop: recbole_dancer.compare(log=shop.clicks),
        "compare --log {clicks} --out {out}",
    ),
    Call(
        "evaluate",
        Floor.FIT,
        lambda shop: recbole_dancer.evaluate(lists=shop.lists, log=shop.clicks),
        "evaluate --lists {lists} --log {clicks} --out {out}",
    ),
    Call(
        "propensities",
        Floor.FIT,
        lambda shop: recbole_dancer.propensities(log=shop.ratings),
        "propensities --log {ratings} --out {out}",
    ),
    Call(
        "reweight",
        Floor.FIT,
        lambda shop: recbole_dancer.reweight(shop.clicks, shop.date),
        "reweight --log {clicks} --reference {date} --out {out}",
    ),
    Call(
        "drift",
        Floor.FIT,
        lambda shop: recbole_dancer.drift(log=shop.clicks),
        "drift --log {clicks} --out {out}",
    ),
    Call("import", Floor.READ, command="import --log {ratings} --out {out}"),
    Call("load", Floor.READ, lambda shop: recbole_dancer.load(shop.fitted)),
    Call("save", Floor.READ, lambda shop: shop.model.save(shop.new_path())),
    Call(
        "rollback",
        Floor.READ,
        lambda shop: recbole_dancer.rollback(shop.overwritten),
        "rollback {overwritten}",
    ),
]

_QUERIES_FOR_ALL = [
    Call(
        "batch lists for all",
        Floor.ALL_LISTS,
        lambda shop: shop.model.recommend(),
        "recommend {fitted} --all",
    ),
    Call(
        "real-time lists for all",
        Floor.ALL_LISTS,
        lambda shop: shop.model.recommend(on_request=True),
        "recommend {fitted} --all --on-request",
    ),
    Call(
        "recommend_in_blocks", Floor.ALL_LISTS, lambda shop: list(shop.model.recommend_in_blocks())
    ),
    Call(
        "recommend_all",
        Floor.ALL_LISTS,
        lambda shop: recbole_dancer.recommend_all(
            shop.model, shop.new_path().with_suffix(".parquet")
        ),
    ),
    Call("TMF's lists for all", Floor.ALL_LISTS, lambda shop: shop.rating_model.recommend()),
    Call(
        "similar for all",
        Floor.ALL_SIMILAR,
        lambda shop: shop.model.similar(None),
        "recommend {fitted} --similar-to-all",
    ),
    Call(
        "predict many pairs",
        Floor.READ,
        lambda shop: shop.model.predict(shop.pairs),
        "predict {fitted} {pairs}",
    ),
    Call("TMF predicts many pairs", Floor.READ, lambda shop: shop.rating_model.predict(shop.pairs)),
    Call(
        "users_for",
        Floor.READ,
        lambda shop: shop.model.users_for(shop.item),
        "recommend {fitted} --users-for {item}",
    ),
]

_SINGLE_QUERIES = [
    Call(
        "one batch list",
        Floor.ONE_LIST,
        lambda shop: shop.model.recommend(shop.user, on_request=False),
        "recommend {fitted} --user {user} --ahead",
        lambda shop: ("POST", "/recommend", {"user": shop.user, "on_request": False}),
    ),
    Call(
        "one real-time list",
        Floor.ONE_LIST,
        lambda shop: shop.model.recommend(shop.user, on_request=True),
        "recommend {fitted} --user {user} --on-request",
        lambda shop: ("POST", "/recommend", {"user": shop.user, "on_request": True}),
    ),
    Call(
        "one list for a basket",
        Floor.ONE_LIST,
        lambda shop: shop.model.recommend("visitor", history=shop.items),
        "recommend {fitted} --user visitor --history {basket}",
        lambda shop: ("POST", "/recommend", {"history": shop.items}),
    ),
    Call(
        "one cold-start list",
        Floor.ONE_LIST,
        lambda shop: shop.model.recommend("visitor"),
        http=lambda shop: ("POST", "/recommend", {"user": "visitor"}),
    ),
    Call(
        "one list with rules",
        Floor.ONE_LIST,
        lambda shop: shop.model.recommend(
            shop.user, where={"price": "5..50"}, at_most={"brand": 2}
        ),
        http=lambda shop: (
            "POST",
            "/recommend",
            {"user": shop.user, "where": {"price": "5..50"}, "at_most": {"brand": 2}},
        ),
    ),
    Call(
        "one explained list",
        Floor.ONE_LIST,
        lambda shop: shop.model.recommend(shop.user, explain=True),
        "recommend {fitted} --user {user} --explain",
        lambda shop: ("POST", "/recommend", {"user": shop.user, "explain": True}),
    ),
    Call(
        "similar for one",
        Floor.ONE_LIST,
        lambda shop: shop.model.similar(shop.item),
        "recommend {fitted} --similar-to {item}",
        lambda shop: ("POST", "/similar", {"item": shop.item}),
    ),
    Call(
        "predict one pair",
        Floor.ONE_LIST,
        lambda shop: shop.model.predict(pd.DataFrame({"user": [shop.user], "item": [shop.item]})),
        http=lambda shop: ("POST", "/predict", {"user": shop.user, "item": shop.item}),
    ),
    Call("knows", Floor.ONE_LIST, lambda shop: shop.model.knows(shop.user)),
    Call("health", Floor.ONE_LIST, http=lambda shop: ("GET", "/health", None)),
    Call("metrics", Floor.ONE_LIST, http=lambda shop: ("GET", "/metrics", None)),
    Call("withdrawn", Floor.ONE_LIST, http=lambda shop: ("GET", "/withdrawn", None)),
]

_CHANGES = [
    Call(
        "update one event",
        Floor.ONE_LIST,
        lambda shop: shop.updated_model.update([shop.new_event()]),
        http=lambda shop: ("POST", "/events", [shop.new_event()]),
    ),
    Call(
        "update many rows",
        Floor.READ,
        lambda shop: shop.updated_model.update(shop.new_rows()),
        "update {fitted} --log {later_rows} --out {out}",
    ),
    Call("batch lists after updates", Floor.ALL_LISTS, lambda shop: shop.updated_model.recommend()),
    Call(
        "predict dated pairs",
        Floor.READ,
        lambda shop: shop.updated_model.predict(shop.dated_pairs()),
    ),
    Call(
        "update the catalogue",
        Floor.READ,
        lambda shop: shop.updated_model.update(None, [{"item": shop.new_item(), "title": "w1 w2"}]),
        http=lambda shop: ("POST", "/catalogue", [{"item": shop.new_item(), "title": "w1 w2"}]),
    ),
    Call(
        "withdraw",
        Floor.ONE_LIST,
        lambda shop: shop.updated_model.withdraw(shop.item),
        "update {fitted} --withdraw {item} --out {out}",
        lambda shop: ("DELETE", f"/items/{shop.item}", None),
    ),
    Call(
        "restore",
        Floor.ONE_LIST,
        lambda shop: shop.updated_model.restore(shop.item),
        http=lambda shop: ("PUT", f"/items/{shop.item}", None),
    ),
    Call(
        "erase",
        Floor.READ,
        lambda shop: shop.updated_model.erase(shop.new_user()),
        "update {fitted} --erase {user} --out {out}",
        lambda shop: ("DELETE", f"/users/{shop.new_user()}", None),
    ),
]

CALLS = _VERBS + _QUERIES_FOR_ALL + _SINGLE_QUERIES + _CHANGES
