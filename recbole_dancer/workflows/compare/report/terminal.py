"""A comparison as text for the terminal: in full, or as a digest of one screen."""

import re

from recbole_dancer.evaluation.metrics.names import display_name
from recbole_dancer.workflows.compare.findings.audit import PERIOD_FINDINGS
from recbole_dancer.workflows.compare.report.wording import (
    cold_start_sentence,
    has_tests_against_naive,
    other_click_metrics,
    predicts_clicks,
    protocol_phrase,
    refit_phrase,
    unweighted_metric,
)
from recbole_dancer.workflows.compare.summary import (
    ComparisonSummary,
    ModelSummary,
    TaskComparison,
)
from recbole_dancer.workflows.reports.headline import Headline
from recbole_dancer.workflows.reports.protocols import describe_live_gain, describe_staleness
from recbole_dancer.workflows.reports.questions import (
    Question,
    questions_answered_by,
    tipping_point_lines,
)
from recbole_dancer.workflows.reports.text import (
    format_figure,
    format_interval,
    format_table,
    ips_legend_lines,
    left_out_lines,
    wrap,
)

_BETWEEN_SENTENCES = re.compile(r"(?<=\.) (?=[A-Z])")


def digest(summary: ComparisonSummary) -> str:
    """Return one screen of text: each winner, and the first sentence of each finding."""
    lines = _digest_lines(summary, "model/")
    if "ranker" in summary:
        lines = [*_digest_lines(summary["ranker"], "ranker/"), "", *lines]
    return "\n".join(lines)


def _digest_lines(compared: TaskComparison, model_folder: str) -> list[str]:
    """Return the digest of one task, whose winner is saved in `model_folder`."""
    winner = compared["winner"]
    metric = compared["metric"]
    task = _task_name(compared)
    claim = Headline.from_summary(compared, winner["model"]).claim()
    lines = [
        wrap(
            f"{task}, {len(compared['models'])} models: {winner['summary']} It is saved in "
            f"{model_folder}. On the test rows it has {display_name(metric)} "
            f"{format_figure(compared['test'][metric])}: {claim}."
        )
    ]
    period_of_key = {key: period for period, key in PERIOD_FINDINGS.items()}
    finding_lines = []
    brief_answers = []  # A period gets a line of its own only if ratings vary with it.
    for question in questions_answered_by(compared["findings"]):
        answer = question.answer.upper()
        if question.key in period_of_key and question.answer != "yes":
            brief_answers.append(f"{period_of_key[question.key]} {answer}")
        else:
            finding_lines.append(f"{question.text}  {answer}. {_short_explanation(question)}")
    if brief_answers:
        finding_lines.append(f"Do ratings differ with other periods?  {', '.join(brief_answers)}.")
    lines += [wrap(line, indent=2, hanging_indent=4) for line in finding_lines]
    lines += tipping_point_lines(compared.get("tipping_point"), indent=2)
    return lines + _failure_lines(compared) + left_out_lines(compared["data"]["left_out"])


def _task_name(compared: TaskComparison) -> str:
    if compared["task"] == "ranking":
        return "Ranking"
    return "Click prediction" if predicts_clicks(compared) else "Rating prediction"


def _short_explanation(question: Question) -> str:
    """Return the first sentence of a finding, or more where that alone would mislead."""
    # An unclear answer on debiasing begins with a gain, and only then says why that proves nothing.
    needs_reason = question.key == "debiasing_helps" and question.answer == "unclear"
    n_sentences = 3 if needs_reason else 1
    return " ".join(_BETWEEN_SENTENCES.split(question.explanation)[:n_sentences])


def full_text(summary: ComparisonSummary, is_saved: bool) -> str:
    """Return each task's findings, its table of models and its winner."""
    lines = _task_lines(summary, "saved in model/" if is_saved else "the result's `model`")
    if "ranker" in summary:
        where = "saved in ranker/" if is_saved else "the result's `ranker`"
        lines += ["", "Ranking", "=======", *_task_lines(summary["ranker"], where)]
    return "\n".join(lines)


def _task_lines(compared: TaskComparison, where: str) -> list[str]:
    """Return the full text of one task. `where` says where its winner is, after "It is"."""
    lines = []
    for question in questions_answered_by(compared["findings"]):
        lines += question.terminal_lines()
    lines += tipping_point_lines(compared.get("tipping_point"))
    if lines:
        lines.append("")

    rows = [_table_row(compared, model) for model in compared["models"]]
    lines.append(wrap(f"{display_name(compared['metric'])} {protocol_phrase(compared)}."))
    lines.append(format_table([list(row.values()) for row in rows], headers=list(rows[0])))
    lines += ips_legend_lines([compared["metric"]])
    if _shows_p_values(compared):
        reference = compared.get("p_values_against") or "the first row"
        lines.append(
            f"p is for the difference from {reference}. All p-values have Holm's correction."
        )
    if cold_start := cold_start_sentence(compared):
        if compared["data"]["split"] == "time":
            cold_start += " To score them separately, in a backtest, leave out eval_args."
        lines.append(wrap(cold_start))
    lines += [f"{model['name']}: {model['note']}." for model in compared["models"] if model["note"]]
    lines += _failure_lines(compared)
    lines += left_out_lines(compared["data"]["left_out"])

    winner = compared["winner"]
    evidence = Headline.from_summary(compared, winner["model"]).evidence()
    saved = f"It is {where}, {refit_phrase(compared)}."
    lines += ["", wrap(f"{winner['summary']} {saved} {evidence}")]
    if "replay" in compared:
        replay = compared["replay"]
        lines += ["", wrap(f"{describe_live_gain(replay)} {describe_staleness(replay)}")]
    return lines


def _failure_lines(compared: TaskComparison) -> list[str]:
    return [f"{failure['name']} failed: {failure['error']}" for failure in compared["failed"]]


def _shows_p_values(compared: TaskComparison) -> bool:
    """Say whether the user asked for several seeds, or for a reference to test against."""
    over_seeds = compared["models"][0]["over_seeds"][compared["metric"]]
    return over_seeds["std"] is not None or bool(compared.get("p_values_against"))


def _format_p_value(p_value: float | None) -> str:
    return format_figure(p_value).replace("0.0000", "<0.0001")


def _table_row(compared: TaskComparison, model: ModelSummary) -> dict[str, str]:
    """Return one model's cells by column header. Every model of a task gets the same columns."""
    metric = compared["metric"]
    models = compared["models"]
    winner = models[0]
    row = {
        "model": model["name"],
        "valid": format_figure(model["valid"][metric]),
        "test": format_figure(model["test"][metric]),
        "95% interval": format_interval(model["intervals"]["test"].get(metric)),
    }
    over_seeds = model["over_seeds"][metric]
    if over_seeds["std"] is not None:
        row["seeds'\ndeviation"] = format_figure(over_seeds["std"])
    if _shows_p_values(compared):
        row["p"] = _format_p_value(over_seeds["p_value"])
        if has_tests_against_naive(compared):
            row["p against\nnaive"] = _format_p_value(over_seeds.get("p_value_against_naive"))
    unweighted = unweighted_metric(compared)
    if unweighted:
        row[f"plain {display_name(unweighted)}"] = format_figure(model["test"][unweighted])
    for click_metric in other_click_metrics(compared):
        row[display_name(click_metric)] = format_figure(model["test"][click_metric])
    if "exposure" in winner:
        row["corrected\nfor exposure"] = format_figure(model["exposure"]["corrected"]["value"])
    if "coverage" in winner:
        row["catalogue\ncovered"] = f"{model['coverage']:.1%}"
    if all("variety" in other for other in models):
        row["diversity"] = f"{model['variety']:.2f}"
        row["novelty"] = f"{model['novelty']:.1f}"
    if winner.get("new_users"):
        row["cold-start\nusers"] = format_figure(model["new_users"][metric])
    if any(other["random_split"] for other in models):
        row["random split"] = format_figure(model["random_split"].get(metric))
    return row
