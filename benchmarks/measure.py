"""Times entire processes in alternating rounds, so that noise affects all commands equally."""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

BENCHMARK_DIRECTORY = Path(__file__).parent
WORK_DIRECTORY = BENCHMARK_DIRECTORY.parent / ".tools/benchmarks"
ROUND_COUNT = int(os.environ.get("ROUNDS", "3"))
STANDPIPE_COMMAND = [sys.executable, "-m", "standpipe"]
# A child's peak memory starts at its parent's, so a small launcher starts each command.
_LAUNCHER_SCRIPT = """
import os, sys
_, status, usage = os.wait4(os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status) not in {0, 3})  # 3 tells of rejects
"""

Command = Sequence[object]


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float

    @classmethod
    def from_runs(cls, runs: Sequence[Timing]) -> Timing:
        """Return the median time and the highest peak memory of `runs`."""
        return cls(
            statistics.median(run.seconds for run in runs), max(run.megabytes for run in runs)
        )


def compare_commands(
    title: str,
    commands: dict[str, Command],
    check: Callable[[str, Path, str], None],
    round_count: int = ROUND_COUNT,
) -> None:
    """Time each command in an empty directory, and print a table of the results.

    After each run, `check` receives the command's name, that directory and its stdout.
    """
    compileall.compile_dir(
        BENCHMARK_DIRECTORY.parent / "src", quiet=1
    )  # as any installed package is
    runs: dict[str, list[Timing]] = {name: [] for name in commands}
    for _ in range(round_count):
        for name, command in commands.items():
            with tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as directory:
                timing, stdout = _run_command(command, Path(directory))
                check(name, Path(directory), stdout)
            runs[name].append(timing)
    medians = {name: Timing.from_runs(timings) for name, timings in runs.items()}
    baseline = next(iter(medians.values())).seconds
    print(f"\n{title}\n\n| | Seconds | Range | Peak MB | Ratio |\n|---|---|---|---|---|")
    for name, result in medians.items():
        times = sorted(run.seconds for run in runs[name])
        cells = f"{result.seconds:.2f} | {times[0]:.2f} to {times[-1]:.2f} | {result.megabytes:.0f}"
        print(f"| {name} | {cells} | {result.seconds / baseline:.2f} |", flush=True)


def install_peer_environment() -> Path:
    """Install the other tools in a separate environment, and return its interpreter.

    Their version constraints therefore do not affect Standpipe's dependencies.
    """
    python, uv = WORK_DIRECTORY / "peers/bin/python", [sys.executable, "-m", "uv", "--quiet"]
    if not python.exists():
        subprocess.run([*uv, "venv", "--python", sys.executable, python.parents[1]], check=True)
    arguments = [
        "pip",
        "install",
        "--compile-bytecode",
        "-p",
        python,
        "-r",
        BENCHMARK_DIRECTORY / "peers.txt",
    ]
    subprocess.run([*uv, *arguments], check=True)
    return python


def get_or_create_input(name: str, create: Callable[[Path], object]) -> Path:
    if not (path := WORK_DIRECTORY / name).exists():
        WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
        create(temporary_path := WORK_DIRECTORY / f"draft-{name}")
        temporary_path.rename(path)
    return path


def time_command(command: Command) -> tuple[Timing, str]:
    """Run `command` once in an empty directory, and return its timing and stdout."""
    with tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as directory:
        return _run_command(command, Path(directory))


def _run_command(command: Command, directory: Path) -> tuple[Timing, str]:
    os.sync()
    launch_command = [sys.executable, "-S", "-c", _LAUNCHER_SCRIPT, *map(str, command)]
    started = time.perf_counter()
    process = subprocess.run(launch_command, cwd=directory, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    if process.returncode:
        raise SystemExit(f"{command} failed:\n{process.stdout[-2000:]}{process.stderr[-2000:]}")
    stdout, _, kilobytes = process.stdout.rstrip().rpartition("\n")
    return Timing(seconds, int(kilobytes) * 1024 / 1e6), stdout
