import json

import bitsandbytes as bnb
import pytest
import torch
import transformers
from peft import PeftModel
from safetensors.torch import load_file, save_file

from lightning_cohort import CohortError
from lightning_cohort.cli import main
from lightning_cohort.objective.packing import Sample
from tests import families, tiny

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("wide"), **tiny.WIDE)


def test_a_base_is_shared_only_at_the_same_quantization(wide):
    kinds = {"a": "nf4", "b": "nf4", "c": "int8", "d": None}
    cohort = tiny.load_cohort(
        {k: {"model": wide, "quantization": v} for k, v in kinds.items()}, torch.bfloat16
    )
    assert cohort.policies["a"].base is cohort.policies["b"].base
    layers = [base.scorer.model.model.layers[0].mlp.up_proj.base_layer for base in cohort.bases]
    assert [type(layer) for layer in layers] == [
        bnb.nn.Linear4bit,
        bnb.nn.Linear8bitLt,
        torch.nn.Linear,
    ]
    assert layers[0].compute_dtype == torch.bfloat16
    assert {tensor.dtype for tensor in cohort.stored_tensors().values()} == {torch.float32}


def test_nf4_logprobs_and_gradients_are_plain_pefts(wide, tmp_path):
    settings = {"a": {"model": wide, "quantization": "nf4"}}
    policy = tiny.load_cohort(settings, gradient_checkpointing=True).policies["a"]
    policy.save_adapter(tmp_path)
    config = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
    )
    base = transformers.AutoModelForCausalLM.from_pretrained(
        wide, quantization_config=config, device_map="cpu"
    )
    plain = PeftModel.from_pretrained(base, tmp_path, is_trainable=True).train()
    samples = [Sample((5, 6, 7, 8), reply) for reply in ((9, 10, 11), (12, 13))]
    expected = torch.cat([tiny.plain_logprobs(plain, *sample) for sample in samples])
    expected.sum().backward()
    with policy.scoring():
        logprobs, _ = policy.base.scorer.score(samples, 1.0)
        logprobs.sum().backward()
    torch.testing.assert_close(logprobs, expected, rtol=0, atol=1e-4)
    tiny.assert_near(
        tiny.gradients(policy),
        torch.cat([p.grad.flatten() for p in plain.parameters() if p.requires_grad]),
    )


@pytest.mark.parametrize(
    ("quantization", "optimizer", "precision"),
    [
        ("nf4", "adamw_8bit", "32-true"),
        ("nf4", "adamw", "bf16-mixed"),
        ("int8", "adamw", "32-true"),
    ],
)
def test_training_moves_the_adapters_and_resumes_exactly(
    wide, tmp_path, quantization, optimizer, precision
):
    def fit(name, *callbacks, **options):
        return tiny.fit(
            tmp_path / name,
            # At this rank, the 8-bit optimizer finds the tensors large enough to quantize.
            {"a": {"model": wide, "quantization": quantization, "lora": {"rank": 32}}},
            steps=3,
            trainer={"precision": precision, "checkpoint_every_steps": 1, "callbacks": callbacks},
            **({"optimizer": {"lr": 1e-3, "name": optimizer}} | options),
        )[0].state_dict()

    whole = fit("whole")
    assert all(tensor.any() for tensor in whole.values())
    with pytest.raises(tiny.Crash.Error):
        fit("parts", tiny.Crash(after=2))
    tiny.assert_identical(fit("parts", ckpt_path="last"), whole)
    if optimizer == "adamw_8bit":
        assert "uint8" in str(
            tiny.checkpoint(tmp_path / "whole")["optimizer_states"][0]["state"][0]
        )
        with pytest.raises(CohortError, match="state of adamw_8bit"):
            fit("parts", ckpt_path="last", optimizer={})


STORED = {
    "nf4": {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
    | {"bnb_4bit_compute_dtype": torch.bfloat16},
    "int8": {"load_in_8bit": True},
}


@pytest.mark.parametrize(
    ("kind", "precision"),
    [("nf4", "32-true"), ("nf4", "bf16-mixed"), ("nf4", "16-mixed"), ("int8", "32-true")],
)
def test_a_checkpoint_that_was_saved_quantized_trains_and_merges(wide, tmp_path, kind, precision):
    config, model = transformers.BitsAndBytesConfig(**STORED[kind]), tmp_path / "model"
    options = {"quantization_config": config, "device_map": "cpu", "dtype": torch.bfloat16}
    transformers.AutoModelForCausalLM.from_pretrained(wide, **options).save_pretrained(model)
    tiny.save_tokenizer(model)
    options = {"trainer": {"precision": precision}, "optimizer": {"lr": 2e-2}}
    module, run = tiny.fit(tmp_path / "run", {"a": str(model)}, **options)
    assert min(run.metric("train/a/grad_norm")) > 0
    main(["export", str(tmp_path / "run"), f"--output={tmp_path / 'merged'}", "--merge"])
    merged, policy = families.as_published(tmp_path / "merged"), module.cohort.policies["a"]
    assert not hasattr(merged.config, "quantization_config")
    sample = Sample((5, 6, 7, 8), tuple(range(9, 40)))
    trained, bare = (policy.measure([sample], 1.0, 99, reference=r)[sample] for r in (False, True))
    found = tiny.plain_logprobs(merged, *sample)
    assert (found - trained["logprobs"]).abs().mean() < 0.05
    assert (found - bare["logprobs"]).abs().mean() > 0.2


def as_mxfp4(name, weight):
    """Random 4-bit codes, two to a byte, with a power of two for every 32, and what they mean."""
    if not name.endswith(("experts.gate_up_proj", "experts.down_proj")):
        return {name: weight}, weight
    experts, inputs, outputs = weight.shape
    codes = torch.randint(16, (experts, outputs, inputs // 32, 32))
    sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    values = torch.cat([sizes, -sizes])[codes].flatten(2).transpose(1, 2) / 16
    blocks = (codes[..., ::2] + 16 * codes[..., 1::2]).byte()
    scales = torch.full(blocks.shape[:-1], 127 - 4, dtype=torch.uint8)
    return {f"{name}_blocks": blocks, f"{name}_scales": scales}, values.contiguous()


def as_fp8(name, weight):
    if not name.endswith("proj.weight"):
        return {name: weight}, weight
    rounded = (64 * weight).to(torch.float8_e4m3fn)
    scales = torch.full((weight.shape[0] // 16, weight.shape[1] // 16), 1 / 64)
    return {name: rounded, f"{name}_scale_inv": scales}, rounded.float() / 64


@pytest.mark.parametrize(
    ("family", "convert", "config"),
    [
        ("gpt-oss", as_mxfp4, {"quant_method": "mxfp4"}),
        ("qwen3", as_fp8, {"quant_method": "fp8", "weight_block_size": [16, 16]}),
    ],
    ids=["mxfp4", "fp8"],
)
def test_a_format_with_no_backward_pass_is_dequantized(tmp_path, family, convert, config):
    kind, options = families.FAMILIES[family]
    for name in ("stored", "dense"):
        families.save(tmp_path / name, kind, options | {"intermediate_size": 64})
    files = [tmp_path / name / "model.safetensors" for name in ("stored", "dense")]
    converted = {name: convert(name, weight) for name, weight in load_file(files[0]).items()}
    stored = {name: part for parts, _ in converted.values() for name, part in parts.items()}
    for file, weights in zip(files, (stored, {k: v[1] for k, v in converted.items()}), strict=True):
        save_file({k: v.clone() for k, v in weights.items()}, file.with_suffix(".new"))
    for file in files:
        file.with_suffix(".new").replace(file)
    path = tmp_path / "stored/config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"quantization_config": config}))

    tiny.fit(tmp_path / "run", {"a": str(tmp_path / "stored")})
    main(["export", str(tmp_path / "run"), f"--output={tmp_path / 'merged'}", "--merge"])
    plain = families.plain_peft(
        families.as_published(tmp_path / "dense"), tmp_path / "run/adapters/a"
    )
    sample = Sample((5, 6, 7, 8), tuple(range(9, 20)))
    found = tiny.plain_logprobs(families.as_published(tmp_path / "merged"), *sample)
    torch.testing.assert_close(found, tiny.plain_logprobs(plain, *sample), rtol=0, atol=1e-3)
