"""Load, age and split 10M rows, beside stock RecBole's load and split of the same file.

Each side runs in a separate process, on one thread. The stock side has only its crashes repaired.
"""

import json
import sys
import time
import warnings
from pathlib import Path

from measuring import TEN_MILLION, measure, parser_with_folder, print_machine_load

SPLIT = {"split": {"RS": [0.8, 0.1, 0.1]}, "order": "RO", "group_by": "user"}


def load_in_recbole(folder: Path, name: str) -> tuple[float, list]:
    """Return the time at which loading started, and the parts of the split."""
    from recbole.config import Config
    from recbole.data import create_dataset

    from recbole_dancer.plugin.repairs import libraries

    libraries.apply()
    warnings.filterwarnings("ignore", module="recbole[.]")
    sys.argv[1:] = []  # RecBole reads settings from there
    columns = {"inter": ["user_id", "item_id", "rating", "timestamp"]}
    settings = {"data_path": str(folder), "load_col": columns, "eval_args": SPLIT}
    config = Config("BPR", name, config_dict=settings)
    started = time.perf_counter()
    return started, create_dataset(config).build()


def load_in_dancer(folder: Path, name: str, raw: bool) -> tuple[float, list]:
    """Return the time at which loading started, and the parts of the split."""
    from recbole_dancer.data.splits import Part
    from recbole_dancer.experiments.experiment import Experiment
    from recbole_dancer.io.data_source import DataSource
    from recbole_dancer.plugin.registration import register

    register()
    source = DataSource(log=folder / name / f"{name}.inter") if raw else DataSource(name)
    settings = {"data_path": str(folder), "eval_args": SPLIT, "debias": "naive"}
    started = time.perf_counter()
    experiment = Experiment.open(source, "TMF", settings)
    return started, [experiment.data.split.rows(part) for part in Part]


def load(side: str, folder: Path, name: str) -> None:
    import pyarrow
    import torch

    torch.set_num_threads(1)
    pyarrow.set_cpu_count(1)
    if side == "stock":
        started, parts = load_in_recbole(folder, name)
    else:
        started, parts = load_in_dancer(folder, name, raw=side == "log")
    print(json.dumps([time.perf_counter() - started, sum(map(len, parts))]), flush=True)


def main() -> None:
    parser = parser_with_folder(__doc__)
    parser.add_argument("--side", choices=["stock", "dataset", "log"], help="run this side only")
    arguments = parser.parse_args()
    name = TEN_MILLION.dataset(arguments.folder)
    if arguments.side:
        return load(arguments.side, arguments.folder, name)
    print_machine_load()
    figures = {}
    labels = {"stock": "stock RecBole", "dataset": "ours, --dataset", "log": "ours, --log"}
    for side, label in labels.items():
        cost = measure(sys.executable, __file__, arguments.folder, "--side", side)
        seconds, rows = json.loads(cost.output)
        figures[side] = seconds, cost.peak_gb
        print(
            f"{label}: {rows:,} rows in {seconds:.1f} s (start and exit "
            f"{cost.seconds - seconds:.1f} s), peak {cost.peak_gb:.2f} GB; "
            f"{figures['stock'][0] / seconds:.1f} times as fast, "
            f"{cost.peak_gb / figures['stock'][1]:.2f} of the memory",
            flush=True,
        )


if __name__ == "__main__":
    main()
