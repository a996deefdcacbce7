"""Converting a file of lists or of probabilities to a policy over a log's users and items."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from recbole_dancer.data.log import Log, indices_of
from recbole_dancer.errors import LogError
from recbole_dancer.evaluation.off_policy.policy import Policy
from recbole_dancer.io.readers.external import ExternalOutput
from recbole_dancer.io.readers.log import has_user_column
from recbole_dancer.workflows.evaluate.matching import output_frame, refuse_repeats_in_lists

_SUM_TOLERANCE = 0.02  # Rounding may move the sum of a position's probabilities this far from 1.


@dataclass(frozen=True)
class PolicyTable:
    """A policy as a table, with the columns user, item, rank (from 1) and probability."""

    rows: pd.DataFrame
    is_for_everyone: bool

    @classmethod
    def from_output(cls, output: ExternalOutput, log: Log, name: str) -> "PolicyTable":
        """Convert a file. Raise LogError if it is invalid, or is not for this log's users."""
        probability = 1.0 if output.probability is None else output.probability
        rank = 1.0 if output.value is None else output.value
        rows = output_frame(output, log).assign(value=rank, probability=probability)
        rows = rows.dropna().drop_duplicates()
        refuse_repeats_in_lists(rows, ["user"], output)

        rows = rows.rename(columns={"value": "rank"})
        if output.probability is not None:
            rows = _normalised(rows, output)
        if not has_user_column(log):
            rows = _common_list(rows, name)
        elif not output.is_for_everyone and not rows["user"].isin(log.user_ids).any():
            raise LogError(
                f"{name} has a list for none of the log's users, such as {log.user_ids[0]!r}. Its "
                f"ids look like {output.pairs.user_ids[0]!r}."
            )
        return cls(rows, output.is_for_everyone or not has_user_column(log))

    @property
    def list_length(self) -> int:
        return int(self.rows["rank"].to_numpy().max(initial=1))

    def count_missing_users(self, log: Log) -> int:
        """Return how many of the log's users the file has nothing for."""
        if self.is_for_everyone:
            return 0
        return int((~pd.Index(log.user_ids).isin(self.rows["user"])).sum())

    def to_policy(self, log: Log, k: int) -> Policy:
        """Return the policy of the top k positions, over the log's indices of users and items.

        A user whom the file lacks is shown nothing. Items that the log lacks get index `n_items`.
        """
        rows = self.rows[self.rows["rank"] <= k]
        # An audience is the set of users who get the same list: all of them, or a single one.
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


def _normalised(rows: pd.DataFrame, output: ExternalOutput) -> pd.DataFrame:
    """Make each position's probabilities add up to exactly 1.

    Without ranks they may add up to the length of a list, whose order is then taken to be random.
    """
    total = rows.groupby(["user", "rank"])["probability"].transform("sum")
    n_positions = 1
    if output.value is None and len(rows):
        n_positions = max(round(total.median()), 1)
    is_off = (total / n_positions - 1).abs() > _SUM_TOLERANCE
    if is_off.any():
        row = is_off.idxmax()
        groups = [] if output.is_for_everyone else ["user"]
        if output.value is not None:
            groups.append("rank")
        group = " and ".join(groups) if groups else "policy"
        raise LogError(
            f"{output.locate(row)}: the probabilities of this {group} add up to {total[row]:.3g}, "
            f"and not to {n_positions}. If they are scores, rank by them and give a column "
            "'rank'."
        )
    rows = rows.assign(probability=rows["probability"] / total)
    rows = rows[rows["probability"] > 0]
    return pd.concat([rows.assign(rank=rows["rank"] + step) for step in range(n_positions)])


def _common_list(rows: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return the one list that all the file's users have, for a log that names no users."""
    shared = rows.drop(columns="user").drop_duplicates()
    if len(shared) * rows["user"].nunique() != len(rows):
        raise LogError(
            f"{name} has different lists for different users, and the log has no user column. "
            "Name that with --user-column, or give one list with the columns rank and item."
        )
    return shared
