"""The workloads of speed.py: their sizes, their models and their questions."""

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
    "tiny": shape("llama", 512, 64, 128, 2, 2, 1, 32),
    "tiny2": shape("llama", 512, 128, 256, 2, 4, 2, 32),
}
SHORT = {"problems": 4, "lengths": [32] * 8}
UNEQUAL = [16, 190, 43, 512, 26, 116, 312, 71]
STATIC = {"cache_implementation": "static"}
CHUNKED = {"generation_kwargs": {"prefill_chunk_size": 64}}
# `trl` holds the fastest arguments of GRPOConfig that --search found on a Zen 4, and `rows` is its
# per_device_train_batch_size.
COMPARED = {
    "short": SHORT | {"trl": {"rows": 2} | STATIC},
    "long": {"problems": 2, "lengths": [128] * 8, "trl": {"rows": 2} | STATIC},
    "unequal": {"problems": 2, "lengths": UNEQUAL, "trl": {"rows": 1} | STATIC},
    "co_rl": SHORT | {"problems": 2, "co_rl": True, "trl": {"rows": 2} | STATIC},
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
    """The first step has questions of one word, and replies of two tokens."""
    count = settings["problems"]
    asked = [f"w{3 + n}" for n in range(count)] + settings["questions"][count:]
    return settings | {"questions": asked, "warm_up": [2] * len(settings["lengths"])}
