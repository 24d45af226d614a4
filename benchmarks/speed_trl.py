"""TRL's side of speed.py."""

from functools import partial
from statistics import median

import torch
import transformers
from datasets import Dataset
from peft import LoraConfig
from speed_side import ON_GPU, RANK, now, run
from trl import GRPOConfig, GRPOTrainer


class EndAt(transformers.LogitsProcessor):
    """Ends each reply of a group at its given length."""

    def __init__(self, lengths, end, start):
        self.lengths, self.end, self.start = lengths, end, start

    def __call__(self, ids, scores):
        lengths = self.lengths.to(ids.device).repeat(len(ids) // len(self.lengths))
        scores[:, self.end] = torch.where(ids.shape[1] + 1 - self.start == lengths, 1e9, -1e9)
        return scores


def fix_lengths(trainer, lengths):
    from transformers.generation.continuous_batching import ContinuousBatchingManager

    generate, add = trainer.model.generate, ContinuousBatchingManager.add_request
    end = partial(EndAt, torch.tensor(lengths), trainer.processing_class.eos_token_id)

    def generate_to_length(**inputs):
        return generate(**inputs, logits_processor=[end(inputs["input_ids"].shape[1])])

    def add_with_length(manager, **request):
        number = int(request["request_id"].rpartition("_")[2])
        limits = {"max_new_tokens": lengths[number % len(lengths)], "eos_token_id": -1}
        return add(manager, **request | limits)

    trainer.model.generate = generate_to_length
    ContinuousBatchingManager.add_request = add_with_length


def trl(settings, folder):
    seconds, sampling, lengths = [], [], settings["lengths"]

    class Clock(transformers.TrainerCallback):
        def on_step_begin(self, *_, **__):
            self.began = now()

        def on_step_end(self, *_, **__):
            seconds.append(now() - self.began)

    def alternating(completion_ids, **_):
        assert [*map(len, completion_ids)] == lengths * settings["problems"]
        sampling.append(now() - clock.began)
        return [float(n % 2) for n in range(len(completion_ids))]

    options = dict(settings["trl"])
    rows = options.pop("rows")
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
    trainer = GRPOTrainer(settings["model"], alternating, config, **given)
    fix_lengths(trainer, lengths)
    trainer.train()
    return {"seconds": median(seconds[1:] or seconds), "sampling": median(sampling[1:] or sampling)}


if __name__ == "__main__":
    run(trl)
