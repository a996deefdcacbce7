"""Advice names an option as its caller would type it: a flag, or a Python keyword."""

import ast
import pickle
import re
from pathlib import Path

import pytest

import recbole_dancer
from recbole_dancer import advice
from recbole_dancer.advice import command_line_advice, spell_for_caller
from recbole_dancer.errors import DancerError, LogError
from recbole_dancer.evaluation.findings.finding import Finding
from recbole_dancer.notices import logger, recorded_warnings

PACKAGE = Path(recbole_dancer.__file__).parent
# These are options of `fetch` and `reproduce`, which have no Python function, or appear in the
# command that `simulate` prints.
COMMAND_LINE_ONLY = {
    "mirror",
    "zip",
    "simulated",
    "authors_settings",
    "table",
    "test_is_random",
    "birth_field",
}


@pytest.mark.parametrize(
    ("written", "in_python"),
    [
        (
            "Name it with --user-column, or by position.",
            "Name it with user_column=, or by position.",
        ),
        ("--events names 'a', but the log's is 'b'.", "events= names 'a', but the log's is 'b'."),
        ("--events: view=x will not do.", "events: view=x will not do."),
        ("Pass --overwrite if it's so.", "Pass overwrite=True if it's so."),
        ("Pass --time-column none.", 'Pass time_column="none".'),
        (
            "Pass --date-order dmy or --date-order mdy.",
            'Pass date_order="dmy" or date_order="mdy".',
        ),
        ("Pass --encoding utf-16-le.", 'Pass encoding="utf-16-le".'),
        ("As in --columns user,item,-,rating.", 'As in columns="user,item,-,rating".'),
        ("Pass --missing-rating=99,-1.", 'Pass missing_rating="99,-1".'),
        ("Pass --missing-rating=-1. Or not.", "Pass missing_rating=-1. Or not."),
        (
            'Pass --event-column "order status" --events "paid".',
            'Pass event_column="order status", events="paid".',
        ),
        (
            "Pass --models Pop TMF:naive --windows=1, or",
            'Pass models=["Pop", "TMF:naive"], windows=1, or',
        ),
        ("Pass --models none.", "Pass models=[]."),
        ("Set --item_inter_num_interval='[5,inf)'.", "Set item_inter_num_interval='[5,inf)'."),
        ("Rate more (--test, as above).", "Rate more (test=, as above)."),
    ],
)
def test_an_option_becomes_a_keyword_only_in_python(written, in_python):
    assert spell_for_caller(written) == in_python
    assert spell_for_caller(in_python) == in_python
    with command_line_advice():
        assert spell_for_caller(written) == written


@pytest.mark.parametrize(
    "text",
    [
        "The header is 'use --log here'.",
        """The header is "it's --log".""",
        r"""The header is 'it\'s "--log" --out'.""",
        "The file runs/--out/a.csv is empty, as are --log.csv and my--log.",
        "The film Up --and Away has a burst.",
    ],
)
def test_a_users_text_is_not_rewritten(text):
    assert spell_for_caller(text) == text


def test_every_option_in_a_message_has_a_keyword():
    known = advice.SWITCHES | advice.OPTIONS_WITH_VALUES | COMMAND_LINE_ONLY
    for path in set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("cli/*.py")):
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.Constant) and node not in docstrings:
                for flag in re.findall(r"(?<![\w-])--([a-z][\w-]*\w)(?![\w-])", str(node.value)):
                    assert flag.replace("-", "_") in known, f"Add --{flag} of {path} to advice.py."


def test_an_errors_advice_works_in_python_and_on_the_command_line(ratings, dancer):
    log = ratings.rename(columns={"user": "--item-column"})
    with pytest.raises(DancerError) as refusal:
        recbole_dancer.fit("Avg", log=log)
    assert "user_column=" in str(refusal.value)
    assert "--user-column" not in f"{refusal.value} {refusal.value!r}"
    assert "'--item-column'" in str(refusal.value)
    recbole_dancer.fit("Avg", log=log, user_column="--item-column")

    log.to_csv("log.csv", index=False)
    printed = dancer("fit", "--model=Avg", "--log=log.csv", status=2).stderr
    assert "--user-column" in printed
    assert "user_column=" not in printed


def test_a_warning_is_shown_and_recorded_in_the_callers_spelling(ratings, dancer, caplog):
    log = ratings.assign(rating=ratings.rating.mask(ratings.index < 20))
    warnings = recbole_dancer.fit("Avg", log=log).summary["warnings"]
    assert any('task="ranking"' in warning for warning in warnings)
    assert 'task="ranking"' in caplog.text

    log.to_csv("log.csv", index=False)
    assert "--task=ranking" in dancer("fit", "--model=Avg", "--log=log.csv").stderr


def test_a_finding_is_in_the_callers_spelling():
    assert Finding.unclear("Pass --promotions auto.").summarise()["summary"] == (
        'Pass promotions="auto".'
    )


def test_a_worker_leaves_the_spelling_to_its_parent():
    with recorded_warnings(show=False) as warnings:
        logger.warning("Pass --tune.")
        error = pickle.loads(pickle.dumps(LogError(f"{LogError('Pass --force.')}")))
    assert warnings == ["Pass --tune."]
    assert str(error) == "Pass force=True."
    with command_line_advice():
        assert str(error) == "Pass --force."
