import pytest
import torch

from lightning_cohort.cli import main
from lightning_cohort.objective.packing import Sample
from lightning_cohort.policies import base_model as base
from lightning_cohort.policies.memory import base_size
from tests import tiny


@pytest.mark.parametrize("kind", ["llama", "qwen3", "gemma3", "gpt2"])
def test_sizes_against_a_loaded_model(tmp_path, kind):
    wide = {"hidden_size": 128, "intermediate_size": 384} if kind in ("llama", "qwen3") else {}
    policy = tiny.load_cohort({"a": {"model": tiny.save_model(tmp_path, kind, **wide)}}).policies[
        "a"
    ]
    size, parameters = (
        base_size([policy], torch.float32),
        list(policy.base.scorer.model.parameters()),
    )
    assert size.trained == sum(p.nbytes for p in parameters if p.requires_grad)
    assert size.weights == sum(p.nbytes for p in parameters if not p.requires_grad)
    saved = {}

    def note(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor
        return tensor

    with policy.scoring(), torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
        policy.base.scorer.score([Sample((5,) * 199, (6, 7))], 1.0)
    for parameter in parameters:
        saved.pop(parameter.untyped_storage().data_ptr(), None)
    measured = sum(tensor.untyped_storage().nbytes() for tensor in saved.values())
    assert 200 * size.layers * size.layer == pytest.approx(measured, rel=0.35)


@pytest.mark.parametrize(("card", "verdict"), [(16, "should fit in 16"), (0.5, "will not fit")])
def test_it_shows_prompts_and_loads_nothing(llama, tmp_path, monkeypatch, capsys, card, verdict):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(base, "load_model", lambda *_: pytest.fail("weights were loaded"))
    policies = [f"--model.policies.{name}={llama}" for name in ("granite", "smol")]
    main(["plan", "--config=quickstart", *policies, f"--memory_gb={card}"])
    printed = capsys.readouterr().out
    assert printed.count("  | Answer: ") == 2
    assert verdict in printed
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("is_named", [False, True])
def test_it_says_when_held_out_answers_are_not_read(pair, tmp_path, capsys, is_named):
    (path := tmp_path / "rows.csv").write_text("question,Correct result\n1 + 1?,2\n2 + 2?,\n")
    val = {"path": str(path), "columns": {"answer": "Correct result"} if is_named else {}}
    flags = [f"--model.policies={pair}", "--model.method=CoRL", "--trainer.max_steps=1"]
    flags.append("--model.rollout.max_new_tokens=4")
    main(
        ["plan", *flags, "--data.train={generator: arithmetic, split: train}", f"--data.val={val}"]
    )
    printed, warned = capsys.readouterr()
    assert ("val: 2 problems, 1 with an answer" in printed) == is_named
    assert ("data.val has no labels" in warned) == ("are correct_result." in warned) != is_named
