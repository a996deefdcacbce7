"""From a file of lists or of probabilities to a policy over a log's users and items."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from recbole_dancer.data.log import Log, indices_of
from recbole_dancer.errors import LogError
from recbole_dancer.evaluation.off_policy.policy import Policy
from recbole_dancer.io.readers.external import ExternalOutput
from recbole_dancer.io.readers.log import has_user_column
from recbole_dancer.workflows.evaluate.matching import answer_rows, refuse_repeats_in_lists

_ROUNDING = 0.02  # by how much a place's probabilities may miss 1


@dataclass(frozen=True)
class PolicyRows:
    """A file's entries, under the columns user, item, rank (from 1) and probability."""

    rows: pd.DataFrame
    is_for_everyone: bool

    @classmethod
    def of(cls, answers: ExternalOutput, log: Log, name: str) -> "PolicyRows":
        """Check the file, and that it is for this log's users."""
        probability = 1.0 if answers.probability is None else answers.probability
        rank = 1.0 if answers.value is None else answers.value
        rows = answer_rows(answers, log).assign(value=rank, probability=probability)
        rows = rows.dropna().drop_duplicates()
        refuse_repeats_in_lists(rows, ["user"], answers)

        rows = rows.rename(columns={"value": "rank"})
        if answers.probability is not None:
            rows = _normalised(rows, answers)
        if not has_user_column(log):
            rows = _shared_by_all(rows, name)
        elif not answers.is_for_everyone and not rows["user"].isin(log.user_ids).any():
            raise LogError(
                f"{name} has a list for none of the log's users, such as {log.user_ids[0]!r}. Its "
                f"own are such as {answers.pairs.user_ids[0]!r}."
            )
        return cls(rows, answers.is_for_everyone or not has_user_column(log))

    @property
    def length(self) -> int:
        return int(self.rows["rank"].to_numpy().max(initial=1))

    def count_missing_users(self, log: Log) -> int:
        """Return how many of the log's users the file has nothing for."""
        if self.is_for_everyone:
            return 0
        return int((~pd.Index(log.user_ids).isin(self.rows["user"])).sum())

    def policy(self, log: Log, k: int) -> Policy:
        """Return the first k places. A user whom the file lacks is shown nothing."""
        rows = self.rows[self.rows["rank"] <= k]
        if self.is_for_everyone:
            audience_of_user = np.zeros(log.n_users, int)
            audience = np.zeros(len(rows), int)
        else:
            audience_of_user = np.arange(log.n_users)
            audience = indices_of(rows["user"], log.user_ids)
        rows = rows[audience >= 0]
        item = indices_of(rows["item"], log.item_ids)
        return Policy(
            k,
            audience_of_user,
            audience[audience >= 0],
            item=np.where(item < 0, log.n_items, item),
            rank=rows["rank"].to_numpy(int) - 1,
            probability=rows["probability"].to_numpy(float),
        )


def _normalised(rows: pd.DataFrame, answers: ExternalOutput) -> pd.DataFrame:
    """Make each place's probabilities add up to exactly 1.

    Without ranks they may add up to the length of a list, whose order is then taken to be random.
    """
    total = rows.groupby(["user", "rank"])["probability"].transform("sum")
    n_places = max(round(total.median()), 1) if answers.value is None and len(rows) else 1
    is_off = (total / n_places - 1).abs() > _ROUNDING
    if is_off.any():
        row = is_off.idxmax()
        groups = [] if answers.is_for_everyone else ["user"]
        if answers.value is not None:
            groups.append("rank")
        whose = " and ".join(groups) or "policy"
        raise LogError(
            f"{answers.locate(row)}: the probabilities of this {whose} add up to {total[row]:.3g}, "
            f"and not to {n_places}. If they are scores, rank by them and give a column 'rank'."
        )
    rows = rows.assign(probability=rows["probability"] / total)
    rows = rows[rows["probability"] > 0]
    return pd.concat([rows.assign(rank=rows["rank"] + step) for step in range(n_places)])


def _shared_by_all(rows: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return the one list that all the file's users have, for a log that names no users."""
    shared = rows.drop(columns="user").drop_duplicates()
    if len(shared) * rows["user"].nunique() != len(rows):
        raise LogError(
            f"{name} has different lists for different users, and the log has no user column. "
            "Name that with --user-column, or give one list with the columns rank and item."
        )
    return shared
