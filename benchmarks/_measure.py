"""What a command, a function or a running process costs. Linux only."""

import multiprocessing
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("ROWLINE_TEST_BENCH_DATA", ROOT / ".cache" / "benchmarks"))
ROWLINE = str(Path(sys.executable).with_name("rowline"))

# A child's peak memory starts at its parent's, so a small process has to stand between.
_LAUNCHER = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as file:
    print(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss, file=file)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Cost(NamedTuple):
    wall: float
    cpu: float
    """In seconds, as `wall` is, with every thread and every child that was waited for."""
    peak: float
    """The most resident memory of any one process, in MB."""
    answer: Any = None

    def __str__(self):
        return f"{self.wall:.3g} s, {self.peak:,.0f} MB"

    def since(self, earlier):
        """Between two readings of `process`."""
        return self._replace(wall=self.wall - earlier.wall, cpu=self.cpu - earlier.cpu)


def command(*arguments, **options):
    """The whole process. The answer is its stdout, and `options` go to `subprocess.run`."""
    with tempfile.NamedTemporaryFile("r") as report:
        launcher = [sys.executable, "-ISc", _LAUNCHER, report.name, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        done = subprocess.run(launcher, **pipes | options)
        assert done.returncode == 0, f"{arguments} failed: {done.stderr}"
        wall, cpu, kibibytes = map(float, report.read().split())
    return Cost(wall, cpu, kibibytes * 1024 / 1e6, done.stdout)


def function(call, *arguments):
    """One call of a module-level function, in a new process.

    What its module imports at the top counts towards the memory, and not towards the time.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(timed, call, *arguments).result()


def timed(call, *arguments):
    """One call in this process, whose past counts towards the peak."""
    wall, cpu = time.perf_counter(), _cpu()
    answer = call(*arguments)
    return Cost(time.perf_counter() - wall, _cpu() - cpu, process(os.getpid()).peak, answer)


def _cpu():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def process(pid):
    """A running process so far. Its `wall` is a clock's reading, of use only in `since`."""
    status, stat = (Path(f"/proc/{pid}/{name}").read_text() for name in ("status", "stat"))
    ticks = sum(map(int, stat.rpartition(")")[2].split()[11:15]))
    peak = int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 / 1e6
    return Cost(time.perf_counter(), ticks / os.sysconf("SC_CLK_TCK"), peak)


def resident(pid):
    """A running process's memory now, in MB."""
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def medians(*measurements, repeats=3):
    """Each measurement's median `Cost` by wall time. They take turns, so noise hits them alike."""
    rounds = [[measure() for measure in measurements] for _ in range(repeats)]
    return [
        sorted(costs, key=lambda cost: cost.wall)[repeats // 2]
        for costs in zip(*rounds, strict=True)
    ]


def data(name, build):
    """A folder that `build(folder)` fills once. Put the size and the recipe's version in `name`."""
    folder, finished = DATA / name, DATA / f"{name}.finished"
    if not (finished.exists() and folder.exists()):
        print(f"  making {name}", file=sys.stderr, flush=True)
        finished.unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        build(folder)
        finished.touch()
    return folder


def cache(table):
    """Brings its files into the page cache."""
    files = list(table.rglob("*.*"))
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda n: sum(len(f.read_bytes()) for f in files[n::16]), range(16)))


def scratch():
    """A folder for one `with` block. It lies beside the data, since /tmp may be in memory."""
    DATA.mkdir(parents=True, exist_ok=True)
    return _Scratch(dir=DATA, prefix="scratch-")


class _Scratch(tempfile.TemporaryDirectory):
    def __enter__(self):
        return Path(self.name)
