import numpy
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer
from tokenizers.models import BPE

from lightning_cohort import CohortError
from lightning_cohort.core.files import writing


@pytest.mark.parametrize(
    "write",
    [
        lambda path: path.write_text("text"),
        lambda path: save_file({"weight": numpy.zeros(1)}, path),
        lambda path: Tokenizer(BPE()).save(str(path)),
    ],
    ids=["python", "safetensors", "tokenizers"],
)
def test_a_failed_write_names_the_path_and_the_cause(tmp_path, write):
    path = tmp_path / "missing" / "file"
    with pytest.raises(CohortError, match=r"Cannot write .*file: .*No such file"), writing(path):
        write(path)


def test_a_bug_is_not_reported_as_a_failed_write(tmp_path):
    with pytest.raises(KeyError), writing(tmp_path):
        raise KeyError("step")
