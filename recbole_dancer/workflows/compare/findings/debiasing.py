"""The finding `debiasing_helps`: whether a model is better with a debiased loss than without."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from recbole_dancer.evaluation.findings.finding import (
    Answer,
    Finding,
    data_factor_to_decide,
    more_data_advice,
)
from recbole_dancer.evaluation.intervals.estimates import MIN_EFFECTIVE_ROWS, MIN_USERS, Interval
from recbole_dancer.evaluation.metrics.names import display_name, smaller_is_better, unweighted_name
from recbole_dancer.workflows.compare.findings.evidence import Evidence
from recbole_dancer.workflows.compare.leaderboard import ModelResult, naive_results_by_model

NEGLIGIBLE_GAIN = 0.01  # as a share of the naive model's score

_MIN_RANDOM_SAMPLE = 500  # The advice never asks for fewer randomly shown rows than this.
_ADD_SEEDS = "The variation between seeds widens this interval, so add more seeds."
_ESTIMATES_PROVE_NOTHING = (
    "Weights that were estimated from the log did not help by more than 1%. They cannot correct "
    "for users choosing the items that they like, so logged propensities or an unbiased_sample "
    "might help more."
)


class _Gain(NamedTuple):
    """An improvement as a share of the naive model's score, with its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def interval(self) -> Interval:
        return self.low, self.high

    @property
    def margin(self) -> float:
        return (self.high - self.low) / 2


class _Pair(NamedTuple):
    """One model under its best debiased loss, and under the naive loss."""

    debiased: ModelResult
    naive: ModelResult

    def gain(self, metric: str, covers_seeds: bool = True) -> _Gain | None:
        """Return the debiased model's relative gain on a test metric, if that has an interval."""
        naive_score = self.naive.scores.test.estimates.get(metric)
        if naive_score is None or not naive_score.value > 0:
            return None
        debiased_score = self.debiased.scores.test.estimates[metric]
        if not covers_seeds:
            naive_score = naive_score.without_seeds()
            debiased_score = debiased_score.without_seeds()
        difference, interval = debiased_score.minus(naive_score)
        if interval is None:
            return None
        change = difference / naive_score.value
        # No score or error can fall by more than all of it, however wide the interval is.
        low, high = (max(end / naive_score.value, -1.0) for end in interval)
        if smaller_is_better(metric):
            return _Gain(-change, -high, -low)
        return _Gain(change, low, high)


def debiasing_helps(
    results: Sequence[ModelResult],
    valid_metric: str,
    evidence: Evidence,
    trained_on_estimates: bool = False,
) -> Finding:
    """Say whether the best debiased model beats the same model trained naively, on the test rows.

    `results` are in order of their validation score, best first. The effect is the gain as a share
    of the naive score. Test weights that were estimated from the log alone settle nothing: where
    people choose what they like, a model can score better under them as its true error grows.
    `trained_on_estimates` says that the training weights were estimated in that way, so that their
    failure does not rule out a gain from true ones.
    """
    pairs = _pair_with_naive(results)
    if not pairs:
        return Finding.inapplicable(
            "This needs a model trained both ways, with and without debiasing, as by --models TMF."
        )
    pair = pairs[0]
    metric = _test_metric(valid_metric, evidence)
    if metric not in pair.naive.scores.test.metrics:
        return Finding.unclear(
            f"This question is judged by {display_name(metric)}, which was not computed. Add it to "
            "the setting `metrics`."
        )
    gain = pair.gain(metric)
    if gain is None:
        return Finding.unclear(
            f"The test rows give no interval for {display_name(metric)}. That takes rows from "
            "several users, and a naive score above 0."
        )

    answer, grounds = _judge_pair(pair, gain, valid_metric, evidence)
    if answer == "no" and trained_on_estimates and not evidence.is_future:
        answer = "unclear"
        grounds = _ESTIMATES_PROVE_NOTHING
    elif answer == "unclear":
        grounds += " " + _advise(pair, gain, valid_metric, evidence)

    best_debiased = next(result for result in results if result.loss.weighted)
    sentences = [
        _describe_gain(pair, gain, metric, is_best=pair.debiased is best_debiased),
        grounds,
        *_caveats(pair, best_debiased, valid_metric, evidence),
    ]
    if answer != "yes" and evidence.effective_rows >= MIN_EFFECTIVE_ROWS:
        helped = _name_helped_models(pairs[1:], metric)
        if helped:
            sentences.append(f"By the same measure, debiasing does help weaker models: {helped}.")
    return Finding(answer, gain.value, gain.interval, " ".join(sentences))


def judged_pair(results: Sequence[ModelResult]) -> Sequence[ModelResult]:
    """Return the two results that `debiasing_helps` compares, or without such the two best."""
    pairs = _pair_with_naive(results)
    return pairs[0] if pairs else results[:2]


def _pair_with_naive(results: Sequence[ModelResult]) -> list[_Pair]:
    """Pair each model's first debiased result with its naive one, keeping the results' order."""
    naive_results = naive_results_by_model(results)
    pairs: dict[str, _Pair] = {}
    for result in results:
        name = result.model_name
        if result.loss.weighted and name in naive_results:
            pairs.setdefault(name, _Pair(result, naive_results[name]))
    return list(pairs.values())


def _test_metric(valid_metric: str, evidence: Evidence) -> str:
    """Return the form of the metric that judges debiasing: plain after a cutoff, else weighted."""
    plain_metric = unweighted_name(valid_metric)
    if evidence.is_future:
        return plain_metric
    is_weighted = valid_metric != plain_metric
    return valid_metric if is_weighted else f"snips{plain_metric}"


def _leads_in_validation(pair: _Pair, ranking_metric: str) -> bool:
    """Say whether the debiased model has a higher validation score than the naive one."""
    debiased_score = pair.debiased.scores.valid.metrics[ranking_metric]
    return debiased_score > pair.naive.scores.valid.metrics[ranking_metric]


def _judge_pair(
    pair: _Pair, gain: _Gain, valid_metric: str, evidence: Evidence
) -> tuple[Answer, str]:
    """Judge a pair's gain. That takes enough users, and after a cutoff a lead in validation."""
    answer, grounds = _judge_gain(gain, evidence)
    n_users = pair.naive.scores.test.estimates[_test_metric(valid_metric, evidence)].n_users
    if answer != "unclear" and n_users < MIN_USERS:
        return "unclear", f"It rests on {n_users} users, which are too few."
    if answer == "yes" and evidence.is_future and not _leads_in_validation(pair, valid_metric):
        return "unclear", f"{grounds} But it was not ahead on the validation rows."
    return answer, grounds


def _judge_gain(gain: _Gain, evidence: Evidence) -> tuple[Answer, str]:
    """Say whether a gain is more than negligible, and give the grounds as text for the report."""
    n_rows = evidence.effective_rows
    if evidence.is_future:
        grounds = (
            "This is about what users did next, not about what they would like if shown "
            f"everything. It rests on {n_rows:,.0f} test interactions"
        )
    else:
        grounds = f"This rests on {evidence.source}, with {n_rows:,.0f} effective rows"
    if n_rows < MIN_EFFECTIVE_ROWS:
        return "unclear", f"{grounds}, which are too few."
    if not evidence.is_conclusive:
        return "unclear", f"{grounds}. {evidence.doubt}"
    if gain.high <= NEGLIGIBLE_GAIN:
        return "no", f"{grounds}. A gain of over {NEGLIGIBLE_GAIN:.0%} is ruled out."
    if gain.low > NEGLIGIBLE_GAIN:
        return "yes", f"{grounds}."
    return "unclear", f"{grounds}."


def _advise(pair: _Pair, gain: _Gain, valid_metric: str, evidence: Evidence) -> str:
    """Return advice on what would settle an unclear gain: more seeds, more test data, or both."""
    without_seeds = pair.gain(_test_metric(valid_metric, evidence), covers_seeds=False) or gain
    answer_without_seeds, _ = _judge_pair(pair, without_seeds, valid_metric, evidence)
    if answer_without_seeds != "unclear":
        return _ADD_SEEDS

    # The rows that are advised need no weights, so the plain metric's spread sizes them.
    plain_gain = pair.gain(unweighted_name(valid_metric), covers_seeds=False) or without_seeds
    is_ranking = "@" in valid_metric
    advice = _advise_more_data(gain.value, plain_gain.interval, evidence, is_ranking)
    return f"{_ADD_SEEDS} {advice}" if _seeds_outlast_data(gain, without_seeds) else advice


def _seeds_outlast_data(gain: _Gain, without_seeds: _Gain) -> bool:
    """Say whether the seeds' part of the margin, which no data shrinks, could keep a gain open."""
    seed_margin = math.sqrt(max(gain.margin**2 - without_seeds.margin**2, 0))
    distance = max(abs(gain.value - NEGLIGIBLE_GAIN), NEGLIGIBLE_GAIN)
    return seed_margin > distance / 2


def _advise_more_data(gain: float, interval: Interval, evidence: Evidence, is_ranking: bool) -> str:
    """Return advice on how much test data, and of what kind, would settle an unclear gain."""
    if evidence.is_future:
        min_factor = 2 * MIN_EFFECTIVE_ROWS / evidence.n_rows
        data_phrase = "test interactions, over a longer period,"
        return more_data_advice(gain, interval, NEGLIGIBLE_GAIN, data_phrase, min_factor)

    n_needed = evidence.n_rows * data_factor_to_decide(gain, interval, NEGLIGIBLE_GAIN)
    if evidence.is_conclusive:
        n_needed = max(n_needed, 2 * evidence.effective_rows)
    n_needed = max(n_needed, _MIN_RANDOM_SAMPLE)
    rounded = float(f"{n_needed:.1g}")  # to one significant digit
    rows = "positive interactions with" if is_ranking else "ratings of"
    advice = (
        f"About {rounded:,.0f} {rows} randomly shown items (--test, test_is_random=true) should "
        "settle it."
    )
    if is_ranking:
        advice += " So should a backtest, on a log with times in which users come back."
    return advice


def _describe_gain(pair: _Pair, gain: _Gain, metric: str, is_best: bool) -> str:
    """Return a sentence on how much better or worse the debiased model is than the naive one."""
    subject = pair.debiased.name
    if is_best:
        subject += ", the best debiased model in validation,"
    direction = "better" if gain.value >= 0 else "worse"
    return (
        f"{subject} is {abs(gain.value):.1%} {direction} than naive {pair.naive.model_name} in "
        f"{display_name(metric)} "
        f"(95% interval of the gain {gain.low:+z.1%} to {gain.high:+z.1%})."
    )


def _caveats(
    pair: _Pair, best_debiased: ModelResult, valid_metric: str, evidence: Evidence
) -> list[str]:
    """Return any sentences that a reader needs so as not to misread the pair's gain."""
    sentences = []
    if evidence.has_logged_propensities:
        gain = pair.gain(f"snips{unweighted_name(valid_metric)}")
        if gain is not None:
            sentences.append(
                f"Under the logged propensities the gain is {gain.value:+z.1%} "
                f"({gain.low:+z.1%} to {gain.high:+z.1%})."
            )
    if pair.debiased.tuning_note:
        sentences.append(f"Note that {pair.debiased.tuning_note}.")
    if pair.debiased is not best_debiased:
        sentences.append(
            f"{best_debiased.name} is ahead of it in validation, but was not also trained "
            "naively, so this says nothing about that model."
        )
    return sentences


def _name_helped_models(pairs: Sequence[_Pair], metric: str) -> str:
    """List the models that clearly gain from debiasing, as in "MF (+3.1%), TTF (+2.0%)"."""
    names = []
    for pair in pairs:
        gain = pair.gain(metric)
        if gain is not None and gain.low > NEGLIGIBLE_GAIN:
            names.append(f"{pair.naive.model_name} ({gain.value:+z.1%})")
    return ", ".join(names)
