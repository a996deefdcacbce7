"""The winner of a comparison, and whether debiasing helped."""

from collections.abc import Sequence
from dataclasses import dataclass

from recbole_dancer.audit.finding import Finding
from recbole_dancer.debiasing.losses import Loss, loss_named
from recbole_dancer.metrics.estimates import MIN_EFFECTIVE_ROWS
from recbole_dancer.metrics.names import display_name, parts, smaller_is_better
from recbole_dancer.plugin.specs import ModelRef, spec_of
from recbole_dancer.propensity.estimator import PropensityEstimator
from recbole_dancer.results import Answer, Verdict
from recbole_dancer.studies.compare.benchmark import Tested
from recbole_dancer.training.contest import Outcome
from recbole_dancer.training.search import Tuning

NEGLIGIBLE_GAIN = 0.01  # of the naive model's score


@dataclass(frozen=True)
class Standing:
    """A contender that finished."""

    model: ModelRef
    loss: type[Loss]
    scores: Tested
    tuning: Tuning
    seconds: float = 0.0

    @property
    def model_name(self) -> str:
        return spec_of(self.model).name

    @property
    def name(self) -> str:
        """It says so where tuning turned the weights off."""
        best, note = self.tuning.best, ""
        if self.loss.weighted and best.get("weight_power") == 0:
            note = ", age correction only" if best.get("age_correction") else ", power 0"
        return f"{self.model_name} ({self.loss.name}{note})"


@dataclass(frozen=True)
class Evidence:
    """What the evaluation weights rest on."""

    source: str
    effective_rows: float
    is_conclusive: bool  # whether it can see that people choose what they like

    @classmethod
    def of(cls, estimator: PropensityEstimator | None, effective_rows: float) -> "Evidence":
        """Without an estimator, the test rows were shown at random."""
        if estimator is None:
            return cls("ratings of randomly shown items", effective_rows, True)
        source = estimator.evidence or f"estimated propensities ({estimator.name})"
        return cls(source, effective_rows, estimator.evidence is not None)


def ranked(outcomes: Sequence[Outcome[Tested]], metric: str) -> list[Standing]:
    """Those that finished, best on the validation rows first. A tie goes to the plainer loss."""
    sign = 1 if smaller_is_better(metric) else -1
    finished = [
        Standing(
            o.contender.model,
            loss_named(o.contender.fixed["debias"]),
            o.runs[0],
            o.tuning,
            o.seconds,
        )
        for o in outcomes
        if not o.error
    ]
    return sorted(finished, key=lambda contender: sign * contender.scores.valid.metrics[metric])


def winner(order: Sequence[Standing], metric: str, effective_rows: float) -> Verdict:
    """The best on validation rows, and the rivals that those rows cannot tell from it."""
    best = order[0]

    def is_level(rival: Standing) -> bool:
        if effective_rows < MIN_EFFECTIVE_ROWS or metric not in best.scores.valid.estimates:
            return True
        _, interval = rival.scores.valid.estimates[metric].minus(
            best.scores.valid.estimates[metric]
        )
        return interval is None or interval[0] <= 0 <= interval[1]

    level = [rival.name for rival in order[1:] if is_level(rival)]
    summary = f"{best.name} has the best validation {display_name(metric)}"
    if effective_rows < MIN_EFFECTIVE_ROWS:
        summary += f", but {effective_rows:.0f} effective rows are too few to name a winner."
    elif len(level) > 3:
        summary += f", but {len(level)} others are level with it on those rows."
    elif level:
        summary += f", and on those rows is level with {', '.join(level)}."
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


def debiasing_helps(order: Sequence[Standing], metric: str, evidence: Evidence) -> Finding:
    """The best debiased contender against the same model trained naively, on the test rows.

    Both are chosen on validation rows. The effect is the gain as a share of the naive score.
    Weights estimated from the log alone settle nothing: where people choose what they like, a model
    can score better under them as its true error grows, and worse as it falls.
    """
    naive = {contender.model_name: contender for contender in order if not contender.loss.weighted}
    best_of_model: dict[str, Standing] = {}
    for contender in order:
        if contender.loss.weighted and contender.model_name in naive:
            best_of_model.setdefault(contender.model_name, contender)
    if not best_of_model:
        return Finding.unclear("This needs a model trained both ways, as by --models TMF.")
    weighted = metric if parts(metric)[0] else f"snips{metric}"
    gains = {name: _gain(c, naive[name], weighted) for name, c in best_of_model.items()}
    model = next(iter(gains))
    if (own := gains.pop(model)) is None:
        return Finding.unclear(f"The test rows give no interval for {display_name(weighted)}.")
    gain, low, high = own
    answer, grounds = _judged(low, high, evidence)
    summary = (
        f"{best_of_model[model].name}, the best debiased model, is {abs(gain):.1%} "
        f"{'better' if gain >= 0 else 'worse'} than naive {model} in {display_name(weighted)} "
        f"(gain {low:+.1%} to {high:+.1%}). {grounds}"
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
    scale = (-1 if smaller_is_better(metric) else 1) / base.value
    low, high = sorted(scale * end for end in interval)
    return scale * difference, low, high


def _judged(low: float, high: float, evidence: Evidence) -> tuple[Answer, str]:
    effective = evidence.effective_rows
    text = f"This rests on {evidence.source}, with {effective:,.0f} effective rows"
    if effective < MIN_EFFECTIVE_ROWS:
        return "unclear", f"{text}: too few to settle it."
    if not evidence.is_conclusive:
        return "unclear", (
            f"{text}. They cannot see whether people choose what they like; logged propensities "
            "or a random sample would settle it."
        )
    if high <= NEGLIGIBLE_GAIN:
        return "no", f"{text}. A gain of over {NEGLIGIBLE_GAIN:.0%} is ruled out."
    return "yes" if low > NEGLIGIBLE_GAIN else "unclear", f"{text}."
