"""What the benchmarks share. Importing it also makes tests.support importable."""

import compileall
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
TRTDOCTOR = str(Path(sys.executable).with_name("trtdoctor"))
sys.path.insert(0, str(ROOT))

Argv = Sequence[str | Path]


class Run(NamedTuple):
    seconds: float
    peak_mb: float
    status: int


def run_once(argv: Argv, environment: Mapping[str, str] | None = None) -> Run:
    """Wall time and peak resident memory of one process. The peak is never below this process's own."""
    started = time.perf_counter()
    process = subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return Run(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6, process.returncode)


def compare(commands: Mapping[str, Argv], rounds: int, environment: Mapping[str, str] | None = None) -> dict[str, Run]:
    """Median time and highest peak of each command. They take turns, so that a busy machine slows all alike."""
    compileall.compile_dir(ROOT / "trtdoctor", quiet=1)  # as an install does
    runs: dict[str, list[Run]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, argv in commands.items():
            runs[name].append(run_once(argv, environment))
    return {
        name: Run(statistics.median(run.seconds for run in own), max(run.peak_mb for run in own), own[-1].status)
        for name, own in runs.items()
    }


class Figures:
    """Prints each figure beside its limit, and remembers whether one was missed."""

    def __init__(self) -> None:
        self.missed = False

    def show(self, name: str, value: float, unit: str, limit: float | None = None) -> None:
        verdict = "" if limit is None else f"  (limit {limit:g}: {'met' if value <= limit else 'MISSED'})"
        self.missed |= limit is not None and value > limit
        print(f"{name:<52}{value:>10.2f} {unit}{verdict}")

    def exit(self) -> None:
        sys.exit(int(self.missed))
