"""What cannot work gets one message and status 2, and what has no effect gets a warning."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recbole_dancer

STORED = Path(__file__).parents[1] / "stored" / "format-1"
BROKEN = """
from recbole.model.general_recommender import BPR

class Reads(BPR):
    def calculate_loss(self, interaction):
        open("no-such-vectors.npy")

class Short(BPR):
    def full_sort_predict(self, interaction):
        return super().full_sort_predict(interaction)[1:]
"""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--model=NCL", "needs the package faiss"),
        ("--model=NeuMF --use_pretrain=true --mf_pretrain_path=x", "there is no file 'x'"),
        ("--model=NeuMF --use_pretrain=true", "RecBole cannot run NeuMF"),
        ("--model=RaCT", "trains in stages"),
        ("--model=S3Rec", "trains in stages"),
        ("--model=BPR --learner=sparse_adam", "needs sparse gradients"),
        ("--model=FM --numerical_features=[item_age]", "numerical_features 'item_age'"),
        ("--reg_weight=1e300", "reg_weight=1e+300"),
        ("--offset_reg_weight=1e300", "offset_reg_weight=1e+300"),
        ("--model=iALS --reg_weight=1e300", "reg_weight=1e+300"),
        ("--model=BPR --learning_rate=1e300", "learning_rate=1e+300"),
        ("--model=NeuMF --mlp_hidden_size=[10000000000000]", "not enough memory"),
        ("--model=SASRec --n_heads=7", "not a multiple of the number of attention heads"),
        ("--model=ItemKNN --k=0", "whole number of neighbours"),
        ("--model=broken.py:Short", "a score for each user and item"),
        ("--model=broken.py:Reads", "Error: [Errno 2] No such file or directory: 'no-such-v"),
    ],
)
def test_a_run_that_cannot_work_gets_a_message_and_writes_nothing(
    dancer, ratings_file, arguments, message
):
    Path("broken.py").write_text(BROKEN)
    done = dancer(
        "run", "--log", ratings_file, "--epochs=1", *arguments.split(), "--out=o", status=2
    )
    assert message in done.stderr
    assert {path.name for path in Path().iterdir()} <= {"broken.py", "__pycache__"}


def test_a_propensity_too_small_to_divide_by_is_refused(dancer, ratings, atomic):
    log = ratings.assign(propensity=np.where(ratings.index == 5, 1e-200, 0.1))
    log.to_csv("log.csv", index=False)
    for data in (["--log=log.csv"], ["--dataset=toy", f"--data_path={atomic(log)['data_path']}"]):
        printed = dancer("run", *data, status=2)
        assert "line 7: the propensity '1e-200' is too small" in printed.stderr


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("user_id:token,item_id:token", "separated by ','"),
        ("user_id:token;item_id:token", "separated by ';'"),
        ("user_id\titem_id", "'user_id' has no type"),
    ],
)
def test_a_datasets_header_is_explained(dancer, header, message):
    Path("d").mkdir()
    Path("d/d.inter").write_text(f"{header}\n")
    assert message in dancer("run", "--dataset=d", "--data_path=.", status=2).stderr


def test_a_dataset_saved_on_windows_is_read(ratings, atomic):
    dataset = atomic(ratings)
    clean = recbole_dancer.run(**dataset).test
    path = Path(dataset["data_path"], "toy/toy.inter")
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert recbole_dancer.run(**dataset).test == clean


@pytest.mark.parametrize("damage", ["name", "array", "byte"])
def test_a_damaged_folder_without_a_checksum_is_refused(dancer, damage):
    folder = Path(shutil.copytree(STORED / "TMTF/model", "model"))
    if damage == "name":
        described = json.loads((folder / "model.json").read_bytes())
        (folder / "model.json").write_text(json.dumps({**described, "model": "TNF"}))
    elif damage == "array":
        arrays = dict(np.load(folder / "arrays.npz"))
        del arrays["model.item_factors"]
        np.savez(folder / "arrays.npz", **arrays)
    else:
        data = bytearray((folder / "arrays.npz").read_bytes())
        data[data.index(b"PK\x01\x02") + 10] = 99  # its method of compression
        (folder / "arrays.npz").write_bytes(data)
    assert "damaged" in dancer("recommend", "model", "--all", status=2).stderr


@pytest.mark.parametrize(
    ("model", "settings", "expected"),
    [
        ("TMF", {"loss_type": "BPR"}, "loss_type: no effect"),
        ("Pop", {"n_layers": 2, "embedding_size": 4}, "embedding_size, n_layers: no effect"),
        ("BayesTMTF", {"reg_weight": 2}, "reg_weight: no effect"),
        (
            "TMF",
            {"catalogue": pd.DataFrame({"item": ["i1", "i2"], "kind": "a"})},
            "no effect on its scores: kind.",
        ),
        ("BPR", {"user_features": pd.DataFrame({"user": ["u1"], "job": "a"})}, "its scores: job."),
        ("LightGCN", {"n_layers": 1, "embedding_size": 4, "reg_weight": 0.1}, None),
        ("SASRec", {"loss_type": "CE", "n_heads": 1, "MAX_ITEM_LIST_LENGTH": 3}, None),
        ("FM", {"catalogue": pd.DataFrame({"item": ["i1", "i2"], "kind": "a"})}, None),
    ],
)
def test_what_a_model_ignores_is_named(model, settings, expected, ratings):
    warnings = recbole_dancer.run(model, log=ratings, epochs=1, **settings).summary["warnings"]
    no_effect = [text for text in warnings if "no effect" in text]
    if expected is None:
        assert no_effect == []
    else:
        assert len(no_effect) == 1
        assert expected in no_effect[0]


@pytest.mark.slow
def test_a_sequence_that_has_every_item_does_not_hang():
    log = pd.DataFrame({"user": np.arange(40) // 8, "item": np.arange(40) % 3})
    log.assign(timestamp=1.5e9 + 4e7 * log.index).to_csv("log.csv", index=False)
    command = ["run", "--log=log.csv", "--model=BERT4Rec", "--epochs=1", "--mask_ratio=0.9"]
    subprocess.run([sys.executable, "-m", "recbole_dancer", *command], check=True, timeout=120)


def test_drift_takes_a_user_who_has_every_item(ratings):
    everything = ratings.drop_duplicates("item").assign(user="robot", timestamp=1_400_000_000)
    log = pd.concat([ratings, everything])
    assert recbole_dancer.drift(log=log, reference="2018-01-01", models=["Pop"], steps=2).summary


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --reg_wieght=1", "Did you mean 'reg_weight'"),
        ("fit --model DancerRnak", "Did you mean 'DancerRank'"),
        ("compare --models Pop TFM:naive", "Unknown model 'TFM'"),
        ("compare --config_files own.yaml", "Did you mean 'epochs'"),
        ("compare --models TMF:dancr", "Did you mean 'dancer'"),
        ('compare --model_settings={"TMF":{"search_space":{"epocs":[1]}}}', "'epochs'"),
        ("run --embedding_size=5000", "the limit is 4,096"),
        ("run --windows=101", "the limit is 100"),
        ("run --lgo log.csv", "Did you mean '--log'"),
        ("run --model none.py:Mine", "none.py does not exist"),
        ("run --unbiased_sample=none.csv", "none.csv does not exist"),
        ("fit --like none", "none does not exist"),
        ("drift --reference 2020 --log none.csv", "none.csv does not exist"),
        ("evaluate --lists none.csv", "none.csv does not exist"),
        ("propensities --dataset none", "no dataset folder"),
        ("reproduce --config_files none.yaml", "Cannot read the config file"),
        ("reweight --log none.csv --reference 2020", "none.csv does not exist"),
    ],
)
def test_a_usage_error_is_refused_before_torch_is_imported(arguments, message):
    Path("own.yaml").write_text("epocs: 1")
    command = [sys.executable, "-X", "importtime", "-m", "recbole_dancer", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert message in done.stderr
    assert " click" in done.stderr
    assert " torch" not in done.stderr
