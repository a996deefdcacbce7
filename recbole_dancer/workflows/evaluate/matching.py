"""From a file's rows to the held-out rows that they answer, by id and in any order."""

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.log import Log
from recbole_dancer.data.rating_scale import RatingScale
from recbole_dancer.errors import LogError
from recbole_dancer.evaluation.metrics.ranking import UNRANKED
from recbole_dancer.io.output.tables import ids_by_written_form
from recbole_dancer.io.readers.external import ExternalOutput
from recbole_dancer.notices import logger

_FAR_SHARE = 0.01  # of the predictions, that may lie half the scale's length outside it


def predictions_for(tested: Log, answers: ExternalOutput, scale: RatingScale, name: str) -> Floats:
    """One for each row, within the scale. A pair that is given twice is told apart by its time."""
    given, wanted, keys = answer_rows(answers, tested), _ids(tested), ["user", "item"]
    recurs = given.dropna().drop_duplicates().duplicated(keys).any()
    if recurs and answers.pairs.time is not None and tested.time is not None:
        given["time"], wanted["time"] = answers.pairs.time.round(3), tested.time.round(3)
        keys.append("time")
    given = given.dropna().drop_duplicates()
    refuse_repeats(given, keys, answers, "has another prediction on an earlier row")
    values = wanted.merge(given, "left", keys)["value"].to_numpy()
    if (missing := np.isnan(values)).any():
        user, item = wanted.iloc[int(missing.argmax())][["user", "item"]]
        raise LogError(
            f"{name} has no prediction for {missing.sum():,} of the {len(values):,} test rows, "
            f"such as user {user!r} and item {item!r}. `propensities` lists the test rows."
        )
    if spare := len(given) - len(wanted.drop_duplicates(keys)):
        logger.warning("%s: %d rows are no test row, and are not scored.", name, spare)
    outside = np.abs(values - scale.clip(values))
    is_far = np.mean(outside > (scale.high - scale.low) / 2) > _FAR_SHARE
    are_chances = 0 <= values.min() <= values.max() <= 1 and np.asarray(tested.rating).mean() > 2
    if is_far or are_chances or np.mean(outside > 0) > 0.5:
        raise LogError(
            f"{name} predicts from {values.min():g} to {values.max():g}, far off the ratings' "
            f"scale of {scale.low:g} to {scale.high:g}. Rescale it, rank by it for --lists, or for "
            "chances set threshold."
        )
    if outside.any():
        logger.warning("%s: %d predictions are clipped to the scale.", name, (outside > 0).sum())
    return scale.clip(values)


def ranks_for(
    targets: Log, window: Ints, answers: ExternalOutput, k: int, name: str
) -> tuple[Ints, Ints, int]:
    """Each target's rank, the first k items of its list as the log's from 1, and the lists missing.

    `window` counts from 1. An item that the log does not have keeps its place, and is a miss.
    """
    if answers.probability is not None:
        raise LogError(
            f"{name} holds a policy's probabilities, which only impressions with propensities can "
            "judge. For this log, give lists with the columns user, rank and item."
        )
    if answers.window is None and window.max() > window.min():
        raise LogError(
            f"{name} needs a column `window`, from 1 to {window.max()}; or set windows=1."
        )
    if answers.window is not None and np.nanmax(answers.window, initial=1) > window.max():
        raise LogError(
            f"{name} has a window {np.nanmax(answers.window):g}, and the test has only "
            f"{window.max()}. Set `windows` as it was for these lists."
        )
    given = answer_rows(answers, targets).assign(
        window=window.max() if answers.window is None else answers.window
    )
    wanted, keys = _ids(targets).assign(window=window), ["user", "window"]
    lists = wanted[keys].drop_duplicates()
    listed_for = given[keys].drop_duplicates()
    if answers.is_for_everyone:
        listed_for = listed_for[["window"]]
    n_missing = len(lists) - len(lists.merge(listed_for))
    if n_missing == len(lists):
        raise LogError(
            f"{name} has a list for none of the {len(lists):,} test users, such as "
            f"{lists.user.iloc[0]!r}. Its own are such as {given.user.iloc[0]!r}."
        )
    if n_missing:
        logger.warning(
            "%s has no list for %d of the %d test users. They count as misses.",
            *(name, n_missing, len(lists)),
        )
    given = given.dropna().drop_duplicates()
    refuse_repeats_in_lists(given, keys, answers)
    if (late := given.groupby(keys)["value"].min() > k).any():
        logger.warning(
            "%s: %d lists have no rank from 1 to %d, and count as misses. Ranks start from 1 for "
            "each user.", name, late.sum(), k,
        )  # fmt: skip
    given["position"] = pd.Index(targets.item_ids).get_indexer(given["item"]) + 1
    unknown = given["item"][given.position == 0]
    if len(unknown) == len(given) > 0:
        raise LogError(
            f"{name} lists none of the log's items, such as {targets.item_ids[0]!r}. Its own are "
            f"such as {unknown.iloc[0]!r}."
        )
    if len(unknown):
        logger.warning(
            "%s: %d rows have an item that is not in the log, such as %r.",
            *(name, len(unknown), unknown.iloc[0]),
        )
    if answers.is_for_everyone:
        given = given.drop(columns="user")
        keys = ["window"]
    rank = wanted.merge(given, "left", [*keys, "item"])["value"]
    rank = rank.fillna(UNRANKED).clip(upper=UNRANKED)
    lists["line"] = np.arange(len(lists))
    table = np.zeros((len(lists), k), np.int32)
    top = given[given.value <= k].merge(lists)
    table[top.line, top.value.astype(int) - 1] = top.position
    return rank.to_numpy(np.int32), table[wanted.merge(lists, "left").line], n_missing


def _ids(log: Log) -> pd.DataFrame:
    return pd.DataFrame(
        {"user": log.user_ids[log.user], "item": log.item_ids[log.item]}, dtype=object
    )


def answer_rows(answers: ExternalOutput, log: Log) -> pd.DataFrame:
    """Return the file's rows, under the log's ids where our own CSV has altered them."""
    frame = _ids(answers.pairs).assign(value=answers.value)
    for name, ids in (("user", log.user_ids), ("item", log.item_ids)):
        if altered := ids_by_written_form(ids):
            frame[name] = frame[name].replace(altered)
    return frame


def refuse_repeats_in_lists(
    rows: pd.DataFrame, list_keys: list[str], answers: ExternalOutput
) -> None:
    """Raise LogError if a list, which these columns identify, has a rank or an item twice.

    A policy with probabilities may have many items at a rank, but each of them only once there.
    """
    rank_keys = [*list_keys, "value"]
    if answers.probability is None:
        refuse_repeats(rows, rank_keys, answers, "has this rank on an earlier row too")
        item_keys = [*list_keys, "item"]
    else:
        item_keys = [*rank_keys, "item"]
    refuse_repeats(rows, item_keys, answers, "has this item on an earlier row too")


def refuse_repeats(
    given: pd.DataFrame, keys: list[str], answers: ExternalOutput, problem: str
) -> None:
    if (repeated := given.duplicated(keys)).any():
        row = repeated.idxmax()
        if answers.is_for_everyone:
            raise LogError(
                f"{answers.locate(row)}: the list {problem}. Keep one, or if the file has a list "
                "for each user, give their column the header 'user'."
            )
        raise LogError(f"{answers.locate(row)}: the user {given.user[row]!r} {problem}. Keep one.")
