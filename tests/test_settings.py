import pickle

import pytest

import recbole_dancer
from recbole_dancer.errors import SettingsError
from recbole_dancer.eval_args import CandidateMode, EvalArgs, LeaveOneOutSplit, TimeShareSplit
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.settings import TRAINING_KEYS, ProtocolSettings, UserSettings
from recbole_dancer.training.resolving import LogTraits, resolve


def test_user_settings_know_which_keys_were_set():
    user = UserSettings.parse({"seed": 2020, "n_layers": 2})
    assert user.stated_keys == {"seed", "n_layers"}
    assert "epochs" not in user

    changed = user.with_defaults({"seed": 1, "epochs": 5}).without({"n_layers"})
    assert changed.to_config() == {"seed": 2020, "epochs": 5}
    assert changed.without({"epochs"}).epochs == user.epochs
    assert pickle.loads(pickle.dumps(changed)).to_config() == changed.to_config()
    assert user.to_config() == {"seed": 2020, "n_layers": 2}


def test_new_values_are_validated():
    with pytest.raises(SettingsError, match="epochs=0"):
        UserSettings().updated({"epochs": 0})


def test_a_trial_cannot_change_the_protocol():
    assert UserSettings().with_training({"reg_weight": 3.0, "seed": 1}).reg_weight == 3
    with pytest.raises(SettingsError, match="topk must be the same"):
        UserSettings().with_training({"topk": [5]})
    assert not TRAINING_KEYS & ProtocolSettings.model_fields.keys()


@pytest.mark.parametrize(
    "config",
    [
        {"split": {"RS": [8, 1, 1]}, "order": "TO", "group_by": "none"},
        {"split": {"LS": "test_only"}, "mode": {"valid": "uni20", "test": "full"}},
        {"split": {"TS": [0.8, 0.1, 0.1]}},
        {"split": {"TS": ["2019-01-01", "2020-01-01"]}},
        {},
    ],
)
def test_eval_args_are_written_as_they_were_read(config):
    assert EvalArgs.parse(config).to_config() == config


def test_resolving_decides_the_task_the_split_and_the_metrics():
    user = UserSettings.parse({"eval_args": {"split": {"LS": "valid_and_test"}, "mode": "pop50"}})
    settings = resolve(describe_model("TMF"), user, LogTraits(has_ratings=False, has_times=True))
    assert (settings.task, settings.valid_metric) == ("ranking", "NDCG@10")
    assert settings.eval_args.split == LeaveOneOutSplit("valid_and_test")
    assert settings.eval_args.order == "TO"
    assert settings.eval_args.mode.test == CandidateMode("pop", 50)


def test_impressions_are_split_at_dates_by_default():
    log = LogTraits(has_times=True, is_impression_log=True)
    settings = resolve(describe_model("TMF"), UserSettings(), log)
    assert isinstance(settings.eval_args.split, TimeShareSplit)


def test_a_bad_split_is_refused_before_the_log_is_read():
    with pytest.raises(SettingsError, match="three shares"):
        Experiment.open(DataSource(log="missing.csv"), "TMF", {"eval_args": {"split": {"RS": 8}}})


def test_a_setting_of_another_model_names_that_model(ratings):
    with pytest.raises(SettingsError, match="replay_queries is a setting of DancerRank, and no"):
        recbole_dancer.fit("RecentPop", log=ratings, replay_queries=0)
