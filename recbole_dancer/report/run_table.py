"""A run's result, for the terminal."""

from collections.abc import Iterable, Mapping
from typing import Any

from tabulate import tabulate

from recbole_dancer.durations import in_words, seconds_in
from recbole_dancer.evaluation.names import display_name, parts
from recbole_dancer.results import BacktestSummary, RunSummary, Weights


def figure(value: float | None) -> str:
    return "" if value is None else f"{value:.4f}"


def span(interval: Any) -> str:
    return f"{figure(interval[0])} to {figure(interval[1])}" if interval else ""


def legend_lines(metrics: Iterable[str]) -> list[str]:
    is_weighted = any("IPS" in parts(metric)[0] for metric in metrics)
    return [
        "In a metric with IPS in its name, a row counts for more the less likely it was to be in "
        "the log."
    ] * is_weighted


def left_out_lines(left_out: Mapping[str, int]) -> list[str]:
    labels = {"repeated_in_period": "Merged with a later row of their pair"}
    return [
        f"{labels.get(why, 'Left out')} ({why}): {n:,} row{'s' * (n > 1)}."
        for why, n in left_out.items()
    ]


def backtest_text(backtest: BacktestSummary) -> str:
    tested = [window for window in backtest["windows"] if window["part"] == "test"]
    lists, horizon = sum(w["returning_users"] for w in tested), seconds_in(backtest["horizon"])
    return (
        f"in a backtest of {len(tested)} window{'s' * (len(tested) > 1)} of {in_words(horizon)}: "
        f"{lists:,} lists for returning users, {'with' if backtest['repeats'] else 'without'} "
        "items that they had before"
    )


def lift_text(backtest: BacktestSummary, model: str) -> str:
    lift, metric = backtest["lift"], display_name(backtest["metric"])
    if lift is None:
        return "Recent popularity has no hit in the test windows, so there is no lift to state."
    if lift["value"] == 0:
        return "In the test windows, its lift over recent popularity is 0."
    ends = (
        " (95% interval {:+.0%} to {:+.0%})".format(*lift["interval"]) if lift["interval"] else ""
    )
    return (
        f"In the test windows, {model} scores {abs(lift['value']):.0%} "
        f"{'higher' if lift['value'] > 0 else 'lower'} in {metric} than recent popularity{ends}."
    )


def weight_lines(weights: Weights) -> list[str]:
    lines = []
    for purpose, own in (
        ("Training", weights["training"]),
        ("Evaluation", weights.get("evaluation")),
    ):
        if own and own["model"]:
            fit = (
                f", NLL {own['nll']:.4f}, perplexity {own['perplexity']:.4f}"
                if "nll" in own
                else ""
            )
            power = f" to the power {own['power']:g}" if "power" in own else ""
            lines.append(
                f"{purpose} weights: {own['model']}{power}{fit}; effective sample "
                f"{own['effective_sample_size']:,.0f} of {own['rows']:,} rows."
            )
            if size := own.get("factors_effective_sample_size"):
                lines[-1] += f" That is for the age offsets; tempered for the factors, {size:,.0f}."
    return lines


def run_table(result: RunSummary) -> str:
    data, weights = result["data"], result["weights"]
    intervals = result["intervals"].get("test", {})
    rows = [
        [
            display_name(name),
            figure(result["valid"].get(name)),
            figure(result["test"].get(name)),
            span(intervals.get(name)),
        ]
        for name in result["test"] or result["valid"]
    ]
    headers = ["metric", "valid", "test", "test, 95% interval"]
    tested_on = (
        f"{data['train_rows']:,} training rows and {data['test_rows']:,} test rows, "
        f"{data['split']} split"
    )
    if new_users := result.get("new_users"):
        headers.append("new users")
        rows = [[*row, figure(value)] for row, value in zip(rows, new_users.values(), strict=True)]
    if backtest := result.get("backtest"):
        tested_on = backtest_text(backtest)
    lines = [
        f"{result['model']} ({result['debias']}), {tested_on}",
        "",
        tabulate(rows, headers, disable_numparse=True),
        "",
        *legend_lines(result["test"] or result["valid"]),
        *([lift_text(backtest, result["model"])] if backtest else []),
    ]
    if exposure := result.get("exposure"):
        lines.append(
            f"Without exposure, NDCG is {figure(exposure['corrected']['value'])}. SNIPS figures "
            "average over items and not over lists, so they are on another scale."
        )
    lines += weight_lines(weights)
    if reweighting := weights.get("reweighting"):
        lines.append(
            f"Reweighted metrics correct {reweighting['target']}; over the whole log, item weights "
            f"take the divergence from {reweighting['divergence_before']:.3g} to "
            f"{reweighting['divergence_after']:.3g}. The held-out rows cover "
            f"{reweighting['reference_covered']:.0%} of the reference distribution; effective "
            f"sample {reweighting['held_out_effective_sample_size']:,.0f}."
        )
    if data["test_rows_unseen"] and not backtest:
        lines.append(
            f"{data['test_rows_unseen']:,} test rows have a user or item unseen in training."
        )
    if unranked := data.get("test_rows_without_history"):
        lines.append(f"{unranked:,} test rows are a user's first, and a sequence model skips them.")
    lines += left_out_lines(data["left_out"])
    return "\n".join(lines).rstrip()
