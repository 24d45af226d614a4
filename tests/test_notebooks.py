"""The notebooks: their runs with tiny models, their estimated times, and Co-RL's own files."""

import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pandas as pd
import pytest
import torch
from nbclient import NotebookClient

from benchmarks.decode_cost.models import MODELS, Model
from lightning_cohort.data import read_problems
from lightning_cohort.planning import duration
from lightning_cohort.planning import plan as printing
from lightning_cohort.planning.cards import T4
from tests import tiny

NAMES = ["co_rl", "agon", "cosir"]
SHAPES = {
    "Qwen/Qwen2.5-0.5B-Instruct": Model("qwen2", 24, 896, 4864, 14, 2, 64, 151936),
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": MODELS["SmolLM2-1.7B"],
    "HuggingFaceTB/SmolLM2-135M-Instruct": Model("llama", 30, 576, 1536, 9, 3, 64, 49152),
}
# Each stage's opening prompt, with SmolLM2's tokenizer. The tests' own has a token for each byte.
PROMPT_TOKENS = {"co_rl": [130], "agon": [44, 17], "cosir": [178, 122]}
DOWNLOAD_RATE = 25e6  # Bytes a second, as the notebooks say

# Stands in for Colab's upload dialog, which may open only once.
UPLOAD = """
import shutil, types
def upload(folder):
    Path(folder).mkdir()
    shutil.move("my sums.xlsx", folder)
sys.modules["google.colab"] = types.SimpleNamespace(files=types.SimpleNamespace(upload=upload))
"""
# Dealing and checking the bundled recipes' thousands of games takes longer than the fits.
FEW_PROBLEMS = """
save_whole_recipe = save_recipe
def save_recipe(name, recipe):
    few = {"train": {"size": 2}, "val": {"size": 1}, "batch_size": 1}
    return save_whole_recipe(name, recipe | {"data": few})
"""


def read(name):
    notebook = nbformat.read(Path(__file__).parents[1] / f"notebooks/{name}.ipynb", as_version=4)
    return notebook, {cell.id: cell for cell in notebook.cells}


def printed(cell):
    return "".join(output.get("text", "") for output in cell.outputs)


def sums(unlabeled, labeled):
    answers = [None] * unlabeled + [2 * n for n in range(unlabeled, unlabeled + labeled)]
    questions = [f"What is {n} + {n}?" for n in range(len(answers))]
    return pd.DataFrame({"Question": questions, "Final answer": answers}, dtype=object)


@pytest.fixture
def run_cells(tmp_path, monkeypatch):
    """Run some of a notebook's cells in this process, and return their variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", sys.argv)
    variables = {"Path": Path, "sys": sys}

    def run(name, *ids, **changes):
        variables.update(changes)
        for cell in map(read(name)[1].get, ids):
            exec(cell.source, variables)
        return variables

    return run


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_it_runs_from_top_to_bottom_and_again_after_a_disconnect(roomy, tmp_path, name):
    notebook, cells = read(name)
    small = [
        f"MODEL = MODEL_A = MODEL_B = {roomy!r}",
        "STEPS, WARM_START_STEPS, BATCH_SIZE, MAX_NEW_TOKENS, DATA = 2, 1, 1, 4, 'upload'",
    ]
    cells["parameters"].source += "\n" + "\n".join(small)
    cells["helpers"].source += UPLOAD if name == "co_rl" else FEW_PROBLEMS
    sums(3, 2).to_excel(tmp_path / "my sums.xlsx", index=False)
    if name != "co_rl":  # Once is enough for the slowest cell.
        cells["doctor"].source = "import sys"
    repeated = [cells[id].source for id in ("data", "train", "export") if id in cells]
    repeated.append(cells["export"].source.replace("MERGE = False", "MERGE = True"))
    notebook.cells.append(again := nbformat.v4.new_code_cell("\n".join(repeated)))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()

    stages = 1 if name == "co_rl" else 2
    assert len(re.findall(r"T4: \d+ second", printed(cells["plan"]))) == stages
    *_, view = [output.data for output in cells["train"].outputs if "data" in output]
    assert view["text/plain"].startswith("step 2/2") and "tokens/s" in view["text/html"]
    assert "\x1b" not in printed(cells["train"])
    assert "verdict" in printed(cells["results"])
    assert "What changed" in cells["results"].outputs[-1].data["text/html"]
    exports = list(tmp_path.glob(f"cohort-runs/{name}/export-*step-2/adapter_model.safetensors"))
    assert len(exports) == (1 if name == "cosir" else 2)
    merged = list(tmp_path.glob(f"cohort-runs/{name}/export-*step-2/model.safetensors"))
    assert len(merged) == (0 if name == "cosir" else 2)
    asked = r"Write message 1 of 2 .*\s+Its message: " if name == "cosir" else "Answer from "
    assert re.search(asked, printed(cells["ask"]))
    assert printed(again).count("Resuming after step") == stages
    if name == "co_rl":
        assert " passed, " in printed(cells["doctor"])
        assert re.search(r"train: 3 problems\s+val: 2 problems, 2 with", printed(cells["plan"]))


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_its_defaults_take_a_t4_no_longer_than_it_says(run_cells, tmp_path, monkeypatch, name):
    """Pass -s to see `plan`'s estimates."""
    settings = run_cells(name, "parameters", "helpers")
    models = {key: SHAPES[settings[key]] for key in settings if key.startswith("MODEL")}
    for key, shape in models.items():
        shape.config(max_position_embeddings=8192).save_pretrained(tmp_path / key)
        tiny.save_tokenizer(tmp_path / key)
        settings[key] = str(tmp_path / key)
    if name == "co_rl":  # A file stands in for GSM8K.
        sums(1000, 1319).to_csv("rows.csv", index=False)
        run_cells(name, "data", DATA="rows.csv")
    runs, print_plan, tokens = [], printing.print_plan, PROMPT_TOKENS[name]
    monkeypatch.setattr(printing, "print_plan", lambda run: (runs.append(run), print_plan(run)))
    monkeypatch.setattr(
        duration,
        "_prompt_tokens",
        lambda run, _: tokens[0 if run.collector.method.requirements.supervised else -1],
    )
    run_cells(name, "plan")

    opening = read(name)[0].cells[0].source
    rows = dict(re.findall(r"^\| (.*) \| (\d+) \|$", opening, re.MULTILINE))
    _, download, training, _ = minutes = list(map(int, rows.values()))
    assert sum(minutes) <= 40
    reply = settings["MAX_NEW_TOKENS"]
    seconds = sum(
        duration.estimate_duration(run, T4, duration.chosen_paths(run), reply).total for run in runs
    )
    assert 0.8 * training < seconds / 60 <= training
    bases = {p.source.name: p.source for p in runs[-1].collector.cohort.local_policies.values()}
    size = sum(2 * source.architecture.model.num_parameters() for source in bases.values())
    stated = 1e9 * float(re.search(r"downloading ([\d.]+) GB", opening)[1])
    assert size <= stated <= 60 * download * DOWNLOAD_RATE
    problems, task = runs[-1].data.val_problems, runs[-1].collector.task
    held_out, clusters = len(problems), len({task.cluster_of(p) or p.id for p in problems})
    gain = f"{150 / held_out**0.5:.0f}"
    if clusters < held_out:  # The verdict allows for problems that belong together.
        gain += f" to {150 / clusters**0.5:.0f}"
        assert f"only {clusters} different" in opening
    assert re.search(rf"{held_out:,} \w+, which can show a gain of about {gain} points", opening)


@pytest.mark.parametrize("name", NAMES)
def test_it_stops_on_a_colab_with_no_gpu(run_cells, monkeypatch, name):
    monkeypatch.setitem(sys.modules, "google.colab", SimpleNamespace())
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="Choose a T4"):
        run_cells(name, "parameters", "helpers")


@pytest.mark.parametrize(
    ("suffix", "unlabeled", "labeled", "trained", "held_out", "said"),
    [
        ("csv", 20, 6, 20, 6, "The rows with none are trained on"),
        ("jsonl", 20, 15, 20, 10, "The first 10 of those are held out"),
        ("csv", 0, 12, 6, 6, "does not see their answers"),
        ("xlsx", 1, 30, 20, 10, "does not see their answers"),
        ("xlsx", 12, 0, 12, 0, "nothing will show whether"),
    ],
)
def test_co_rl_holds_out_a_files_answers(
    run_cells, capsys, suffix, unlabeled, labeled, trained, held_out, said
):
    rows, path = sums(unlabeled, labeled), f"rows.{suffix}"
    if suffix == "jsonl":
        Path(path).write_text("\n".join(map(json.dumps, rows.to_dict("records"))))
    else:
        (rows.to_csv if suffix == "csv" else rows.to_excel)(path, index=False)
    run_cells("co_rl", "parameters", "helpers")
    found = run_cells("co_rl", "data", DATA=path, HELD_OUT=10)
    train, val = (read_problems(found[key]) if found[key] else [] for key in ("train", "val"))
    assert (len(train), len(val)) == (trained, held_out)
    assert all(problem.answer for problem in val)
    assert not {problem.question for problem in train} & {problem.question for problem in val}
    assert said in capsys.readouterr().out
