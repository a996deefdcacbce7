"""The winner of a comparison, and whether debiasing helped."""

from collections.abc import Sequence
from typing import Any

from recbole_dancer.audit.finding import Answer, Finding
from recbole_dancer.metrics.estimates import MIN_EFFECTIVE_ROWS
from recbole_dancer.metrics.names import display_name, parts, smaller_is_better
from recbole_dancer.studies.compare.contest import Contender

NEGLIGIBLE_GAIN = 0.01  # of the naive model's score

_EVIDENCE = {
    None: "ratings of randomly shown items",
    "logged": "the logged propensities",
    "NaiveBayes": "propensities learnt from the unbiased sample",
    "NaiveBayes+Pop": "propensities learnt from the unbiased sample",
}


def ranked(contenders: Sequence[Contender], metric: str) -> list[Contender]:
    """Those that finished, best on the validation rows first. A tie goes to the plainer loss."""
    sign = 1 if smaller_is_better(metric) else -1
    finished = [c for c in contenders if not c.error]
    return sorted(finished, key=lambda contender: sign * contender.valid.metrics[metric])


def winner(order: Sequence[Contender], metric: str, effective_rows: float) -> dict[str, Any]:
    """The best on validation rows, and the rivals that those rows cannot tell from it."""
    best = order[0]

    def is_level(rival: Contender) -> bool:
        if effective_rows < MIN_EFFECTIVE_ROWS or metric not in best.valid.estimates:
            return True
        _, interval = rival.valid.estimates[metric].minus(best.valid.estimates[metric])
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
        "model": best.model,
        "debias": best.debias,
        "clear": effective_rows >= MIN_EFFECTIVE_ROWS and not level,
        "level_with": level,
        "summary": summary,
    }


def debiasing_helps(order: Sequence[Contender], metric: str, weights: dict[str, Any]) -> Finding:
    """The best debiased contender against the same model trained naively, on the test rows.

    Both are chosen on validation rows. The effect is the gain as a share of the naive score.
    Weights estimated from the log alone settle nothing: where people choose what they like, a model
    can score better under them as its true error grows, and worse as it falls.
    """
    naive = {contender.model: contender for contender in order if contender.debias == "naive"}
    best_of_model: dict[str, Contender] = {}
    for contender in order:
        if contender.debias != "naive" and contender.model in naive:
            best_of_model.setdefault(contender.model, contender)
    if not best_of_model:
        return Finding.unclear("This needs a model trained both ways, as by --models TMF.")
    weighted = metric if parts(metric)[0] else f"snips{metric}"
    gains = {name: _gain(c, naive[name], weighted) for name, c in best_of_model.items()}
    model = next(iter(gains))
    if (own := gains.pop(model)) is None:
        return Finding.unclear(f"The test rows give no interval for {display_name(weighted)}.")
    gain, low, high = own
    answer, evidence = _judged(low, high, weights)
    summary = (
        f"{best_of_model[model].name}, the best debiased model, is {abs(gain):.1%} "
        f"{'better' if gain >= 0 else 'worse'} than naive {model} in {display_name(weighted)} "
        f"(gain {low:+.1%} to {high:+.1%}). {evidence}"
    )
    helped = [f"{name} ({g[0]:+.1%})" for name, g in gains.items() if g and g[1] > NEGLIGIBLE_GAIN]
    if helped and answer != "yes" and weights["effective_sample_size"] >= MIN_EFFECTIVE_ROWS:
        summary += f" By the same measure it does help weaker models: {', '.join(helped)}."
    return Finding(answer, gain, (low, high), summary)


def _gain(debiased: Contender, naive: Contender, metric: str) -> tuple[float, float, float] | None:
    """As a share of the naive score, with the ends of its interval."""
    base = naive.test.estimates.get(metric)
    if base is None or not base.value > 0:
        return None
    difference, interval = debiased.test.estimates[metric].minus(base)
    if interval is None:
        return None
    scale = (-1 if smaller_is_better(metric) else 1) / base.value
    low, high = sorted(scale * end for end in interval)
    return scale * difference, low, high


def _judged(low: float, high: float, weights: dict[str, Any]) -> tuple[Answer, str]:
    effective, model = weights["effective_sample_size"], weights["model"]
    evidence = _EVIDENCE.get(model, f"estimated propensities ({model})")
    text = f"This rests on {evidence}, with {effective:,.0f} effective rows"
    if effective < MIN_EFFECTIVE_ROWS:
        return "unclear", f"{text}: too few to settle it."
    if model not in _EVIDENCE:
        return "unclear", (
            f"{text}. They cannot see whether people choose what they like; logged propensities "
            "or a random sample would settle it."
        )
    if high <= NEGLIGIBLE_GAIN:
        return "no", f"{text}. A gain of over {NEGLIGIBLE_GAIN:.0%} is ruled out."
    return "yes" if low > NEGLIGIBLE_GAIN else "unclear", f"{text}."
