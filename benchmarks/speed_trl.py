"""TRL's sides of speed.py: sampling with transformers, or with vLLM in the same process."""

from functools import partial
from importlib.metadata import version
from itertools import cycle

import torch
import transformers
from datasets import Dataset
from peft import LoraConfig
from speed_side import ON_GPU, RANK, lengths_at, note_children, now, run, timings
from trl import GRPOConfig, GRPOTrainer

BLOCK = 32  # The smallest that vLLM's CPU kernels take, so that a group shares most of its prompt
DTYPES = {"32-true": "float32", "bf16-mixed": "bfloat16", "16-mixed": "float16"}


class EndAt(transformers.LogitsProcessor):
    """Ends each reply of a group at its given length."""

    def __init__(self, lengths, end, start):
        self.lengths, self.end, self.start = lengths, end, start

    def __call__(self, ids, scores):
        lengths = self.lengths.to(ids.device).repeat(len(ids) // len(self.lengths))
        scores[:, self.end] = torch.where(ids.shape[1] + 1 - self.start == lengths, 1e9, -1e9)
        return scores


def fix_lengths(trainer, lengths):
    """`lengths()` gives those of the step under way."""
    from transformers.generation.continuous_batching import ContinuousBatchingManager

    generate, add = trainer.model.generate, ContinuousBatchingManager.add_request
    end = trainer.processing_class.eos_token_id

    def generate_to_length(**inputs):
        ending = EndAt(torch.tensor(lengths()), end, inputs["input_ids"].shape[1])
        return generate(**inputs, logits_processor=[ending])

    def add_with_length(manager, **request):
        number = int(request["request_id"].rpartition("_")[2])
        limits = {"max_new_tokens": lengths()[number % len(lengths())], "eos_token_id": -1}
        return add(manager, **request | limits)

    trainer.model.generate = generate_to_length
    ContinuousBatchingManager.add_request = add_with_length


def fix_vllm_lengths(trainer, lengths):
    llm = trainer.vllm_generation.llm
    generate = llm.generate

    def generate_to_length(prompts, sampling_params, **options):
        each = [sampling_params.clone() for _ in prompts]
        for params, length in zip(each, cycle(lengths())):
            params.max_tokens = length
        return generate(prompts, sampling_params=each, **options)

    llm.generate = generate_to_length


def vllm_options(settings):
    """Return GRPOConfig's options, and set those of the engine that it does not offer.

    The engine has the precision of the other sides, and a cache that just holds the step.
    """
    from trl.generation import vllm_generation

    config = transformers.AutoConfig.from_pretrained(*settings["models"])
    per_token = 2 * 4 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim
    prompt, lengths = settings["longest_prompt"], settings["lengths"]
    tokens = settings["problems"] * (prompt + sum(length + 2 * BLOCK for length in lengths))
    vllm_generation.LLM = partial(
        vllm_generation.LLM,
        dtype=DTYPES[settings["precision"]],
        block_size=BLOCK,
        kv_cache_memory_bytes=per_token * tokens,
        enforce_eager=not settings["vllm"]["compile"],
    )
    return {
        "use_vllm": True,
        "generation_kwargs": {"ignore_eos": True, "stop_token_ids": []},
        "vllm_mode": "colocate",
        "vllm_max_model_length": prompt + max(lengths),
        "vllm_importance_sampling_correction": False,  # That would cost another forward pass.
    }


def trl(settings, folder):
    steps, lengths = [], settings["lengths"]

    def lengths_now():
        return lengths_at(settings, trainer.state.global_step)

    class Clock(transformers.TrainerCallback):
        def on_step_begin(self, *_, **__):
            self.began = now()

        def on_step_end(self, *_, **__):
            steps[-1]["seconds"] = now() - self.began
            note_children()

    def alternating(completion_ids, **_):
        assert [*map(len, completion_ids)] == lengths_now() * settings["problems"]
        steps.append({"sampling": now() - clock.began})
        return [float(n % 2) for n in range(len(completion_ids))]

    options = dict(settings["trl"])
    rows = options.pop("rows")
    if "vllm" in settings:
        options = vllm_options(settings)
    config = GRPOConfig(
        folder,
        max_steps=settings["steps"],
        num_generations=len(lengths),
        per_device_train_batch_size=rows,
        gradient_accumulation_steps=settings["problems"] * len(lengths) // rows,
        max_completion_length=max(lengths),
        model_init_kwargs={"dtype": "float32"},
        gradient_checkpointing=False,
        beta=0.0,
        bf16=settings["precision"] == "bf16-mixed",
        fp16=settings["precision"] == "16-mixed",
        use_cpu=not ON_GPU,
        disable_dropout=True,
        shuffle_dataset=False,
        save_strategy="no",
        report_to="none",
        **options,
    )
    prompts = [{"prompt": [{"role": "user", "content": q}]} for q in settings["questions"]]
    lora = LoraConfig(
        r=RANK, lora_alpha=2 * RANK, target_modules="all-linear", task_type="CAUSAL_LM"
    )
    clock = Clock()
    given = {"train_dataset": Dataset.from_list(prompts), "peft_config": lora, "callbacks": [clock]}
    trainer = GRPOTrainer(*settings["models"], alternating, config, **given)
    (fix_vllm_lengths if config.use_vllm else fix_lengths)(trainer, lengths_now)
    trainer.train()
    return timings(steps) | {"trl": version("trl")}


if __name__ == "__main__":
    run(trl)
