"""A run's result, for the terminal."""

import textwrap

from tabulate import tabulate

from recbole_dancer.durations import duration_in_words, parse_duration
from recbole_dancer.evaluation.metrics.names import display_name
from recbole_dancer.results import BacktestSummary, RunSummary, Weights
from recbole_dancer.workflows.reports.formats import (
    earnings_lines,
    figure,
    left_out_lines,
    legend_lines,
    span,
)
from recbole_dancer.workflows.reports.headline import beside_rival
from recbole_dancer.workflows.reports.replay import live_gain, replay_text, staleness


def backtest_text(backtest: BacktestSummary) -> str:
    tested = [window for window in backtest["windows"] if window["part"] == "test"]
    lists, horizon = sum(w["returning_users"] for w in tested), parse_duration(backtest["horizon"])
    return (
        f"in a backtest of {len(tested)} window{'s' * (len(tested) > 1)} of "
        f"{duration_in_words(horizon)}: "
        f"{lists:,} lists for returning users, {'with' if backtest['repeats'] else 'without'} "
        "items that they had before"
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
    if replay := result.get("replay"):
        tested_on = replay_text(replay)
    lines = [
        f"{result['model']} ({result['debias']}), {tested_on}",
        "",
        tabulate(rows, headers, disable_numparse=True),
        "",
        *legend_lines(result["test"] or result["valid"]),
        *([textwrap.fill(beside_rival(result, result["model"]), 100)] if backtest else []),
        *([textwrap.fill(f"{live_gain(replay)} {staleness(replay)}", 100)] if replay else []),
    ]
    lines += earnings_lines(result["model"], result)
    if exposure := result.get("exposure"):
        lines.append(
            f"Corrected for exposure, NDCG is {figure(exposure['corrected']['value'])}. SNIPS "
            "figures average over items and not over lists, so they are on another scale."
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
    if data["test_rows_unseen"] and not (backtest or replay):
        lines.append(
            f"{data['test_rows_unseen']:,} test rows have a user or item unseen in training."
        )
    if unranked := data.get("test_rows_without_history"):
        lines.append(f"{unranked:,} test rows are a user's first, and a sequence model skips them.")
    lines += left_out_lines(data["left_out"])
    return "\n".join(lines).rstrip()
