import json
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from lightning_cohort.cli import main
from lightning_cohort.objective.packing import Sample
from tests import tiny

SAMPLE = Sample((5, 6, 7, 8), (9, 10, 11))
PLAIN = """
import json, sys, torch, transformers
found = []
for folder in sys.argv[1:]:
    assert transformers.AutoTokenizer.from_pretrained(folder).chat_template
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    logits = model(torch.tensor([[5, 6, 7, 8, 9, 10]])).logits[0, 3:]
    found.append(logits.log_softmax(-1)[range(3), [9, 10, 11]].tolist())
assert "lightning_cohort" not in sys.modules
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory, llama, tiny_model):
    root = tmp_path_factory.mktemp("export")
    dora = tiny.save_adapter(root / "start", llama, use_dora=True, alpha_pattern={"q_proj": 3})
    policies = {
        "p1": {"model": llama, "lora": {"rank": 2, "alpha": 9, "target_modules": ["v_proj"]}},
        "p10": {"model": llama, "adapter": dora},
        "gpt2": {"model": tiny_model("gpt2")},
        "nf4": {"model": tiny.save_model(root / "wide", **tiny.WIDE), "quantization": "nf4"},
    }
    module, _ = tiny.fit(
        root / "run", policies, task=tiny.FirstByte(), data={"val": tiny.problems(2)}
    )
    found = {
        k: p.measure([SAMPLE], 1.0, 99)[SAMPLE]["logprobs"]
        for k, p in module.cohort.policies.items()
    }
    return root / "run", policies, found


@pytest.mark.slow
def test_a_merged_model_gives_the_trainers_logprobs_without_our_package(trained, tmp_path):
    run, _, expected = trained
    for name in expected:
        main(["export", str(run), f"--policy={name}", "--merge", f"--output={tmp_path / name}"])
    assert not list(tmp_path.glob("*/adapter*"))
    printed = subprocess.check_output([sys.executable, "-c", PLAIN, *expected], cwd=tmp_path)
    found = dict(zip(expected, torch.tensor(json.loads(printed)), strict=True))
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)
    card = (tmp_path / "nf4/README.md").read_text()
    assert "| score | decoding | step 0 | step 2 | gain | verdict |" in card
    assert "`nf4`" in card


@pytest.mark.parametrize("name", ["p1", "p10"])
def test_an_adapter_needs_only_the_checkpoint(trained, tmp_path, name):
    run, policies, expected = trained
    torch.save(tiny.checkpoint(run), tmp_path / "alone.ckpt")
    main(
        ["export", str(tmp_path / "alone.ckpt"), f"--policy={name}", f"--output={tmp_path / 'out'}"]
    )
    plain = tiny.plain_peft(policies[name]["model"], tmp_path / "out")
    torch.testing.assert_close(tiny.plain_logprobs(plain, *SAMPLE), expected[name])


def test_the_best_adapter_and_a_wrong_base(trained, tmp_path, capsys):
    export = ["export", str(trained[0]), "--policy=p1"]
    main([*export, "--best", f"--output={tmp_path}"])
    files = (folder / "adapter_model.safetensors" for folder in (tmp_path, trained[0] / "best/p1"))
    tiny.assert_identical(*map(load_file, files))
    with pytest.raises(SystemExit):
        main([*export, f"--model={trained[1]['nf4']['model']}", f"--output={tmp_path / 'x'}"])
    assert "is not the base" in capsys.readouterr().err


def test_a_checkpoint_without_the_starting_adapters_config_finds_it_in_the_run(trained, tmp_path):
    run, policies, expected = trained
    stored = tiny.checkpoint(run)
    del stored["lightning_cohort"]["start_configs"]
    torch.save(stored, run / "checkpoints/old.ckpt")
    main(["export", str(run / "checkpoints/old.ckpt"), "--policy=p10", f"--output={tmp_path}"])
    plain = tiny.plain_peft(policies["p10"]["model"], tmp_path)
    torch.testing.assert_close(tiny.plain_logprobs(plain, *SAMPLE), expected["p10"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name one of p1, p10"),
        (["--policy=gpt"], "Did you mean 'gpt2'"),
        (["--output=.."], "exists"),
    ],
)
def test_mistakes(trained, tmp_path, capsys, arguments, message):
    with pytest.raises(SystemExit):
        main(["export", str(trained[0]), f"--output={tmp_path}", *arguments])
    assert message in capsys.readouterr().err


def test_a_merged_model_stops_at_the_token_that_ends_a_turn_in_its_template(tmp_path):
    template = "{% for m in messages %}{{ m.content }}<s>{% endfor %}"
    model = tiny.save_model(tmp_path / "base", template=template)
    module, _ = tiny.fit(tmp_path / "run", {"a": model}, steps=1)
    policy = module.cohort.policies["a"]
    assert policy.chat.end_ids > policy.source.end_ids
    main(["export", str(tmp_path / "run"), "--merge", f"--output={tmp_path / 'out'}"])
    config = json.loads((tmp_path / "out/generation_config.json").read_text())
    assert config["eos_token_id"] == sorted(policy.chat.end_ids)


def test_of_two_exports_to_one_folder_the_later_fails(trained, tmp_path, monkeypatch, capsys):
    def export(name):
        main(["export", str(trained[0]), f"--policy={name}", f"--output={tmp_path / 'out'}"])

    def interleaved(*args, **kwargs):
        monkeypatch.undo()
        export("p10")
        return "The other card"

    monkeypatch.setattr("lightning_cohort.export.writing.model_card", interleaved)
    with pytest.raises(SystemExit):
        export("p1")
    assert "was written meanwhile" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert "# p10" in (tmp_path / "out/README.md").read_text()
    assert load_file(tmp_path / "out/adapter_model.safetensors")


@pytest.mark.filterwarnings("ignore:.*lora_bias")
def test_an_adapter_that_cannot_be_merged_is_named_in_words(llama, tmp_path, capsys):
    start = tiny.save_adapter(tmp_path / "start", llama, lora_bias=True)
    tiny.fit(tmp_path / "run", {"a": {"model": llama, "adapter": start}}, steps=1)
    export = ["export", str(tmp_path / "run"), f"--output={tmp_path / 'out'}"]
    with pytest.raises(SystemExit):
        main([*export, "--merge"])
    assert "Export it without --merge" in capsys.readouterr().err
    main(export)
