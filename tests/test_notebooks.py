"""The notebooks, with small settings put in after the cell that is tagged "parameters"."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests import tiny

pytestmark = pytest.mark.slow

SUMS = {"generator": "arithmetic", "size": 2}
# Dealing the training games takes longer than a fit, so the three fits share one deal.
GAMES = """
from lightning_cohort.data import read_problems
TRAIN, VAL = read_problems(TRAIN), VAL | {"size": 1}
"""


@pytest.mark.parametrize("name", ["co_rl", "agon", "cosir"])
def test_it_runs_from_top_to_bottom_and_trains_again(roomy, tmp_path, name):
    notebook = nbformat.read(Path(__file__).parents[1] / f"notebooks/{name}.ipynb", as_version=4)
    cells = {cell.id: cell for cell in notebook.cells}
    data = "TRAIN, VAL = " + repr([SUMS | {"split": split} for split in ("train", "val")])
    small = [
        f"MODELS = dict.fromkeys(MODELS, {roomy!r})",
        "STEPS, BATCH_SIZE, MAX_NEW_TOKENS, WARMUP_STEPS = 2, 1, 4, 1",
        GAMES if name == "cosir" else data,
    ]
    cells["parameters"].source += "\n" + "\n".join(small)
    if name != "co_rl":  # Once is enough for the slowest cell.
        cells["doctor"].source = "import sys"
    train = cells["train"].source
    notebook.cells += map(nbformat.v4.new_code_cell, (train, 'RUN = HOME / "again"', train))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    text = "".join(output.get("text", "") for output in outputs)
    assert any("image/png" in output.get("data", {}) for output in outputs)
    [view] = [output.data for output in cells["train"].outputs if "data" in output]
    assert view["text/plain"].startswith("step 2/2") and "tokens/s" in view["text/html"]
    assert "\x1b" not in "".join(output.get("text", "") for output in cells["train"].outputs)
    assert "Resuming after step 2" in text
    assert "=== step 2" in text
    assert name != "co_rl" or " passed, " in text
    runs = [tiny.checkpoint(tmp_path / folder) for folder in (f"cohort-runs/{name}", "again")]
    tiny.assert_identical(*(run["state_dict"] for run in runs))
