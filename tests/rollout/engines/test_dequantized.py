import pytest
import torch
import transformers

from lightning_cohort.objective.packing import Sample
from lightning_cohort.rollout.engines.vllm.dequantized import save_dequantized
from tests import families, tiny

SAMPLE = Sample(tuple(range(10, 30)), tuple(range(40, 70)))


@pytest.mark.parametrize("kind", ["tied", "qwen3.5", "mixtral", "gpt2", "prequantized"])
def test_the_folder_is_the_nf4_base_with_no_adapter(tmp_path, kind):
    if config := (tiny.CONFIGS | families.FAMILIES).get(kind):
        model = given = families.save(tmp_path / "model", *config)
    else:
        model = given = tiny.save_model(tmp_path / "model", tie_word_embeddings=True, **tiny.WIDE)
    if kind == "prequantized":
        four_bit = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
        given = str(tmp_path / "4bit")
        families.as_published(model, quantization_config=four_bit).save_pretrained(given)
        tiny.save_tokenizer(given)
    policy = tiny.load_cohort({"a": {"model": given, "quantization": "nf4"}}).policies["a"]
    save_dequantized(policy.base, torch.float32, tmp_path / "copy")

    expected = policy.measure([SAMPLE], 1.0, 99, reference=True)[SAMPLE]["logprobs"]
    copy = families.as_published(tmp_path / "copy")
    assert not getattr(copy, "is_quantized", False)
    torch.testing.assert_close(tiny.plain_logprobs(copy, *SAMPLE), expected, rtol=0, atol=2e-4)
    assert (
        tiny.plain_logprobs(families.as_published(model), *SAMPLE) - expected
    ).abs().max() > 0.02
    assert (
        transformers.AutoTokenizer.from_pretrained(tmp_path / "copy").chat_template == tiny.TEMPLATE
    )
