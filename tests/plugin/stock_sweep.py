"""The outcome for each stock model. `python -m tests.plugin.stock_sweep` prints the table."""

import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd

import recbole_dancer
from recbole_dancer.training.known_names import stock_names

N_USERS = 24
N_ITEMS = 130
ONE_STEP = {
    "epochs": 1,
    "train_batch_size": 4096,
    "MAX_ITEM_LIST_LENGTH": 6,
    "threads": 1,
    "load_col": None,
    "seed": 1,
}
PRETRAINED = {
    "additional_feat_suffix": ["ent", "rel"],
    "preload_weight": {"ent_id": "ent_vec", "rel_id": "rel_vec"},
    "alias_of_entity_id": ["ent_id"],
    "alias_of_relation_id": ["rel_id"],
    "embedding_size": 4,
    "kg_embedding_size": 4,
}
MODEL_SETTINGS = {
    "GRU4RecKG": {**PRETRAINED, "dropout_prob": 0.0},  # RecBole 1.2.0 applies it to scores too
    "KSR": PRETRAINED,
    "DGCF": {"train_batch_size": 16},  # it draws as many users as items to a batch
    "KTUP": {"use_st_gumbel": False},  # or it adds random noise to every score
}
SERVED = "Trains, saves, and serves the scores that it was evaluated with."


def write_dataset():
    """Write a small dataset with features and a knowledge graph, for models that need them."""
    rng = np.random.default_rng(0)
    items = np.arange(N_ITEMS)
    files = {
        "inter": {
            "user_id:token": np.arange(2 * N_ITEMS) % N_USERS,
            "item_id:token": np.r_[items, np.roll(items, 7)],
            "rating:float": rng.integers(1, 6, 2 * N_ITEMS),
            "timestamp:float": 1.5e9 + 86_400 * np.arange(2 * N_ITEMS),
        },
        "item": {"item_id:token": items, "class:token_seq": [f"c{n % 3} d{n % 4}" for n in items]},
        "user": {"user_id:token": np.arange(N_USERS), "group:token": np.arange(N_USERS) % 2},
        "link": {"item_id:token": items, "entity_id:token": [f"e{n}" for n in items]},
        "kg": {
            "head_id:token": [f"e{n}" for n in items],
            "relation_id:token": [f"r{n % 2}" for n in items],
            "tail_id:token": [f"t{n % 9}" for n in items],
        },
    }
    for suffix, ids in (("ent", files["link"]["entity_id:token"]), ("rel", ["r0", "r1"])):
        vectors = [" ".join(map(str, vector)) for vector in rng.normal(size=(len(ids), 4))]
        files[suffix] = {f"{suffix}_id:token": ids, f"{suffix}_vec:float_seq": vectors}
    Path("sweep").mkdir(exist_ok=True)
    for suffix, columns in files.items():
        pd.DataFrame(columns).to_csv(f"sweep/sweep.{suffix}", sep="\t", index=False)


def outcome(name, **extra_settings):
    """Return `SERVED`, or the message with which the model is refused. Anything else fails."""
    write_dataset()
    eval_args = {"split": {"LS": "valid_and_test"}, "order": "TO"}
    if name in ("DIN", "DIEN"):
        eval_args["mode"] = "full"  # They sample candidates by default.
    settings = {**ONE_STEP, "eval_args": eval_args, **MODEL_SETTINGS.get(name, {})}
    settings |= extra_settings
    try:
        result = recbole_dancer.run(name, dataset="sweep", data_path=".", **settings)
    except recbole_dancer.DancerError as error:
        assert "RecBole cannot run" not in str(error), error
        return str(error)
    assert [path.name for path in Path().iterdir()] == ["sweep"]
    assert np.isfinite(result.test.get("snipsmse", result.test.get("snipsndcg@10")))
    result.model.save("model")
    model = recbole_dancer.load("model")
    rows = result.predictions
    top = model.recommend("0", k=3)
    assert len(top) == 3
    assert top.score.is_monotonic_decreasing
    if "prediction" in rows:
        np.testing.assert_allclose(model.predict(rows).prediction, rows.prediction, atol=1e-4)
    else:
        assert_ranks_are_served(model, rows)
    return SERVED


def assert_ranks_are_served(model, rows):
    for row in rows[:6].dropna(subset="rank").itertuples():
        listed = model.recommend(row.user, k=N_ITEMS, at=row.timestamp).set_index("item").score
        score = listed[row.item]
        slack = 1e-4 * np.abs(listed).max()
        if model.name == "ADMMSLIM":
            slack = max(slack, 2e-5)  # It adds noise to its scores.
        assert (listed > score + slack).sum() < row.rank <= (listed >= score - slack).sum(), row


def table():
    by_outcome = {}
    for name in sorted(stock_names(), key=str.lower):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            by_outcome.setdefault(outcome(name).replace(name, "It"), []).append(name)
    lines = [f"| {', '.join(names)} | {text} |" for text, names in by_outcome.items()]
    return "\n".join(["| Models | Outcome |", "|---|---|", *lines])


if __name__ == "__main__":
    print(table())  # noqa: T201
