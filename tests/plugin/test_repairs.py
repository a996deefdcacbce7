"""Each test fails on RecBole without `register()`. None uses a key or model of the plugin."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.trainer import HyperTuning, Trainer
from recbole.utils import get_model

import recbole_dancer
from recbole_dancer.errors import SettingsError

recbole_dancer.register()

from recbole.quick_start import load_data_and_model, objective_function, run_recbole  # noqa: E402

ALL_COLUMNS = {"load_col": None}


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr("psutil.cpu_percent", lambda interval: 0.0)  # RecBole waits a second


def build_dataset(settings, model="BPR", **overrides):
    return create_dataset(Config(model, config_dict={**settings, **overrides}))


def build_model(settings, model="BPR", **overrides):
    dataset = build_dataset(settings, model, **overrides)
    loaders = data_preparation(dataset.config, dataset)
    return dataset.config, get_model(model)(dataset.config, loaders[0].dataset), loaders


@pytest.mark.slow
def test_quick_start_imports_and_leaves_no_stand_in_for_ray():
    code = "import sys, recbole_dancer; recbole_dancer.register(); import recbole.quick_start"
    code += "; assert 'ray' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("model", ["BPR", "LightGCN", "NGCF"])
def test_a_stock_model_trains_saves_and_loads(atomic, ratings, model):
    metrics = ["Recall", "ItemCoverage", "GiniIndex", "AveragePopularity", "TailPercentage"]
    settings = {**atomic(ratings), "epochs": 1, "metrics": metrics, "valid_metric": "Recall@10"}
    result = run_recbole(model, config_dict=settings)["test_result"]
    config, loaded, _, train, _, test = load_data_and_model(next(Path("saved").glob("*.pth")))
    trainer = Trainer(config, loaded)
    assert type(trainer) is Trainer
    trainer.eval_collector.data_collect(train)
    assert trainer.evaluate(test, load_best_model=False) == result
    trainer.resume_checkpoint(next(Path("saved").glob("*.pth")))
    assert trainer.start_epoch == 1


def test_finding_a_sequential_model_leaves_anomaly_detection_off():
    get_model("SINE")
    assert not torch.is_anomaly_enabled()


def test_other_callers_of_torch_load_stay_safe():
    torch.save(Path("x"), "object.pt")
    with pytest.raises(Exception, match="weights_only"):
        torch.load("object.pt")


def test_sequence_fields_load_and_gaps_are_filled(atomic):
    inter = pd.DataFrame({"user": "u", "item": list("abcd")})
    item = pd.DataFrame({"item": list("abc"), "tags": ["x y", "", "y"], "price": [1, None, 5]})
    dataset = build_dataset(
        atomic(inter, item=item), **ALL_COLUMNS, filter_inter_by_user_or_item=False
    )
    assert [list(tags) for tags in dataset.item_feat["tags"]] == [[], [1, 2], [], [2], []]
    assert dataset.item_feat["price"].tolist() == [3, 1, 3, 5, 3]


def test_the_time_split_is_exact(atomic):
    times = [1700000040, 1700000020, 1700000001]
    inter = pd.DataFrame({"user": "u", "item": list("abc"), "timestamp": times})
    by_time = {"split": {"LS": "valid_and_test"}, "order": "TO"}
    test = build_dataset(atomic(inter), **ALL_COLUMNS, eval_args=by_time).build()[2]
    assert test.id2token("item_id", test.inter_feat["item_id"]) == "a"


def test_the_rows_that_lack_an_id_are_the_ones_dropped(atomic):
    inter = pd.DataFrame({"user": [None, "b", "c", "d"], "item": ["w", None, "y", "z"]})
    assert build_dataset(atomic(inter)).field2id_token["user_id"].tolist() == ["[PAD]", "c", "d"]


def test_odd_ids_are_ordinary_ids(atomic):
    dataset = build_dataset(atomic(pd.DataFrame({"user": ["NA", "null", "[PAD]"], "item": "a"})))
    assert dataset.token2id("user_id", ["NA", "null", "[PAD]"]).tolist() == [1, 2, 3]
    assert len(set(dataset.field2id_token["user_id"])) == 4


def test_ml_100k_keeps_its_scale_and_honours_data_path(tmp_path):
    assert build_dataset({"dataset": "ml-100k"}).inter_feat["rating"].max() == 5
    (tmp_path / "ml-100k").mkdir()
    config = Config("BPR", "ml-100k", config_dict={"data_path": str(tmp_path)})
    assert Path(config["data_path"]) == tmp_path / "ml-100k"


def test_threshold_keeps_the_ratings(atomic, ratings):
    frame = build_dataset(atomic(ratings), **ALL_COLUMNS, threshold={"rating": 4}).inter_feat
    assert (frame["label"] == (frame["rating"] >= 4)).all()


def test_negative_sampling_never_overwrites_ratings(atomic, ratings):
    settings = {**atomic(ratings), **ALL_COLUMNS, "LABEL_FIELD": "rating"}
    assert next(iter(build_model(settings, "NeuMF")[2][0]))["rating"].max() == 5
    with pytest.raises(SettingsError, match="overwrite"):
        build_dataset(settings, "NeuMF", train_neg_sample_args={"sample_num": 2})


@pytest.mark.parametrize(
    ("model", "settings", "nearest"),
    [
        ("BRP", {}, "BPR"),
        ("BPR", {"learning_rte": 0.1}, "learning_rate"),
        ("BPR", {"eval_args": {"oder": "TO"}}, "order"),
    ],
)
def test_misspellings_are_named(model, settings, nearest):
    with pytest.raises(SettingsError, match=f"mean '{nearest}'"):
        Config(model, "ml-100k", config_dict=settings)


def test_code_outranks_argv_and_nothing_is_evaluated(monkeypatch):
    monkeypatch.setattr(
        sys, "argv", ["x", "--epochs=7", "--topk=[3]", "--wandb_project=2020-10-11"]
    )
    config = Config("BPR", "ml-100k", config_dict={"epochs": 2, "field_separator": "\t"})
    values = [config[key] for key in ("epochs", "topk", "wandb_project", "field_separator")]
    assert values == [2, [3], "2020-10-11", "\t"]


def test_pop_counts_every_training_row_and_nothing_else(atomic, ratings):
    config, model, (train, *_) = build_model(atomic(ratings), "Pop", epochs=2)
    Trainer(config, model).fit(train, saved=False)
    counts = np.bincount(train.dataset.inter_feat["item_id"], minlength=model.n_items)
    assert model.item_cnt.ravel().tolist() == counts.tolist()


def test_checkpoints_are_separate_and_survive_an_interrupted_save(atomic, ratings, monkeypatch):
    monkeypatch.setattr("recbole.trainer.trainer.get_local_time", lambda: "now")
    config, model, _ = build_model(atomic(ratings))
    trainer = Trainer(config, model)
    assert trainer.saved_model_file != Trainer(config, model).saved_model_file
    trainer._save_checkpoint(0)
    whole = Path(trainer.saved_model_file).read_bytes()

    def interrupted(_, path, **__):
        Path(path).write_bytes(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(torch, "save", interrupted)
    with pytest.raises(KeyboardInterrupt):
        trainer._save_checkpoint(1)
    assert [path.read_bytes() for path in Path("saved").iterdir()] == [whole]


def test_a_saved_dataset_is_not_reused_after_its_file_changes(atomic, ratings):
    assert len(build_dataset(atomic(ratings), save_dataset=True)) == 3000
    assert len(build_dataset(atomic(ratings[:100]), save_dataset=True)) == 100


def test_the_seed_key_seeds():
    draws = []
    for _ in range(2):
        Config("BPR", "ml-100k", config_dict={"seed": 5})
        draws.append(torch.rand(1))
    assert draws[0] == draws[1]


def test_use_gpu_false_keeps_to_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    devices = [
        Config("BPR", "ml-100k", config_dict={"use_gpu": on})["device"].type for on in (True, False)
    ]
    assert devices == ["cuda", "cpu"]


def test_exhaustive_search_tries_every_point_once(atomic, ratings):
    settings = {**atomic(ratings), "model": "BPR", "epochs": 1}
    search = HyperTuning(
        lambda point, _: objective_function({**settings, **point}),
        params_dict={"choice": {"embedding_size": [2, 3, 4]}},
    )
    search.run()
    assert sorted(search.params_list) == [f"embedding_size:{size}" for size in (2, 3, 4)]


def test_booleans_stray_quotes_and_very_long_sequences_load(atomic):
    settings = atomic(pd.DataFrame({"user": "u", "item": list("abc")}))
    lines = [
        "item_id:token|tags:token_seq|new:float",
        'a|"Big" 12" box|True',
        "",
        "b|" + "xy " * 50_000 + "|false",
        "c|x",
    ]
    Path("data/toy/toy.item").write_text("\n".join(lines).replace("|", "\t"))
    dataset = build_dataset(settings, **ALL_COLUMNS)
    tags = dataset.item_feat["tags"]
    assert dataset.id2token("tags", tags[1]).tolist() == ["Big", '12"', "box"]
    assert len(tags[2]) == 50_000
    assert dataset.item_feat["new"].tolist() == [0.5, 1, 0, 0.5]
