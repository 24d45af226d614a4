import json

import pytest

from lightning_cohort import CohortError
from lightning_cohort.cli import main
from lightning_cohort.methods import CoRL
from lightning_cohort.rollout.engines.base import Completion
from lightning_cohort.rollout.engines.transformers.engine import TransformersEngine
from tests import tiny


def test_a_rewrite_must_keep_its_numbers_and_one_policy_reads_it(
    roomy, tmp_path, monkeypatch, capsys
):
    given, written = tmp_path / "given.csv", tmp_path / "written.jsonl"
    given.write_text("question,answer,level\nAdd 2 and 3.,5,a\nHalve 8.,4,b\n")
    replies = iter(["2 and 3 make 5.", *["Halve nine."], "Sum 3 and 2.", *["Half of 9?"] * 3])

    def sample(engine, jobs, *_):
        encoded = [list(engine._policies["writer"].chat.encode_reply(next(replies))) for _ in jobs]
        return [Completion(ids, [0.0] * len(ids)) for ids in encoded]

    with monkeypatch.context() as patch:
        patch.setattr(TransformersEngine, "sample", sample)
        main(["rephrase", f"--model={roomy}", f"--questions={given}", f"--output={written}"])
    assert "1 keep their own wording" in capsys.readouterr().err
    assert [json.loads(line) for line in written.read_text().splitlines()] == [
        {"question": "Add 2 and 3.", "answer": "5", "level": "a", "rephrased": "Sum 3 and 2."},
        {"question": "Halve 8.", "answer": "4", "level": "b", "rephrased": "Halve 8."},
    ]

    policies = {"a": roomy, "b": {"model": roomy, "question_column": "Rephrased"}}
    data = {"train": written, "val": given, "shuffle": False}
    _, run = tiny.fit(tmp_path / "run", policies, method=CoRL(2), data=data, steps=1)
    assert ["Sum 3" in turn.prompt for turn in run.batches[0].episodes[0].turns] == [0, 0, 1, 1]
    with pytest.raises(CohortError, match="line 2 has no text under the question_column"):
        tiny.fit(tmp_path / "other", policies, data={"train": given})
