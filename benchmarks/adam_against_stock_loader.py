"""One `adam` epoch of TMF on 1M rows, through our loader and through RecBole's, on one thread.

The model, trainer, optimiser and batch size are the same. RecBole's loader is spared the fields
that the model does not read, and the join with user and item features.
"""

import statistics
import time
import warnings

import torch
from measuring import ONE_MILLION, parser_with_folder, print_machine_load
from recbole.data import data_preparation
from recbole.data.dataloader import TrainDataLoader
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from recbole.trainer import Trainer

from recbole_dancer.data.splits import Part
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.plugin.data import fields
from recbole_dancer.plugin.data.creation import dataset_from_log
from recbole_dancer.plugin.fitting.fit import config_for

ROUNDS = 3


def as_stock(dataset: Dataset) -> Dataset:
    """Return a stock RecBole dataset of the same rows, with only the fields that TMF reads."""
    used_fields = (dataset.uid_field, dataset.iid_field, "rating", fields.PERIOD, fields.WEIGHT)
    stock = object.__new__(Dataset)
    vars(stock).update(vars(dataset), user_feat=None, item_feat=None)
    stock.inter_feat = Interaction({field: dataset.inter_feat[field] for field in used_fields})
    return stock


def main() -> None:
    folder = parser_with_folder(__doc__).parse_args().folder
    settings = {"data_path": str(folder), "solver": "adam", "epochs": 1, "threads": 1}
    experiment = Experiment.open(DataSource(ONE_MILLION.dataset(folder)), "TMF", settings)
    every_row_trains = experiment.data.split.training_on(Part.VALID, Part.TEST)
    config = config_for(describe_model("TMF"), experiment.settings("TMF"))
    dataset = dataset_from_log(config, experiment.resplit(every_row_trains).weighted_log)
    ours = data_preparation(config, dataset)[Part.TRAIN]
    trainer = Trainer(config, config.model_class(config, ours._dataset))
    loaders = {
        "RecBole's loader": TrainDataLoader(config, as_stock(ours._dataset), None, shuffle=True),
        "our loader": ours,
    }
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", module="recbole[.]")
    print_machine_load()
    print(f"{len(ours._dataset):,} rows in batches of {config['train_batch_size']}")
    epoch_seconds = {name: [] for name in loaders}
    loading_seconds = {name: [] for name in loaders}
    for _ in range(ROUNDS):
        for name, loader in loaders.items():
            started = time.perf_counter()
            trainer._train_epoch(loader, 0)
            trained = time.perf_counter()
            sum(1 for _ in loader)
            epoch_seconds[name].append(trained - started)
            loading_seconds[name].append(time.perf_counter() - trained)
    stock = statistics.median(epoch_seconds["RecBole's loader"])
    for name in loaders:
        epoch = statistics.median(epoch_seconds[name])
        loading = statistics.median(loading_seconds[name])
        print(
            f"{name}: {epoch:.2f} s an epoch ({loading:.2f} s for the batches alone); "
            f"{stock / epoch:.1f} times as fast"
        )


if __name__ == "__main__":
    main()
