"""The measurements of speed.py, as lines of JSON, and the table that is made of them."""

import json
from collections import defaultdict
from pathlib import Path
from statistics import median

OURS = ("ours", "compiled", "no_onednn")
_COLUMNS = ("workload", "side", "rounds", "step, s", "sampling, s", "warm-up, s", "peak GB")


class Results:
    """With a file, its earlier measurements count too, if they were made with the same `setup`."""

    def __init__(self, file, setup):
        self._file, self._setup = file and Path(file), setup
        self._found = defaultdict(dict)
        if self._file and self._file.exists():
            for row in map(json.loads, self._file.read_text().splitlines()):
                if row["setup"] == setup:
                    self._found[row["workload"], row["side"]][row["round"]] = row

    def rounds(self, workload, side):
        """The measurements by the number of their round."""
        return self._found.get((workload, side), {})

    def add(self, workload, side, number, found):
        row = {"workload": workload, "side": side, "round": number, **found, "setup": self._setup}
        self._found[workload, side][number] = row
        if self._file:
            with self._file.open("a") as file:
                print(json.dumps(row), file=file)

    def markdown(self, workloads):
        """Each side's medians, and then the medians of the ratios in the rounds that two share."""
        medians, ratios = [], []
        for workload in workloads:
            sides = [side for name, side in self._found if name == workload]
            medians += [[workload, side, *self._medians(workload, side)] for side in sides]
            pairs = [(a, b) for a in sides if a in OURS for b in sides if b not in OURS]
            ratios += [[workload, *pair, *self._ratios(workload, *pair)] for pair in pairs]
        over = ("workload", "side", "over", "rounds", "speed", "memory")
        return f"{_table(_COLUMNS, medians)}\n\n{_table(over, ratios)}"

    def _medians(self, workload, side):
        rows = self.rounds(workload, side).values()

        def cell(key, form):
            return format(median(row[key] for row in rows), form)

        times = [cell(key, ".1f") for key in ("seconds", "sampling", "first_seconds")]
        return [len(rows), *times, cell("peak_gb", ".2f")]

    def _ratios(self, workload, side, other):
        ours, theirs = self.rounds(workload, side), self.rounds(workload, other)
        if not (shared := ours.keys() & theirs.keys()):
            return [0, "", ""]
        speed = median(theirs[n]["seconds"] / ours[n]["seconds"] for n in shared)
        memory = median(ours[n]["peak_gb"] / theirs[n]["peak_gb"] for n in shared)
        return [len(shared), f"{speed:.2f}×", f"{memory:.2f}"]  # noqa: RUF001


def _table(columns, rows):
    lines = [columns, ["---"] * len(columns), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
