"""The rules that a caller sets for a list, turned from ids and columns into positions."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Texts
from recbole_dancer.errors import SettingsError
from recbole_dancer.io.sources import STANDARD_INPUT
from recbole_dancer.io.values.ids import integer_spelling
from recbole_dancer.models.ids import find_items_or_warn
from recbole_dancer.models.lists import ListRequest
from recbole_dancer.models.served import ServedModel
from recbole_dancer.serving.filters import CatalogueFilter
from recbole_dancer.serving.queries import ItemFile, Items, NamedItems, ids_in, items_in, listed_in

# It has a folder or a file's ending.
_LIKE_A_PATH = re.compile(r"[/\\]|\.[A-Za-z]\w*$")
_EXAMPLES = {
    "where": '{"category": "toys"}',
    "at_most": '{"category": 2}',
    "boost": '{"margin": 0.3}',
}


@dataclass(frozen=True)
class Rules:
    among: Items = None
    exclude: Items = None
    where: Mapping[str, object] | None = None
    at_most: Mapping[str, int] | None = None
    boost: Mapping[str, float] | None = None


class RuleReader:
    """`headers` are those that the user named for the columns of the model's log."""

    def __init__(self, served: ServedModel, headers: Mapping[str, str], timezone: str) -> None:
        self._served = served
        self._headers = headers
        self._timezone = timezone
        self._filter: CatalogueFilter | None = None

    def forget_items(self) -> None:
        """Drop the index of the catalogue, after that or the model's items have changed."""
        self._filter = None

    def applied(self, rules: Rules, request: ListRequest, names: Texts) -> ListRequest:
        """Return the request under these rules. A table with users filters for each in turn."""
        allowed = np.ones(len(self._served.items), bool)
        allowed &= True if request.allowed is None else request.allowed
        if rules.where:
            allowed &= self._catalogue_for("where", rules).allowed(rules.where)
        if rules.at_most:
            quota = self._catalogue_for("at_most", rules).quota(rules.at_most)
            request = replace(request, quota=quota)
        if rules.boost:
            request = replace(request, boost=self._catalogue_for("boost", rules).lean(rules.boost))
        for option, given in (("among", rules.among), ("exclude", rules.exclude)):
            if given is None:
                continue
            named = self.named_items(given)
            if names.tolist() == [""]:  # a visitor without an id, or `similar`
                named = NamedItems(named.of_one_user(option))
            items = find_items_or_warn(self._served.item_ids, named.items, option)
            if option == "among":
                now = self._served.store.just_after_now
                self._served.confirmations.warn_of_barred(items, now, "the items in among")
            if named.users is None:
                is_named = np.bincount(items, minlength=len(allowed)) > 0
                allowed &= is_named if option == "among" else ~is_named
                continue
            owners = np.array([*map(integer_spelling, named.users)], object)
            rows = pd.Series(items).groupby(owners).indices
            by_user = {
                name: items[rows[key]] for name in names if (key := integer_spelling(name)) in rows
            }
            if option == "exclude":
                barred = {k: np.r_[v, by_user.get(k, v)] for k, v in request.excluded.items()}
                request = replace(request, excluded=by_user | barred)
            elif lacking := [name for name in names if name not in by_user]:
                raise SettingsError(
                    f"among has a column of users, and no row for {lacking[0]!r}. To allow its "
                    "items for everyone, pass them alone."
                )
            else:
                request = replace(request, among=by_user)
        return replace(request, allowed=allowed)

    def named_items(self, given: Items) -> NamedItems:
        """Read `among` or `exclude`. A text is either ids with commas between them, or a file."""
        text = given.path if isinstance(given, ItemFile) else given
        ids = self._ids_in_text(text) if isinstance(text, str) else None
        return items_in(given, self._headers) if ids is None else NamedItems(ids)

    def _ids_in_text(self, text: str) -> list[str] | None:
        """Return the ids in this text, or None if it names a file or a database."""
        known_ids = self._served.item_ids
        if known_ids.find([text]).any():
            return [text]
        # `Path.exists` would raise for a list of ids that is too long to be a file's name.
        exists = os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111
        if exists or text == STANDARD_INPUT or not text.strip():
            return None
        ids = ids_in(listed_in(text), "item")
        # A mistyped file must be refused. Taken for an unknown id, it would exclude nothing.
        if _LIKE_A_PATH.search(text) and not known_ids.find(ids).any():
            return None
        return ids

    def _catalogue_for(self, option: str, rules: Rules) -> CatalogueFilter:
        if (catalogue := self._served.items.catalogue) is None:
            raise SettingsError(f"{option} needs a model that was trained with --catalogue.")
        if not isinstance(getattr(rules, option), Mapping):
            raise SettingsError(f"{option} takes a mapping, such as {_EXAMPLES[option]}.")
        if self._filter is None:
            self._filter = CatalogueFilter(catalogue, self._served.item_ids.all, self._timezone)
        return self._filter
