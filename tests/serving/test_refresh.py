import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import recbole_dancer

STORED = Path(__file__).parents[1] / "stored"


def test_fit_trains_on_every_row(dancer, ratings, ratings_file):
    dancer("fit", "--log", ratings_file, "--model", "Avg", "--out", "o")
    result = json.loads(Path("o/result.json").read_bytes())
    assert result["data"]["train_rows"] == 3000 and "test" not in result
    predicted = recbole_dancer.load("o").predict(ratings).prediction
    assert predicted.tolist() == pytest.approx(
        ratings.groupby("item").rating.transform("mean"), abs=1e-5
    )


@pytest.mark.slow
@pytest.mark.parametrize("model", ["ItemKNN", "MF:dancer", "BPR"])
def test_like_trains_a_comparisons_winner_again(model, ratings):
    quick = {"windows": 1, "epochs": 4} if model == "BPR" else {}
    winner = recbole_dancer.compare(log=ratings, models=[model], out="o", **quick).model
    again = recbole_dancer.fit(like="o/model", log=ratings).model
    pd.testing.assert_frame_equal(again.recommend(), winner.recommend(), atol=1e-5)


def test_like_keeps_the_events_the_catalogue_and_the_rule_for_repeats(ratings):
    log = ratings.assign(event=["view", "buy", "share"] * 1000)
    catalogue = pd.DataFrame({"item": log["item"].unique(), "title": "A thing"})
    first = {
        "events": "view,buy=9",
        "rating_column": "none",
        "catalogue": catalogue,
        "repeatable": True,
    }
    recbole_dancer.fit("BuyAgain", log=log[:2000], **first, out="live")
    recbole_dancer.fit(like="live/model", log=log, out="live", overwrite=True)
    expected = recbole_dancer.fit("BuyAgain", log=log, **first).model.recommend()
    pd.testing.assert_frame_equal(recbole_dancer.load("live").recommend(), expected)


def test_like_keeps_column_names(ratings):
    log = ratings.rename(columns={"timestamp": "when", "rating": "units"})
    first = recbole_dancer.fit(
        "BuyAgain", log=log, time_column="when", quantity_column="units", repeatable=True, out="o"
    )
    pd.testing.assert_frame_equal(
        recbole_dancer.fit(like="o", log=log).model.recommend(), first.model.recommend()
    )


def test_a_log_with_few_ratings_gets_a_ranker_of_all_its_rows(ratings):
    result = recbole_dancer.fit(log=ratings.assign(rating=ratings.rating[:90]))
    assert (result.model.name, result.summary["data"]["rows"]) == ("DancerRank", 3000)


def test_like_says_what_to_do_with_a_model_that_kept_no_settings(ratings):
    with pytest.raises(recbole_dancer.DancerError, match=r"config\.yaml"):
        recbole_dancer.fit(like=STORED / "format-1/TMTF", log=ratings)
    again = recbole_dancer.fit(like=STORED / "format-1/FM", log=ratings, epochs=1, force=True)
    assert again.model.name == "FM"


@pytest.fixture(scope="module")
def twins(ratings, tmp_path_factory):
    """Two models of the same shapes."""
    folder = tmp_path_factory.mktemp("twins")
    for name, log in (("a", ratings), ("b", ratings.assign(rating=ratings.rating + 10))):
        recbole_dancer.fit("MF", log=log, epochs=1, out=folder / name)
    return folder


def test_files_of_two_fits_or_an_edited_one_are_refused(twins):
    shutil.copytree(twins / "a/model", "mixed")
    shutil.copy(twins / "b/model/arrays.npz", "mixed")
    edited = Path(shutil.copytree(twins / "a/model", "edited"), "model.json")
    edited.write_text(edited.read_text().replace('"u12"', '"u13"'))
    for folder in ("mixed", "edited"):
        with pytest.raises(recbole_dancer.DancerError, match="checksum"):
            recbole_dancer.load(folder)


@pytest.mark.slow
def test_a_reader_gets_one_whole_model_during_overwrites(twins):
    code = f"""
import itertools, recbole_dancer
from recbole_dancer.io.output.folders import output_folder
from recbole_dancer.io.output.serialization import write_result
from recbole_dancer.io.output.folders import OutputFiles
for name in itertools.cycle("ab"):
    with output_folder("live", OutputFiles("fit", ["model"]), overwrite=True) as staging:
        write_result(staging, {{"command": "fit"}})
        recbole_dancer.load({str(twins)!r} + "/" + name).save(staging / "model")
    print(flush=True)
"""
    pair = pd.DataFrame({"user": ["u1"], "item": "i1"})
    expected = {recbole_dancer.load(twins / name).predict(pair).prediction[0] for name in "ab"}
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            found = {
                recbole_dancer.load(path).predict(pair).prediction[0]
                for path in ["live", "live/model"] * 250
            }
        finally:
            writer.kill()
    assert found == expected
