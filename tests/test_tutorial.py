"""The commands of the tutorial and of serving.md, with a tiny model in place of each real one."""

import re
import shlex
from pathlib import Path

import pytest

from lightning_cohort.cli import main
from tests import tiny
from tests.in_process import sweeps_in_process
from tests.served import serving

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]


def test_it_runs_from_the_spreadsheet_to_the_exported_and_served_model(
    llama, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    text = re.sub(r"HuggingFaceTB/[\w-]+", llama, (ROOT / "docs/tutorial.md").read_text())
    text += (ROOT / "docs/serving.md").read_text()
    blocks = dict(re.findall(r"```(yaml|python)\n(.*?)```", text, re.DOTALL))
    Path("sums.yaml").write_text(blocks["yaml"].replace("max_steps: 8", "max_steps: 1"))
    *commands, serve = map(shlex.split, re.findall("^lightning-cohort (.*)", text, re.MULTILINE))
    with sweeps_in_process():
        for command in commands:
            main(command)
    printed = "".join(capsys.readouterr())
    assert "prompts leave out" not in printed and '"reply": "47 + 38 =' in printed
    assert Path("sums-merged/model.safetensors").is_file()
    assert (
        "| CoRL | ensemble | 2 | vote of 16 at temperature 1 |" in Path("comparison.md").read_text()
    )
    port, names = str(tiny.free_port()), {}
    with serving([*serve, "--port", port], port, tmp_path / "log"):
        exec(blocks["python"].replace("8000", port), names)
    assert names["reply"].choices[0].message.content.startswith("47 + 38 =")
