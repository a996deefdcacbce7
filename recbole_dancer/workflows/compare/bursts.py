"""Whether bursts that have ended, as promotions do, still shape the saved model's lists."""

from dataclasses import replace

import numpy as np

from recbole_dancer.data.campaigns import ended_campaigns, first_of_each_pair
from recbole_dancer.data.log import concatenate
from recbole_dancer.data.splits import Part
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.findings.finding import Finding
from recbole_dancer.io.reading import RawLog
from recbole_dancer.loading.promotions import caused_by
from recbole_dancer.propensity.selection import Selection
from recbole_dancer.results import CampaignSummary
from recbole_dancer.serving.recommender import lists_without_notices
from recbole_dancer.training.fit import Fit
from recbole_dancer.workflows.summary import describe_campaign

_USERS, _NAMED = 1000, 3
_NEGLIGIBLE = 0.02  # of the places in the lists


def ended_bursts(
    main: Experiment, saved: Fit, titles: dict[str, str]
) -> tuple[Finding, list[CampaignSummary]] | None:
    """Fit the saved model again without the bursts' excess, and compare the two models' lists."""
    data, settings = saved.data, saved.settings
    if data.log.time is None or settings.promotions or data.shown:
        return None
    if not (bursts := ended_campaigns(first_of_each_pair(data.log))):
        return None
    caused = caused_by(data.log, bursts)
    raw = RawLog(data.log, [data.set_aside] if data.set_aside else []).without(caused, "promoted")
    calm = data.cut_short(raw.log, concatenate(raw.set_aside) if raw.set_aside else None, settings)
    model = saved.spec.users_class or saved.spec.name
    refit = (
        replace(main, dataset=None)
        .on(Selection(calm.under(calm.split)))
        .fit(model, {**saved.given, **saved.spec.ahead_only})
    )

    described = [describe_campaign(burst, data.log, titles) for burst in bursts]
    users = np.random.default_rng(settings.seed).permutation(calm.log.user_ids)[:_USERS]
    items = [own["item"] for own in described]
    shares = [
        lists_without_notices(fit.recommender(), users, settings.topk[0])["item"].isin(items).mean()
        for fit in (saved, refit)
    ]
    names = ", ".join(
        f"{own.get('title', own['item'])} from {own['start'][:10]}" for own in described[:_NAMED]
    )
    tested = np.mean(caused[main.data.split.part == Part.TEST])
    gap = float(shares[0] - shares[1])
    summary = (
        f"{len(bursts):,} burst{'s' * (len(bursts) > 1)} came and went, such as {names}. Those "
        f"items fill {shares[0]:.1%} of the saved model's lists, and {shares[1]:.1%} with "
        f"--promotions auto, which leaves out {caused.sum():,} picks and {tested:.1%} of the test."
    )
    matters = abs(gap) > _NEGLIGIBLE
    remedy = " If they were promotions, pass that option, or name them in a file."
    return Finding("yes" if matters else "no", gap, None, summary + remedy * matters), described
