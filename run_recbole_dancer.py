"""Train and test one model in RecBole's own loop, as RecBole's run_recbole.py does.

    python run_recbole_dancer.py --model=TMF --dataset=ml-100k --config_files='a.yaml b.yaml'

Any setting can follow, as in --epochs=5. The log goes to the terminal and to log/, and the best
checkpoint to `checkpoint_dir`, which is saved/ by default. For a CSV file, tuning, a backtest or a
model to serve, use `recbole-dancer run`.
"""

import argparse
import sys

import recbole_dancer
from recbole_dancer.io.config_files import read_config_files, split_file_names

DEFAULTS = {"model": "TMF", "dataset": "ml-100k"}
# RecBole would ignore these options of `recbole-dancer run`, and so train on the wrong data.
VERB_OPTIONS = ("log", "train", "valid", "test", "catalogue", "tune", "out")


def build_parser() -> argparse.ArgumentParser:
    """Return a parser of the options that RecBole's run_recbole.py has."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--model", "-m", help="a name or FILE.py:NAME; else a config's, or TMF")
    parser.add_argument("--dataset", "-d", help="a name; else a config's, or ml-100k")
    parser.add_argument("--config_files", nargs="+", default=[], help="later files win")
    distributed = parser.add_argument_group("distributed training, which the plugin refuses")
    distributed.add_argument("--nproc", type=int, default=1)
    distributed.add_argument("--world_size", type=int, default=-1)
    for flag in ("--ip", "--port", "--group_offset"):
        distributed.add_argument(flag)
    return parser


def read_settings(words: list[str]) -> dict[str, str]:
    """Return the settings that are written as `--key=value` or `--key value`."""
    settings = {}
    remaining = iter(words)
    for word in remaining:
        key, equals_sign, value = word.removeprefix("--").partition("=")
        if key in VERB_OPTIONS:
            raise recbole_dancer.DancerError(
                f"RecBole's loop has no option '--{key}'. Use `recbole-dancer run`, which has."
            )
        if not equals_sign:
            value = next(remaining, "--")
        if not word.startswith("--") or value.startswith("--"):
            raise recbole_dancer.DancerError(f"Cannot read '{word}'. Write '--key=value'.")
        settings[key] = value
    return settings


def run(options: argparse.Namespace, settings: dict[str, str]) -> None:
    """Call RecBole's `run_recbole`, with the plugin registered."""
    if options.nproc != 1 or options.world_size > 0:
        raise recbole_dancer.DancerError("The plugin does not support distributed training.")
    config_files = split_file_names(options.config_files)
    configured = DEFAULTS | read_config_files(config_files)

    recbole_dancer.register()
    from recbole.quick_start import run_recbole  # It can be imported only now.

    # RecBole logs sys.argv, and warns of whatever in it is not `--key=value`.
    sys.argv[1:] = [f"--{key}={value}" for key, value in settings.items()]
    model = options.model or configured["model"]
    dataset = options.dataset or configured["dataset"]
    run_recbole(model, dataset, config_files, config_dict=settings)


def main() -> None:
    parser = build_parser()
    options, other_words = parser.parse_known_args()
    try:
        run(options, read_settings(other_words))
    except recbole_dancer.DancerError as error:
        parser.exit(2, f"Error: {error}\n")


if __name__ == "__main__":
    main()
