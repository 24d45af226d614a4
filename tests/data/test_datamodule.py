import subprocess
import sys

import pytest


@pytest.mark.slow
def test_a_script_can_make_a_data_module_at_its_top_level():
    """Its hyperparameters are saved from the outermost frame, which is far away under pytest."""
    script = "from lightning_cohort import *; print(CohortDataModule().hparams.batch_size)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "8\n"
