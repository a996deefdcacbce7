"""The winner of a comparison, and whether debiasing helped."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from typing_extensions import TypedDict

from recbole_dancer.dancer.losses import LOSSES, Loss, loss_named
from recbole_dancer.dancer.propensity.estimator import PropensityEstimator
from recbole_dancer.evaluation.findings.click_rate_lift import click_rate_finding
from recbole_dancer.evaluation.findings.finding import (
    Answer,
    Finding,
    data_factor_to_decide,
    more_data_advice,
)
from recbole_dancer.evaluation.findings.model_order import order_change_finding
from recbole_dancer.evaluation.intervals.estimates import MIN_EFFECTIVE_ROWS, MIN_USERS, Interval
from recbole_dancer.evaluation.intervals.significance import (
    holm_correction,
    is_tied_with_first,
    paired_p_value,
    widen_for_seeds,
)
from recbole_dancer.evaluation.metrics.names import (
    display_name,
    smaller_is_better,
    split_metric_name,
    unweighted_name,
)
from recbole_dancer.evaluation.scores import ModelEvaluation
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.experiments.tuning.comparison import Outcome
from recbole_dancer.experiments.tuning.search import Tuning
from recbole_dancer.notices import logger
from recbole_dancer.training.model_defaults import ModelRef

NEGLIGIBLE_GAIN = 0.01  # of the naive model's score

_FEWEST_RANDOM_ROWS = 500
_ONLY_ESTIMATED = (
    "Weights that were estimated from the log did not help by more than 1%. They cannot see "
    "whether people choose what they like, so logged propensities or an unbiased_sample might."
)


class OverSeeds(TypedDict):
    """Of one metric on the test rows."""

    mean: float | None
    std: float | None  # None for one seed
    p_value: float | None  # against the winner, corrected for the number of rivals
    values: list[float | None]


class Verdict(TypedDict):
    """The best model in validation, and the others that are level with it."""

    name: str
    model: str
    debias: str
    clear: bool
    level_with: list[str]
    summary: str


@dataclass(frozen=True)
class Standing:
    """A model that finished."""

    model: ModelRef
    loss: type[Loss]
    scores: ModelEvaluation
    tuning: Tuning
    seconds: float = 0.0
    runs: Sequence[ModelEvaluation] = ()  # one for each seed; `scores` is their mean

    @property
    def model_name(self) -> str:
        return describe_model(self.model).name

    @property
    def name(self) -> str:
        return f"{self.model_name} ({self.loss.name})"

    @property
    def note(self) -> str | None:
        best = self.tuning.best
        if self.tuning.behind:
            return f"it was not tuned, as it began clearly behind {self.tuning.behind}"
        if not (self.loss.weighted and best.get("weight_power") == 0):
            return None
        if not best.get("age_correction"):
            return "tuning turned its weights off"
        kept = (
            "mean rating at each age"
            if describe_model(self.model).uses_age
            else "overall mean rating"
        )
        return f"tuning turned its weights off, except to correct the {kept}"


@dataclass(frozen=True)
class Evidence:
    """What the test rows can show."""

    source: str
    effective_rows: float
    is_conclusive: bool  # whether it can see that people choose what they like
    rows: int = 0  # of the test
    is_later_choices: bool = False  # which are the truth about lists, and need no weights
    has_logged: bool = False  # propensities, beside later choices
    # What is said unless the evidence is conclusive.
    doubt: str = "Such weights cannot see whether people choose what they like."

    @classmethod
    def of(
        cls, estimator: PropensityEstimator | None, effective_rows: float, rows: int
    ) -> "Evidence":
        """Without an estimator, the test rows were shown at random."""
        if estimator is None:
            return cls("ratings of randomly shown items", effective_rows, True, rows)
        source = estimator.evidence or f"estimated propensities ({estimator.name})"
        return cls(source, effective_rows, estimator.evidence is not None, rows)

    @classmethod
    def of_later_choices(cls, rows: int, has_logged: bool) -> "Evidence":
        return cls("later choices", rows, True, rows, True, has_logged)


def ranked(outcomes: Sequence[Outcome[ModelEvaluation]], metric: str) -> list[Standing]:
    """Return those that finished, best on the validation rows first.

    A tie goes to the plainer loss, and then to the cheaper model.
    """
    sign = 1 if smaller_is_better(metric) else -1
    finished = [
        Standing(
            o.config.model,
            loss_named(o.config.fixed["debias"]),
            ModelEvaluation.mean_of(o.runs),
            o.tuning,
            o.seconds,
            o.runs,
        )
        for o in outcomes
        if not o.error
    ]

    def place(own: Standing) -> tuple[float, int, float, str]:
        score = sign * own.scores.valid.metrics[metric]
        return score, [*LOSSES].index(own.loss), describe_model(own.model).cost, own.name

    return sorted(finished, key=place)


def ranked_by_clicks(order: Sequence[Standing]) -> tuple[list[Standing], str] | None:
    """Return the models by their validation ClickRate, and its name, if that can choose one."""
    earned = [(own.scores.valid.click_rate, own) for own in order if own.scores.test.click_rate]
    rates = [(earnings, own) for earnings, own in earned if earnings]
    if len(rates) < len(order):
        return None
    rates.sort(key=lambda pair: -pair[0].rate.value)
    best = rates[0][0]
    finding = click_rate_finding(best)
    if finding.effect is None:
        logger.warning("The validation rows cannot choose by ClickRate. %s", finding.summary)
        return None
    return [own for _, own in rates], f"clickrate@{best.k}"


def winner(order: Sequence[Standing], metric: str, effective_rows: float) -> Verdict:
    """The best on validation rows, and the rivals that those rows cannot tell from it."""
    best = order[0]
    own = best.scores.valid.estimates.get(metric)

    level = [rival.name for rival in order[1:]]
    if effective_rows >= MIN_EFFECTIVE_ROWS and own and own.n_users >= MIN_USERS:
        estimates = [each.scores.valid.estimates[metric] for each in order]
        level = list(itertools.compress(level, is_tied_with_first(estimates)[1:]))
    summary = f"{best.name} has the best validation {display_name(metric)}"
    if effective_rows < MIN_EFFECTIVE_ROWS:
        rows = "effective rows" if split_metric_name(metric)[0] else "validation rows"
        summary += f", but {effective_rows:.0f} {rows} are too few to name a winner."
    elif level and own and own.n_users < MIN_USERS:
        summary += f", but {own.n_users} users are too few to name a winner."
    elif len(level) > 3:
        summary += f", but is not clearly ahead of {level[0]} or {len(level) - 1} others."
    elif level:
        summary += f", but is not clearly ahead of {_one_of(level)}."
    else:
        summary += ", clearly ahead of every other." if order[1:] else "."
    return {
        "name": best.name,
        "model": best.model_name,
        "debias": best.loss.name,
        "clear": effective_rows >= MIN_EFFECTIVE_ROWS and not level,
        "level_with": level,
        "summary": summary,
    }


def over_seeds(order: Sequence[Standing], effective_rows: float) -> list[dict[str, OverSeeds]]:
    """For each model, its test figures, and whether they differ from the first's.

    A metric gets no p-value without an interval over users, or with too few users or rows.
    """
    tables: list[dict[str, OverSeeds]] = [{} for _ in order]
    best = order[0].scores.test
    for metric in best.metrics:
        values = np.array([[run.test.metrics[metric] for run in each.runs] for each in order])
        p_values: list[float | None] = [None]
        for rival, own in zip(order[1:], values[1:], strict=True):
            estimate = rival.scores.test.estimates.get(metric)
            ends = estimate.minus(best.estimates[metric])[1] if estimate else None
            is_thin = bool(split_metric_name(metric)[0]) and effective_rows < MIN_EFFECTIVE_ROWS
            is_thin |= not estimate or estimate.n_users < MIN_USERS
            p_values.append(paired_p_value(own - values[0], ends) if ends and not is_thin else None)
        for table, own, p_value in zip(tables, values, holm_correction(p_values), strict=True):
            std = float(own.std(ddof=1)) * bool(np.ptp(own)) if len(own) > 1 else None
            table[metric] = {
                "mean": own.mean(),
                "std": std,
                "p_value": p_value,
                "values": own.tolist(),
            }
    return tables


def _one_of(names: Sequence[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} or {last}" if others else last


def debiasing_helps(
    order: Sequence[Standing], metric: str, evidence: Evidence, are_estimated: bool = False
) -> Finding:
    """The best debiased model against the same model trained naively, on the test rows.

    Both are chosen on validation rows. The effect is the gain as a share of the naive score.
    Weights estimated from the log alone settle nothing: where people choose what they like, a model
    can score better under them as its true error grows, and worse as it falls. Where the
    training weights `are_estimated` so, their failure does not rule out a gain from true ones.
    """
    naive = {config.model_name: config for config in order if not config.loss.weighted}
    best_of_model: dict[str, Standing] = {}
    for config in order:
        if config.loss.weighted and config.model_name in naive:
            best_of_model.setdefault(config.model_name, config)
    if not best_of_model:
        return Finding.inapplicable("This needs a model trained both ways, as by --models TMF.")
    plain = unweighted_name(metric)
    judged = plain if evidence.is_later_choices else metric if metric != plain else f"snips{plain}"
    gains = {name: _gain(c, naive[name], judged) for name, c in best_of_model.items()}
    model = next(iter(gains))
    if (own := gains.pop(model)) is None:
        return Finding.unclear(
            f"The test rows give no interval for {display_name(judged)}. That takes rows from "
            "several users, and a naive score above 0."
        )
    gain, low, high = own
    answer, grounds = _judged(low, high, evidence)
    if (
        answer != "unclear"
        and (users := naive[model].scores.test.estimates[judged].n_users) < MIN_USERS
    ):
        answer, grounds = "unclear", f"It rests on {users} users, which are too few."
    scores = [each.scores.valid.metrics[metric] for each in (best_of_model[model], naive[model])]
    if answer == "yes" and evidence.is_later_choices and scores[0] <= scores[1]:
        answer, grounds = "unclear", f"{grounds} But it was not ahead on the validation rows."
    if answer == "no" and are_estimated and not evidence.is_later_choices:
        answer, grounds = "unclear", _ONLY_ESTIMATED
    elif answer == "unclear":
        unweighted = _gain(best_of_model[model], naive[model], plain) or own
        grounds += " " + _remedy(gain, unweighted[1:], evidence, "@" in metric)
    best_debiased = next(config for config in order if config.loss.weighted)
    is_best = best_debiased is best_of_model[model]
    title = ", the best debiased model in validation," if is_best else ""
    summary = (
        f"{best_of_model[model].name}{title} is {abs(gain):.1%} "
        f"{'better' if gain >= 0 else 'worse'} than naive {model} in {display_name(judged)} "
        f"(95% interval of the gain {low:+.1%} to {high:+.1%}). {grounds}"
    )
    if evidence.has_logged and (
        logged := _gain(best_of_model[model], naive[model], f"snips{plain}")
    ):
        summary += (
            " Under the logged propensities the gain is {:+.1%} ({:+.1%} to {:+.1%}).".format(
                *logged
            )
        )
    if note := best_of_model[model].note:
        summary += f" Note that {note}."
    if not is_best:
        summary += (
            f" {best_debiased.name} is ahead of it in validation, but was not also trained "
            "naively, so this says nothing about that model."
        )
    helped = [f"{name} ({g[0]:+.1%})" for name, g in gains.items() if g and g[1] > NEGLIGIBLE_GAIN]
    if helped and answer != "yes" and evidence.effective_rows >= MIN_EFFECTIVE_ROWS:
        summary += f" By the same measure it does help weaker models: {', '.join(helped)}."
    return Finding(answer, gain, (low, high), summary)


def _gain(debiased: Standing, naive: Standing, metric: str) -> tuple[float, float, float] | None:
    """As a share of the naive score, with the ends of its interval."""
    base = naive.scores.test.estimates.get(metric)
    if base is None or not base.value > 0:
        return None
    difference, interval = debiased.scores.test.estimates[metric].minus(base)
    if interval is None:
        return None
    runs = zip(debiased.runs, naive.runs, strict=False)
    gaps = [
        own.test.estimates[metric].value - twin.test.estimates[metric].value for own, twin in runs
    ]
    interval = widen_for_seeds(difference, interval, np.array(gaps))
    scale = (-1 if smaller_is_better(metric) else 1) / base.value
    low, high = sorted(scale * end for end in interval)
    return scale * difference, low, high


def _judged(low: float, high: float, evidence: Evidence) -> tuple[Answer, str]:
    effective = evidence.effective_rows
    text = f"This rests on {evidence.source}, with {effective:,.0f} effective rows"
    if evidence.is_later_choices:
        text = (
            "This is about later choices, not about what users would like if shown everything: it "
            f"rests on {effective:,.0f} interactions after training"
        )
    if effective < MIN_EFFECTIVE_ROWS:
        return "unclear", f"{text}, which are too few."
    if not evidence.is_conclusive:
        return "unclear", f"{text}. {evidence.doubt}"
    if high <= NEGLIGIBLE_GAIN:
        return "no", f"{text}. A gain of over {NEGLIGIBLE_GAIN:.0%} is ruled out."
    return "yes" if low > NEGLIGIBLE_GAIN else "unclear", f"{text}."


def _remedy(gain: float, unweighted: Interval, evidence: Evidence, from_lists: bool) -> str:
    """Randomly shown rows need no weights, so the plain metric's spread says how many it takes."""
    if evidence.is_later_choices:
        least = 2 * MIN_EFFECTIVE_ROWS / evidence.rows
        return more_data_advice(
            gain, unweighted, NEGLIGIBLE_GAIN, "test interactions, over a longer period,", least
        )
    needed = evidence.rows * data_factor_to_decide(gain, unweighted, NEGLIGIBLE_GAIN)
    if evidence.is_conclusive:
        needed = max(needed, 2 * evidence.effective_rows)
    count = float(f"{max(needed, _FEWEST_RANDOM_ROWS):.1g}")
    sample = f"{'picks among' if from_lists else 'ratings of'} randomly shown items"
    other = (
        " So should a backtest, on a log with times in which users come back." if from_lists else ""
    )
    return f"About {count:,.0f} {sample} (--test, test_is_random=true) should settle it.{other}"


def order_depends_on_exposure(order: Sequence[Standing], evidence: Evidence) -> Finding:
    """Of the two leaders, and of the pairs that plain NDCG clearly orders on the test rows."""
    scores = {each.name: own for each in order if (own := each.scores.test.exposure)}
    views = {
        "in plain NDCG": {name: own.plain for name, own in scores.items()},
        "once exposure is taken out": {name: own.corrected for name, own in scores.items()},
    }
    gaps = {
        pair: scores[pair[0]].plain.minus(scores[pair[1]].plain)[1]
        for pair in combinations(scores, 2)
    }
    ordered = [pair for pair, ends in gaps.items() if ends and ends[0] * ends[1] > 0]
    first, leader = (max(own, key=lambda name: own[name].value) for own in views.values())
    if first != leader and not {(first, leader), (leader, first)} & {*ordered}:
        ordered.append((first, leader))
    finding = order_change_finding(views, "with and without exposure", "More test data", ordered)
    if not finding.applies:
        return finding
    if evidence.effective_rows < MIN_EFFECTIVE_ROWS:
        return Finding.unclear(
            f"Corrected for exposure, {evidence.effective_rows:.0f} effective rows are left. An "
            f"answer needs at least {MIN_EFFECTIVE_ROWS}, so hold out more rows."
        )
    summary = finding.summary if finding.answer != "no" else "No model loses a clear lead."
    caveat = " Exposure is estimated from popularity, so it includes some merit."
    summary = f"Corrected for exposure, {leader} scores highest on the test rows. {summary}"
    return replace(finding, summary=summary + caveat * (not evidence.is_conclusive))
