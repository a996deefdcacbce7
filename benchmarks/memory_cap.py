"""`run`, `compare` and `recommend --all` on 40,000 users, 30,000 items and 200,000 rows.

One users x items table of float32 would take 4.8 GB. Each process may map 3 GiB, as under
`ulimit -v 3145728`, and the resident peak is summed over the processes of a command.
"""

import json
import tempfile
from pathlib import Path

from measuring import DANCER, Size, measure, parser_with_folder, print_machine_load

ADDRESS_SPACE = 3 << 30
# Somewhat wider worlds, as some users and items get no row.
LOGS = {
    "ratings": Size(200_000, 40_500, 33_000, long_tail=False),
    "clicks": Size(200_000, 46_000, 37_000, clicks=True, long_tail=False),
}


def _describe(result: dict) -> None:
    """Print the sizes and times, and fail if a model did: `compare` itself exits with 0 then."""
    print(" ", {name: result["data"][name] for name in ("rows", "users", "items")})
    if "models" in result:
        print("  seconds:", {model["name"]: round(model["seconds"]) for model in result["models"]})
        if result["failed"]:
            raise SystemExit(f"These failed: {result['failed']}")


def main() -> None:
    parser = parser_with_folder(__doc__)
    parser.add_argument("--logs", nargs="+", choices=LOGS)
    parser.add_argument("--verbs", nargs="+", choices=["run", "compare"])
    parser.add_argument("--epochs", type=int, help="fewer save time, and next to no memory")
    arguments = parser.parse_args()
    epochs = [f"--epochs={arguments.epochs}"] if arguments.epochs else []

    def report(label: str, *command: str) -> None:
        cost = measure(*DANCER, "-q", *command, address_space=ADDRESS_SPACE)
        print(f"{label}: {cost.seconds:.0f} s, peak {cost.peak_gb:.2f} GB", flush=True)

    print_machine_load()
    for feedback in arguments.logs or LOGS:
        name = LOGS[feedback].dataset(arguments.folder)
        data = f"--dataset={name}", f"--data_path={arguments.folder}"
        for verb in arguments.verbs or ["run", "compare"]:
            with tempfile.TemporaryDirectory(dir=arguments.folder) as out:
                report(f"{feedback}, {verb}", verb, *data, *epochs, f"--out={out}")
                _describe(json.loads(Path(out, "result.json").read_bytes()))
                report(f"{feedback}, recommend --all after {verb}", "recommend", out, "--all")


if __name__ == "__main__":
    main()
