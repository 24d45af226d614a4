"""Time each feature on a small and a large input, and print the table of docs/performance.md.

    python -m benchmarks.features               # all the features
    python -m benchmarks.features data votes    # some of them

The models are tiny and have random weights, so a figure is this package's own overhead. Each
feature runs on one thread in a fork of this process, after the imports, whose cost is printed
once. The small input runs first, so it also pays for whatever starts on first use.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import psutil

ONE_THREAD = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "TOKENIZERS_PARALLELISM": "0"}


def cpu_seconds():
    """The CPU time of this process and of all its descendants, running or ended."""
    own = psutil.Process()
    times = [process.cpu_times() for process in (own, *own.children(recursive=True))]
    return sum(t.user + t.system + t.children_user + t.children_system for t in times)


@contextmanager
def logged(folder):
    """Keep the commands' output out of the table, and show it if one fails."""
    path = folder / "log.txt"
    try:
        with path.open("w") as log, redirect_stdout(log), redirect_stderr(log):
            yield
    except SystemExit:
        raise RuntimeError(f"A command failed:\n{path.read_text()}") from None


def measure(feature, folder):
    """Run a feature's cases. What it does between them is set-up, and is not timed."""
    timings = []
    with logged(folder):
        for case in feature(folder):
            cpu, wall = cpu_seconds(), time.perf_counter()
            case.work()
            seconds = cpu_seconds() - cpu, time.perf_counter() - wall
            timings.append((case.feature, case.interface, case.size, *seconds))
    return timings


def table_rows(timings):
    rows = defaultdict(list)
    for feature, interface, *timing in timings:
        rows[feature, interface].append(timing)
    for (feature, interface), [(small, few, _), (large, many, wall)] in rows.items():
        cells = [feature, interface, small, f"{few:.2f}", large, f"{many:.2f}", f"{wall:.2f}"]
        yield f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="features to time; by default, all")
    names = parser.parse_args().names
    os.environ |= ONE_THREAD  # Before torch is imported

    from benchmarks.features.cases import FEATURES
    from benchmarks.features.runs import warm_up

    if unknown := [name for name in names if name not in FEATURES]:
        parser.error(f"there is no feature '{unknown[0]}'. Choose from: {', '.join(FEATURES)}.")
    with tempfile.TemporaryDirectory() as root:
        with logged(Path(root)):
            warm_up(Path(root) / "warm-up")
        print(f"The imports and a first tiny run took {cpu_seconds():.0f} CPU seconds.\n")
        print("| feature | interface | small input | CPU s | large input | CPU s | wall s |")
        print("|---|---|---|---|---|---|---|", flush=True)
        for name in names or FEATURES:
            folder = Path(root) / name
            folder.mkdir()
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as fork:
                timings = fork.submit(measure, FEATURES[name], folder).result()
            print(*table_rows(timings), sep="\n", flush=True)


if __name__ == "__main__":
    main()
