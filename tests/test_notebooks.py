from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests import tiny


@pytest.mark.parametrize("name", ["co_rl", "agon", "cosir"])
def test_it_runs_from_top_to_bottom_and_trains_again(roomy, tmp_path, monkeypatch, name):
    monkeypatch.setenv("COHORT_SMALL_MODEL", roomy)
    notebook = nbformat.read(Path(__file__).parents[1] / f"notebooks/{name}.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell('RUN = HOME / "again"\ntrain()'))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert any("Resuming after step 2" in output.get("text", "") for output in outputs)
    runs = [tiny.checkpoint(tmp_path / folder) for folder in (f"cohort-runs/{name}", "again")]
    tiny.assert_identical(*(run["state_dict"] for run in runs))
