"""Whose word it takes that an item exists, where no catalogue says so.

Anyone can send events on a made-up id, from as many new user ids as they like. It is harder to
have been a user for some time, so such an item needs *established* users.
"""

from typing import NamedTuple

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.ages import earliest_per_group, latest_per_group
from recbole_dancer.data.time_policy import CROWD_SIZE
from recbole_dancer.durations import DAY

# An item that the catalogue lacks needs this many established users.
ESTABLISHED_USERS_NEEDED = 3
# Without a catalogue, an item needs this many users of any kind, or one who is established.
# One is not enough for a model of click rates, as a single click is the highest rate there is.
ANY_USERS_NEEDED = 2


class UsersNeeded(NamedTuple):
    """A number of distinct users whose events confirm an item."""

    n_users: int
    must_be_established: bool


def ways_to_confirm(has_catalogue: bool, trusts_one_user: bool) -> list[UsersNeeded]:
    """Return the alternative numbers of users that show an uncatalogued item to be real.

    Without a catalogue, `trusts_one_user` says whether a single established user is enough.
    """
    if has_catalogue:
        return [UsersNeeded(ESTABLISHED_USERS_NEEDED, must_be_established=True)]
    ways = [UsersNeeded(ANY_USERS_NEEDED, must_be_established=False)]
    if trusts_one_user:
        ways.append(UsersNeeded(1, must_be_established=True))
    return ways


def tenure_to_be_established(user: Ints, time: Floats, n_users: int) -> float:
    """Return how many seconds after their first event a user is established.

    That is a day, or less where few stay so long, as in a log of sessions. Then it is the time
    for which a quarter of the users stay, of those whose events are not all at one instant.
    With too few such users to tell, as in a log without times, everyone is established.
    """
    stays = latest_per_group(user, time, n_users) - earliest_per_group(user, time, n_users)
    stays = stays[stays > 0]
    if len(stays) < CROWD_SIZE:
        return 0.0
    return min(DAY, float(np.quantile(stays, 0.75, method="lower")))


def unconfirmed_items(
    user: Ints,
    item: Ints,
    time: Floats,
    n_items: int,
    tenure: float,
    is_listed: Mask | None,
    trusts_one_user: bool,
) -> Mask:
    """Mark the items whose users in these events are too few to show that they exist.

    `is_listed` marks the items of the catalogue, or is None if there is none. A user is
    established `tenure` seconds after their first event.
    """
    if is_listed is not None:
        is_unconfirmed = ~is_listed
    else:
        # Only a fresh id can rise on one user's events. An older one is just a rare item.
        first_seen = earliest_per_group(item, time, n_items)
        is_unconfirmed = np.isfinite(first_seen) & (first_seen > time.max(initial=-np.inf) - tenure)

    first_time_of_user = earliest_per_group(user, time, int(user.max(initial=0)) + 1)
    is_established = time - first_time_of_user[user] >= tenure
    for needed in ways_to_confirm(is_listed is not None, trusts_one_user):
        is_counted = is_unconfirmed[item]
        if needed.must_be_established:
            is_counted &= is_established
        pairs = np.unique(user[is_counted].astype(np.int64) * n_items + item[is_counted])
        is_unconfirmed &= np.bincount(pairs % n_items, minlength=n_items) < needed.n_users
    return is_unconfirmed
