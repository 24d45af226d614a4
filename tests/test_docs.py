"""The docs and the bundled recipes, against the code."""

import inspect
import json
import re
from pathlib import Path

import pytest
import yaml

from lightning_cohort import CohortDataModule, CohortModule, cli, recipe
from lightning_cohort.policies.settings import LoraSettings, PolicySettings
from lightning_cohort.rollout.vllm_settings import VllmSettings
from tests import tiny

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_every_key_is_documented():
    page = (ROOT / "docs/recipes.md").read_text()
    classes = [
        CohortModule,
        CohortDataModule,
        PolicySettings,
        LoraSettings,
        VllmSettings,
        *cli._SECTIONS.values(),
    ]
    keys = {key for cls in classes for key in inspect.signature(cls).parameters}
    assert {key for key in keys if not re.search(rf"[`.]{key}`", page)} == set()


def test_the_python_page_runs(llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in blocks("docs/python.md", "python"):
        exec(re.sub(r"HuggingFaceTB/[\w-]+", llama, code), names)
    assert tiny.checkpoint("runs/python")["global_step"] == 2
    assert names["YesOrNo"]().vote(["I say Yes.", "yes", "no", "maybe"]) == "yes"
    _, run = tiny.fit(tmp_path / "own", {"a": {"model": llama}}, method=names["RightAndShort"]())
    assert run.metric("train/a/reward") == [0, 0]


@pytest.mark.parametrize("name", [*recipe.bundled_recipes(), "README.md"])
def test_recipes_run_with_tiny_models_in_place_of_their_own(roomy, tmp_path, name):
    if name == "README.md":
        (tmp_path / "readme.yaml").write_text(blocks(name, "yaml")[0])
        name = str(tmp_path / "readme.yaml")
    given = recipe.layer([name], {})
    policies = given["model"]["policies"]
    row = {"question": "1 + 1?", "final_answer": "2", "difficulty": 5, "expression": "1 + 1"}
    if "code" in name:
        row = {"text": "Give 2.", "test_list": ["assert f() == 2"]}
    (tmp_path / "rows.jsonl").write_text(json.dumps(row))

    def few(source):
        return {"size": 2} if "generator" in source else {"path": str(tmp_path / "rows.jsonl")}

    small = {
        "trainer": {
            "max_steps": 1,
            "default_root_dir": str(tmp_path),
            "accelerator": "cpu",
            "strategy": "auto",
            "precision": "32-true",
        },
        "model": {
            "policies": {policy: {"model": roomy} for policy in policies},
            "rollout": {"max_new_tokens": 2, "engine": "transformers"},
        },
        "data": {"batch_size": 2} | {key: few(given["data"][key]) for key in ("train", "val")},
    }
    (tmp_path / "small.yaml").write_text(yaml.safe_dump(small))
    cli.main(["fit", "--config", name, "--config", str(tmp_path / "small.yaml")])
    assert {path.name for path in tmp_path.glob("best/*")} == set(policies)


@pytest.mark.parametrize(
    "row", re.findall(r"\| `(--model.*)` \|", (ROOT / "docs/agon.md").read_text())
)
def test_agons_controls_run_as_written(roomy, tmp_path, row):
    small = [f"--model.policies.{name}.model={roomy}" for name in "ab"]
    small += ["--trainer.max_steps=1", f"--trainer.default_root_dir={tmp_path}", "--data.val=null"]
    cli.main(["fit", "--config=agon-cpu", "--model.rollout.max_new_tokens=2", *small, *row.split()])
    assert len((tmp_path / "transcripts/train-000001.jsonl").read_bytes().splitlines()) == 4 * 16
