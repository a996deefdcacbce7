"""What the speed and memory benchmarks share: synthetic logs, and a watch on a child process."""

import argparse
import os
import resource
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from recbole_dancer.io.atomic import write_atomic
from recbole_dancer.paper.simulation.synthetic import synthetic_world
from recbole_dancer.paper.simulation.world_settings import WorldSettings

DANCER = (sys.executable, "-m", "recbole_dancer")
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Size:
    rows: int
    users: int
    items: int
    clicks: bool = False
    long_tail: bool = True  # without one, even a sparse log has nearly every user and item

    @property
    def name(self) -> str:
        return f"{'clicks' if self.clicks else 'ratings'}-{self.rows}-{self.users}-{self.items}"

    def dataset(self, folder: Path) -> str:
        """Return the name of a dataset of this size in `folder`, and write it if it is missing."""
        name = self.name
        path = folder / name / f"{name}.inter"
        if not path.exists():
            log = synthetic_world(self._world, seed=0).log
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomic(replace(log, propensity=None), path.with_suffix(".partial"))
            path.with_suffix(".partial").rename(path)
        return name

    @property
    def _world(self) -> WorldSettings:
        """Twenty years in which most items are born and then fade."""
        return WorldSettings(
            rows=self.rows,
            users=self.users,
            items=self.items,
            clicks=self.clicks,
            ages=20,
            new_items=0.9,
            activity_spread=1.0 if self.long_tail else 0.0,
            popularity_spread=1.5 if self.long_tail else 0.0,
            popularity_by_age=(3.0, 1.1, 0.6, 0.4),
            rating_by_age=(0.0,) if self.clicks else (0.3, -0.3),
            test_rows=1,
        )


ONE_MILLION = Size(1_000_000, 20_000, 5_000)
TEN_MILLION = Size(10_000_000, 200_000, 50_000)


def parser_with_folder(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="where synthetic logs are kept between runs")
    return parser


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_gb: float  # resident, summed over the process and its descendants
    output: str
    cpu_seconds: float  # of them all


def measure(*command: object, address_space: int | None = None) -> Cost:
    """Run a command to its end. `address_space` caps each process in bytes, as `ulimit -v` does."""

    def cap() -> None:
        if address_space is not None:
            resource.setrlimit(resource.RLIMIT_AS, (address_space, address_space))

    started = time.perf_counter()
    peak = 0
    cpu = {}
    process = psutil.Popen(
        [str(word) for word in command], stdout=subprocess.PIPE, text=True, preexec_fn=cap
    )
    while True:
        try:
            output, _ = process.communicate(timeout=_POLL_SECONDS)
            break
        except subprocess.TimeoutExpired:
            peak = max(peak, _peak_bytes(process))
            with suppress(psutil.NoSuchProcess):
                for member in (process, *process.children(recursive=True)):
                    cpu[member.pid] = sum(member.cpu_times()[:2])
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return Cost(time.perf_counter() - started, peak / 1e9, output, sum(cpu.values()))


def _peak_bytes(process: psutil.Process) -> int:
    """Return the memory of the process tree now, or the parent's high-water mark if higher."""
    with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
        status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
        highest = sum(int(line.split()[1]) * 1024 for line in status if "VmHWM" in line)
        family = process, *process.children(recursive=True)
        return max(highest, sum(member.memory_info().rss for member in family))
    return 0


def print_machine_load() -> None:
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}", flush=True)
