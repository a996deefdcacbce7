"""The default `run`, from the command line to the written result, on 1M rows and on 10M."""

import json
import tempfile
from pathlib import Path

from measuring import (
    DANCER,
    ONE_MILLION,
    TEN_MILLION,
    Cost,
    Size,
    measure,
    parser_with_folder,
    print_machine_load,
)

MOVIELENS_25M = Size(25_000_000, 162_541, 59_047)


def whole_run(size: Size, folder: Path) -> Cost:
    data = f"--dataset={size.dataset(folder)}", f"--data_path={folder}"
    with tempfile.TemporaryDirectory(dir=folder) as out:
        cost = measure(*DANCER, "-q", "run", *data, f"--out={out}")
        result = json.loads((Path(out) / "result.json").read_bytes())
        one_list = measure(*DANCER, "recommend", out, "--user=u1")
    steps = {**result["seconds"], "other": cost.seconds - sum(result["seconds"].values())}
    print(
        f"{result['data']['rows']:,} rows: {cost.seconds:.1f} s, peak {cost.peak_gb:.2f} GB ("
        + ", ".join(f"{step} {seconds:.1f}" for step, seconds in steps.items())
        + f"); then recommend for one user: {one_list.seconds:.2f} s",
        flush=True,
    )
    return cost


def main() -> None:
    parser = parser_with_folder(__doc__)
    parser.add_argument("--movielens-25m", action="store_true", help="a log of that size instead")
    arguments = parser.parse_args()
    print_machine_load()
    if arguments.movielens_25m:
        whole_run(MOVIELENS_25M, arguments.folder)
        return
    whole_run(Size(2000, 100, 100), arguments.folder)  # so that the kernels are compiled
    start_up = whole_run(Size(2000, 100, 100), arguments.folder).seconds
    small, large = (whole_run(s, arguments.folder).seconds for s in (ONE_MILLION, TEN_MILLION))
    print(
        f"Ten times the rows take {large / small:.1f} times as long, or "
        f"{(large - start_up) / (small - start_up):.1f} times less the start-up, "
        f"which is the {start_up:.1f} s of the smallest run."
    )


if __name__ == "__main__":
    main()
