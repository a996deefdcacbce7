"""A run's result, for the terminal."""

from typing import Any

from tabulate import tabulate

from recbole_dancer.metrics.names import display_name
from recbole_dancer.results import RunSummary


def figure(value: float | None) -> str:
    return "" if value is None else f"{value:.4f}"


def span(interval: Any) -> str:
    return f"{figure(interval[0])} to {figure(interval[1])}" if interval else ""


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
    lines = [
        f"{result['model']} ({result['debias']}), {data['train_rows']:,} training rows and "
        f"{data['test_rows']:,} test rows, {data['split']} split",
        "",
        tabulate(rows, ["metric", "valid", "test", "test, 95% interval"], disable_numparse=True),
        "",
    ]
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
    if reweighting := weights.get("reweighting"):
        lines.append(
            f"Reweighted metrics correct {reweighting['target']}; over the whole log, item weights "
            f"take the divergence from {reweighting['divergence_before']:.3g} to "
            f"{reweighting['divergence_after']:.3g}. The held-out rows cover "
            f"{reweighting['reference_covered']:.0%} of the reference distribution; effective "
            f"sample {reweighting['held_out_effective_sample_size']:,.0f}."
        )
    if data["test_rows_unseen"]:
        lines.append(
            f"{data['test_rows_unseen']:,} test rows have a user or item unseen in training."
        )
    if unranked := data.get("test_rows_without_history"):
        lines.append(f"{unranked:,} test rows are a user's first, and a sequence model skips them.")
    lines += [f"Left out ({reason}): {count:,} rows." for reason, count in data["left_out"].items()]
    return "\n".join(lines).rstrip()
