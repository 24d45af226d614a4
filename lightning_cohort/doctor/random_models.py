"""Language models with random weights, whose words are "w0", "w1" and so on."""

from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

_SIZES = (
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"),
    *("num_attention_heads", "num_key_value_heads", "head_dim"),
)


def shape(model_type: str, *sizes: int) -> dict[str, Any]:
    return {"model_type": model_type, **dict(zip(_SIZES, sizes, strict=True))}


SHAPES = {
    # vLLM's kernels need heads of 32 or more, and bitsandbytes' need blocks of 64.
    "tiny": shape("qwen3", 512, 128, 256, 2, 4, 2, 32) | {"initializer_range": 0.08},
    "SmolLM2-135M": shape("llama", 49152, 576, 1536, 30, 9, 3, 64),
    "Qwen3-0.6B": shape("qwen3", 151936, 1024, 3072, 28, 16, 8, 128),
}


def save_random_model(folder: Path, options: dict[str, Any]) -> str:
    config = transformers.AutoConfig.for_model(
        **options, tie_word_embeddings=True, max_position_embeddings=8192, eos_token_id=2
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    core = Tokenizer(models.WordLevel({f"w{n}": n for n in range(config.vocab_size)}, "w0"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="w2", pad_token="w2"
    )
    tokenizer.chat_template = "{% for m in messages %}{{ m.content }} {% endfor %}w1"
    tokenizer.save_pretrained(folder)
    return str(folder)
