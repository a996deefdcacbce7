"""The finding `promotions_matter`: whether bursts that look like promotions shape the lists."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from recbole_dancer.dancer.propensity.weighted_log import WeightedLog
from recbole_dancer.data.campaigns import (
    Campaign,
    first_of_each_pair,
    prolonged,
    recurring,
    split_by_ending,
)
from recbole_dancer.data.log import concatenate
from recbole_dancer.evaluation.findings.finding import Answer, Finding
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.io.loading.promotions import caused_by
from recbole_dancer.io.readers.log import RawLog
from recbole_dancer.serving.recommender import Recommender, lists_without_notices
from recbole_dancer.training.fit import Fit
from recbole_dancer.workflows.campaigns import CampaignSummary, describe_campaign

_USERS = 1000  # whose lists are compared
_NAMED = 3
_NEGLIGIBLE = 0.02  # of the places in the lists
_MAY_LAST = (
    "A log cannot tell a running promotion from a lasting rise in demand, so --promotions auto "
    "leaves it in. If it is a promotion, name it in a file for --promotions."
)
_MAY_BE_A_SEASON = (
    "A log cannot tell repeated promotions from seasonal demand. If they were promotions, name "
    "them in a file for --promotions."
)


class PromotionCheck:
    """Fits the saved model again without the bursts' excess, and compares the models' lists."""

    def __init__(self, experiment: Experiment, saved: Fit, titles: Mapping[str, str]) -> None:
        self._experiment = experiment
        self._saved = saved
        self._titles = titles
        self._log = saved.data.log
        self.ended: list[Campaign] = []
        self.running: list[Campaign] = []
        self._recurring: list[Campaign] = []
        if self._log.time is None or saved.data.impressions:
            return
        pairs = first_of_each_pair(self._log)
        ended, running = split_by_ending(pairs)
        self.running = [prolonged(pairs, burst) for burst in running]
        if not saved.settings.promotions:  # or the user has decided which of those to discount
            self.ended = ended
        self._recurring = recurring(pairs, [*self.ended, *running])

    def described(self, bursts: Sequence[Campaign]) -> list[CampaignSummary]:
        return [describe_campaign(burst, self._log, self._titles) for burst in bursts]

    def finding(self) -> Finding | None:
        """Return None if the log has no burst.

        Only a burst that came once and went gives `yes`. One that is still running may be a lasting
        hit, and one that keeps returning may be a season, so those give `unclear`.
        """
        seasonal = {burst.item for burst in self._recurring}
        one_off = [burst for burst in self.ended if burst.item not in seasonal]
        running = [burst for burst in self.running if burst.item not in seasonal]
        parts = []
        if one_off:
            parts.append(self._judge_ended(one_off))
        if running:
            what = _counted(running, "burst has", "bursts have") + " not clearly ended"
            parts.append(self._judge_doubtful(running, what, _MAY_LAST))
        if self._recurring:
            what = _counted(self._recurring, "item bursts", "items burst") + " more than once"
            parts.append(self._judge_doubtful(self._recurring, what, _MAY_BE_A_SEASON))
        if not parts:
            return None
        precedence: list[Answer] = ["yes", "unclear", "no"]
        parts.sort(key=lambda part: precedence.index(part.answer))
        summary = " ".join(part.summary for part in parts)
        if parts[0].answer == "no":
            summary += " A promotion that began with its item's launch cannot be seen in a log."
        return replace(parts[0], summary=summary)

    def _judge_ended(self, bursts: Sequence[Campaign]) -> Finding:
        share = self._share(bursts, self._saved_lists)
        without = self._share(bursts, self._lists_without(self.ended))
        what = _counted(bursts, "burst", "bursts") + " came and went"
        summary = self._introduction(bursts, what, share)
        summary += f", against {without:.1%} with --promotions auto."
        if abs(share - without) <= _NEGLIGIBLE:
            return Finding("no", share - without, None, summary)
        remedy = "If a promotion was the cause, pass that option, or name it in a file."
        return Finding("yes", share - without, None, f"{summary} {remedy}")

    def _judge_doubtful(self, bursts: Sequence[Campaign], what: str, doubt: str) -> Finding:
        share = self._share(bursts, self._saved_lists)
        summary = self._introduction(bursts, what, share)
        if share <= _NEGLIGIBLE:  # too little to be worth another fit
            return Finding("no", None, None, f"{summary}.")
        without = self._share(bursts, self._lists_without_any)
        summary += f", against {without:.1%} if no burst's excess is counted."
        if abs(share - without) <= _NEGLIGIBLE:
            return Finding("no", share - without, None, summary)
        return Finding("unclear", share - without, None, f"{summary} {doubt}")

    def _introduction(self, bursts: Sequence[Campaign], what: str, share: float) -> str:
        is_one_item = len({burst.item for burst in bursts}) == 1
        fills = "that item fills" if is_one_item else "those items fill"
        names = self._names(bursts)
        return f"{what} ({names}), and {fills} {share:.1%} of the saved model's lists"

    def _share(self, bursts: Sequence[Campaign], listed_items: pd.Series) -> float:
        return float(listed_items.isin(self._log.item_ids[[burst.item for burst in bursts]]).mean())

    def _names(self, bursts: Sequence[Campaign]) -> str:
        """Name those whose items the lists hold most."""
        places = self._saved_lists.value_counts()
        described = sorted(self.described(bursts), key=lambda burst: -places.get(burst["item"], 0))
        names = [
            f"{burst.get('title', 'item ' + burst['item'])} from {burst['start'][:10]}"
            for burst in described[:_NAMED]
        ]
        prefix = "such as " if len(bursts) > _NAMED else ""
        return prefix + ", ".join(names)

    @cached_property
    def _saved_lists(self) -> pd.Series:
        return self._listed_items(self._saved)

    @cached_property
    def _lists_without_any(self) -> pd.Series:
        return self._lists_without([*self.ended, *self.running, *self._recurring])

    def _lists_without(self, bursts: Sequence[Campaign]) -> pd.Series:
        caused = caused_by(self._log, bursts)
        saved = self._saved
        set_aside = [saved.data.excluded_rows] if saved.data.excluded_rows else []
        raw = RawLog(self._log, set_aside).without(caused, "promoted")
        left_out = concatenate(raw.excluded_rows) if raw.excluded_rows else None
        data = saved.data.truncated_to(raw.log, left_out, saved.settings)
        experiment = replace(self._experiment, dataset=None).with_log(
            WeightedLog(data.with_split(data.split))
        )
        model = saved.description.user_class or saved.description.name
        return self._listed_items(
            experiment.with_settings(saved.user_settings).fit(
                model, saved.description.batch_only_settings
            )
        )

    def _listed_items(self, fit: Fit) -> pd.Series:
        settings = self._saved.settings
        users = np.random.default_rng(settings.seed).permutation(self._log.user_ids)[:_USERS]
        return lists_without_notices(Recommender(*fit.export()), users, settings.topk[0])["item"]


def _counted(bursts: Sequence[Campaign], singular: str, plural: str) -> str:
    return f"One {singular}" if len(bursts) == 1 else f"{len(bursts):,} {plural}"
