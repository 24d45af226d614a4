"""The workloads of speed.py: their sizes, their models and their questions.

`module` holds arguments of CohortModule, and `trl` those of GRPOConfig.
"""

import json
import random
from itertools import islice
from pathlib import Path

from transformers import AutoTokenizer

from lightning_cohort.doctor.random_models import SHAPES, save_random_model, shape

PROMPT_TOKENS = range(100, 161)
RANDOM = {
    "random": SHAPES["SmolLM2-135M"],
    "random2": shape("llama", 49152, 960, 2560, 32, 15, 5, 64),  # SmolLM2-360M's
    "vocabulary": shape("llama", 150_000, 32, 64, 2, 2, 1, 16),
    "tiny": shape("llama", 512, 64, 128, 2, 2, 1, 32),
    "tiny2": shape("llama", 512, 128, 256, 2, 4, 2, 32),
    # Qwen3.5's layers: three of linear attention, and then one of full attention
    "hybrid": shape("qwen3_5_text", 49152, 512, 1536, 8, 4, 2, 128)
    | {"linear_num_key_heads": 8, "linear_num_value_heads": 8}
    | {"linear_key_head_dim": 64, "linear_value_head_dim": 64},
}
SHORT = {"problems": 4, "lengths": [32] * 8}
UNEQUAL = [16, 190, 43, 512, 26, 116, 312, 71]
STATIC = {"cache_implementation": "static"}
CHUNKED = {"generation_kwargs": {"prefill_chunk_size": 64}}
# These are compared between the sides. `trl` is the fastest that --search found on a Zen 4, and
# `rows` is its per_device_train_batch_size.
COMPARED = {
    "short": SHORT | {"trl": {"rows": 2} | STATIC},
    "long": {"problems": 2, "lengths": [128] * 8, "trl": {"rows": 2} | STATIC},
    "unequal": {"problems": 2, "lengths": UNEQUAL, "trl": {"rows": 1} | STATIC},
    "co_rl": SHORT | {"problems": 2, "co_rl": True, "trl": {"rows": 2} | STATIC},
    "two_policies": SHORT | {"problems": 2, "policies": 2},
    "hybrid": {
        "problems": 12,
        "lengths": [32] * 2,
        "models": ["hybrid"],
        "is_hybrid": True,
        "trl": {"rows": 1} | CHUNKED,
    },
}
# Sampling and training are timed apart, so each try changes a setting of both.
SEARCH = [
    {"rows": 8},
    {"rows": 4} | STATIC,
    {
        "rows": 2,
        "use_transformers_continuous_batching": True,
        "transformers_continuous_batching_config": {
            "page_size": 32,
            "num_blocks": 512,
            "max_batch_tokens": 512,
        },
    },
    {"rows": 1} | CHUNKED,
]
MAX_TRL_TOKENS = 3000  # A training pass of TRL's takes about 4 MB a token.
SCALING = {
    "profile": [COMPARED[name] | {"profile": True, "steps": 1} for name in ("long", "unequal")],
    "less_memory": [
        COMPARED["long"] | {"steps": 1, "module": module}
        for module in (
            {"micro_batch_tokens": 1184},  # A whole group
            {},
            {"micro_batch_tokens": 320},
            {"gradient_checkpointing": True},
        )
    ],
    "ten_times": [SHORT | {"problems": n, "steps": 2} for n in (2, 20)],
    "big_vocabulary": [
        {
            "problems": 1,
            "lengths": [n] * 8,
            "steps": 1,
            "models": ["vocabulary"],
            "module": {"micro_batch_tokens": 8 * n + 160},
        }
        for n in (1024, 4096)
    ],
    "long_reply": [
        {"problems": 1, "lengths": [n - 160] * 2, "steps": 1, "models": ["random"], "given": True}
        | {"module": {"gradient_checkpointing": True}}
        for n in (1024, 8192)
    ],
    "leaks": [{"problems": 2, "lengths": [8] * 8, "steps": 200, "models": ["tiny"]}],
    "cosir": [
        {"cosir": True, "problems": 1, "lengths": [8] * 8, "steps": 1}
        | {"module": {"share_prompts": shares}}
        for shares in (True, False)
    ],
    "quickstart": [SHORT | {"quickstart": True, "steps": 3, "shortcuts": s} for s in (1, 0)],
}


def questions(settings, file):
    """Within a step, no two have the same length."""
    tokenizer, rng = AutoTokenizer.from_pretrained(settings["models"][0]), random.Random(0)
    texts = (
        " ".join(f"w{rng.randrange(3, 500)}" for _ in range(rng.randrange(160)))
        for _ in range(10**5)
    )
    if file and "w1" not in tokenizer.chat_template:
        texts = (json.loads(line)["question"] for line in Path(file).read_text().splitlines())

    def step():
        seen = set()
        for text in texts:
            chat = [{"role": "user", "content": text}]
            length = len(
                tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
            )
            if length in PROMPT_TOKENS and length not in seen:
                seen.add(length)
                yield text

    return [q for _ in range(settings["steps"]) for q in islice(step(), settings["problems"])]


def prepared(settings, file, folder):
    """The settings with their questions, and with folders for the names of random models."""
    models = []
    for name in settings["models"]:
        if name in RANDOM and not (folder / name).exists():
            save_random_model(folder / name, RANDOM[name])
        models.append(str(folder / name) if name in RANDOM else name)
    settings = settings | {"models": models, "longest_prompt": max(PROMPT_TOKENS)}
    return settings | {"questions": questions(settings, file)}


def with_cheap_warm_up(settings):
    """The first step has questions of one word, and replies of two tokens.

    Recurrent layers pad each row to 64 tokens, so a pass of many such rows would set a hybrid's
    peak memory. Its questions are longer.
    """
    count, words = settings["problems"], 60 if settings.get("is_hybrid") else 1
    asked = [" ".join([f"w{3 + n}"] * words) for n in range(count)] + settings["questions"][count:]
    return settings | {"questions": asked, "warm_up": [2] * len(settings["lengths"])}
