"""Runs whose whole outcome is pinned. They use the public interface alone.

A change that is meant to move a figure pins it anew, and its commit says why:

    python -m tests.pinned.cases [NAME ...]
"""

import json
import sys
import tempfile
from pathlib import Path

import pandas as pd

import recbole_dancer
from recbole_dancer.cli.main import cli

FOLDER = Path(__file__).parent / "outcomes"
# A p-value over two seeds magnifies the last digits, in which processors differ.
UNSTABLE = ("seconds", "versions", "source", "arguments", "p_value")
FACTORS = ("MF", "TMF", "TTF", "TTF++", "TMTF")
SMALL = {"embedding_size": 4, "threads": 1}
BY_TIME = {"eval_args": {"order": "TO"}}
RANKS = {"task": "ranking", "epochs": 3}
SEQUENCES = {"epochs": 1, "MAX_ITEM_LIST_LENGTH": 3, "hidden_size": 4}

RUNS = {
    **{model: (model, {}) for model in ("Avg", "T-Avg", *FACTORS)},
    **{f"{model}-ranking": (model, RANKS) for model in FACTORS},
    "BayesTMTF": ("BayesTMTF", {"epochs": 10}),
    "BayesTMTF-dancer": ("BayesTMTF", {"epochs": 10, "debias": "dancer"}),
    "TMF-static": ("TMF", {"debias": "static", **BY_TIME}),
    "TMF-dr": ("TMF", {"debias": "dr", "age_correction": True}),
    "TMF-adam": ("TMF", {"solver": "adam", "epochs": 3, "age_correction": True}),
    "TMF-adam-dr": ("TMF", {"solver": "adam", "epochs": 3, "debias": "dr"}),
    "TMF-propensity": ("TMF", {"propensity_model": "Activity", "propensity_folds": 2}),
    "TMF-tuned": ("TMF", {"tune": True}),
    "TMF-tuned-by-time": ("TMF", {"tune": True, "debias": "naive", **BY_TIME}),
    "FM": ("FM", {"epochs": 3, "debias": "dancer"}),
    "Pop": ("Pop", {"reference_date": "2019-01-01"}),
    "ItemKNN-tuned": ("ItemKNN", {"tune": True}),
    "BPR": ("BPR", {"epochs": 3, "debias": "dancer"}),
    "GRU4Rec": ("GRU4Rec", SEQUENCES),
}
COMPARISONS = {
    "compare": {"models": ["TMF", "Avg"], "eval_args": {"order": "RO"}},
    "compare-by-time": {"models": ["MF:naive", "MF:dancer", "T-Avg"]},
}
COMMANDS = {
    "reproduce": "reproduce --seeds=2 --trials=2 --epochs=3 --embedding_size=4 --threads=1",
    "drift": "drift --reference 2018-01-01 --steps 1 --rounds 1 --threads=1",
}
NAMES = [*RUNS, *COMPARISONS, *COMMANDS]


def outcome(name, log):
    if name in RUNS:
        model, settings = RUNS[name]
        run = recbole_dancer.run(model, log=log, **SMALL, **settings)
        found = {"result": run.summary, "config": run.config, **answers(run.model, log)}
        found["predictions"] = rows_of(run.predictions[::30])
    elif name in COMPARISONS:
        comparison = recbole_dancer.compare(log=log, **SMALL, **COMPARISONS[name])
        found = {"result": comparison.summary, **answers(comparison.model, log)}
    else:
        with tempfile.TemporaryDirectory() as folder:
            log.to_csv(f"{folder}/log.csv", index=False)
            files = f"--log={folder}/log.csv", f"--out={folder}"
            cli(["--quiet", *COMMANDS[name].split(), *files], standalone_mode=False)
            found = {"result": json.loads(Path(folder, "result.json").read_bytes())}
    return json.loads(json.dumps(found), object_hook=stable, parse_float=rounded)


def answers(model, log):
    pairs = pd.DataFrame({"user": ["u1", "nobody", "u1"], "item": ["i1", "i1", "nothing"]})
    return {
        "predict": rows_of(model.predict(pairs)),
        "recommend": rows_of(model.recommend(["u1", "nobody"], k=3, at=log.timestamp.median())),
    }


def rows_of(frame):
    return json.loads(frame.to_json(orient="values"))


def stable(fields):
    return {key: value for key, value in fields.items() if key not in UNSTABLE}


def rounded(text):
    return float(f"{float(text):.7g}")


if __name__ == "__main__":
    from tests.conftest import make_ratings

    FOLDER.mkdir(exist_ok=True)
    for name in sys.argv[1:] or NAMES:
        text = json.dumps(outcome(name, make_ratings()), separators=(",", ":"))
        (FOLDER / f"{name}.json").write_text(text + "\n", encoding="utf-8")
