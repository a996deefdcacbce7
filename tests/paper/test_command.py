"""A small version of the whole study, through the command line."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml
from click.testing import CliRunner

from recbole_dancer.cli.main import cli
from recbole_dancer.experiments.tuning import comparison
from recbole_dancer.paper.ratings import SOLVER_SETTINGS

CONFIGS = Path(__file__).parents[2] / "configs" / "paper"
QUICK = ("--seeds=2", "--trials=2", "--epochs=3", "--embedding_size=4", "--threads=1")
TITLE = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def study(ratings, ratings_file, tmp_path_factory):
    """Run the study, and return its arguments, its folder and the printed text."""
    folder = tmp_path_factory.mktemp("study")
    titles = pd.DataFrame({"item": ratings["item"].unique(), "title": TITLE})
    titles.to_csv(folder / "titles.csv", index=False)
    arguments = ["reproduce", f"--log={ratings_file}", f"--items={folder / 'titles.csv'}", *QUICK]
    done = CliRunner().invoke(cli, [*arguments, f"--out={folder / 'out'}"], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return arguments, folder / "out", done.stdout


def result_in(folder):
    return json.loads((Path(folder) / "result.json").read_bytes())


@pytest.mark.slow
def test_every_published_figure_has_ours_beside_it(study):
    _, out, printed = study
    for number, splits, n_published in [
        (1, {"random", "time"}, 32),
        (2, {"random"}, 42),
        (3, {"simulated"}, 24),
        (4, {"simulated"}, 9),
    ]:
        table = pd.read_csv(out / f"table{number}.csv")
        assert list(table) == ["method", "split", "metric", "mean", "std", "paper"]
        assert set(table["split"]) == splits and table["paper"].count() == n_published
        assert (table["mean"] > 0).all() and (table["std"].dropna() > 0).any()
        assert not table.duplicated(["method", "split", "metric"]).any()
        for text in (printed, *((out / n).read_text() for n in ("tables.md", "tables.tex"))):
            assert all(f"{mean:.4f}" in text for mean in table["mean"])
    assert "for other data" in printed


def test_all_methods_get_the_same_budget(study):
    for label, experiment in result_in(study[1])["experiments"].items():
        budgets = {len(trials) for trials in experiment["trials"].values()}
        assert budgets == {1 if label.startswith("Observations") else 2}


def test_the_page_has_five_figures_and_shows_titles_as_text(study):
    page = (study[1] / "report.html").read_text(encoding="utf-8")
    assert all(f"Figure {n}." in page for n in range(1, 6))
    assert TITLE not in page and "&lt;script&gt;alert(1)" in page


def test_it_resumes_to_the_same_result(study, dancer, monkeypatch):
    arguments, out, printed = study
    shutil.copytree(out / ".finished", "again/.finished")
    for lost in sorted(Path("again/.finished").iterdir())[:8]:
        lost.unlink()
    repeated = []

    def recording(task):
        def run(*task_arguments):
            repeated.append(task)
            return task(*task_arguments)

        return run

    for name in ("_tune", "_test"):
        monkeypatch.setattr(comparison, name, recording(getattr(comparison, name)))
    assert dancer(*arguments, "--out=again").stdout == printed
    assert len(repeated) == 8


def test_changed_ratings_are_not_answered_from_finished_tasks(study, dancer, ratings):
    shutil.copytree(study[1] / ".finished", "again/.finished")
    ratings.assign(rating=2 * ratings["rating"]).to_csv("doubled.csv", index=False)
    done = dancer("reproduce", "--log=doubled.csv", *QUICK, "--table=4", "--out=again")
    assert "done before" not in done.stderr
    assert {path.name for path in Path("again").glob("table?.csv")} == {"table4.csv"}


def test_adam_follows_the_config_and_leaves_a_given_key_alone(dancer, ratings_file):
    recipe = yaml.safe_load((CONFIGS / "adam.yaml").read_bytes())
    assert SOLVER_SETTINGS["adam"].items() <= recipe.items()
    dancer(
        *("reproduce", "--log", ratings_file, *QUICK, "--seeds=1", "--table=3", "--out=adam"),
        *("--config_files", CONFIGS / "adam.yaml", "--reg_weight=2"),
    )
    searches = result_in("adam")["experiments"]["Simulated ratings"]["trials"]
    assert len(searches) == 6
    trials = [trial for search in searches.values() for trial in search]
    assert all(list(trial["settings"]) == ["learning_rate"] for trial in trials)


@pytest.mark.parametrize(
    ("without", "argument", "message"),
    [
        ("timestamp", "--seeds=1", "has no times"),
        ("rating", "--seeds=1", "has no ratings"),
        ([], "--debias=naive", "protocol sets debias"),
        ([], "--solver=adamm", "Did you mean 'adam'"),
        ([], "--table=5", "--table"),
    ],
)
def test_what_cannot_work_is_refused(dancer, ratings, without, argument, message):
    ratings.drop(columns=without).to_csv("log.csv", index=False)
    assert message in dancer("reproduce", "--log=log.csv", argument, "--out=o", status=2).stderr
    assert not Path("o").exists()
