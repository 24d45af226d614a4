import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def test_the_wheel_works_outside_the_checkout(llama, tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, f"--target={tmp_path / 'site'}", Path(__file__).parents[1]], check=True)
    small = [f"--model.policies.{name}.model={llama}" for name in ("granite", "smol")]
    small += ["--trainer.max_steps=1", "--data.val.size=2", "--trainer.default_root_dir=run"]
    path = f"site{os.pathsep}{Path(__file__).with_name('startup')}"
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": path}, "check": True}
    for arguments in (["fit", "--config=quickstart", *small], ["report", "run"]):
        subprocess.run([tmp_path / "site/bin/lightning-cohort", *arguments], **options)
    assert (tmp_path / "run/report.html").is_file()
    assert (tmp_path / "site/lightning_cohort/recipes/quickstart.yaml").is_file()
