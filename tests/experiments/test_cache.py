import pytest

from recbole_dancer.experiments.tuning.cache import ResultCache
from recbole_dancer.experiments.tuning.workers import Workers


def square(context, task):
    if task == context["fail_at"]:
        raise KeyboardInterrupt
    context["tasks"].append(task)
    return {"square": task**2}


def run(folder, study="a", fail_at=None):
    context = {"tasks": [], "fail_at": fail_at}
    outcomes = dict(
        ResultCache(Workers(), folder, study).run("Squares", square, context, [3, 1, 2], dict)
    )
    assert outcomes == {0: {"square": 9}, 1: {"square": 1}, 2: {"square": 4}}
    return context["tasks"]


def test_an_interrupted_study_does_only_what_is_left(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, fail_at=2)
    assert run(tmp_path) == [2]
    assert run(tmp_path) == []


def test_another_study_shares_nothing(tmp_path):
    run(tmp_path)
    assert run(tmp_path, study="b") == [3, 1, 2]


def test_a_damaged_entry_runs_again(tmp_path, caplog):
    caplog.set_level("INFO")
    run(tmp_path)
    next((tmp_path / ".finished").iterdir()).write_text('{"squ')
    assert len(run(tmp_path)) == 1
    assert "damaged" in caplog.text
