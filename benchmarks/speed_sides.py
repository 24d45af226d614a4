"""One measured run of speed.py: `speed_sides.py ours|trl SETTINGS RESULT`."""

import json
import os
import random
import resource
import sys
import tempfile
import time
from functools import wraps
from itertools import islice
from pathlib import Path
from statistics import median
from timeit import timeit

import psutil
import torch
import transformers

from lightning_cohort.cli.doctor.random_models import SHAPES, save_random_model, shape

GROUP, RANK, PROMPT_TOKENS = 8, 16, range(100, 161)
ON_GPU = torch.cuda.is_available()
RANDOM = {
    "random": SHAPES["SmolLM2-135M"],
    "vocabulary": shape("llama", 150_000, 32, 64, 2, 2, 1, 16),
    "tiny": shape("llama", 512, 64, 128, 2, 2, 1, 32),
}


def now():
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def questions(settings):
    tokenizer, rng = transformers.AutoTokenizer.from_pretrained(settings["model"]), random.Random(0)
    texts = (
        " ".join(f"w{rng.randrange(3, 500)}" for _ in range(rng.randrange(160)))
        for _ in range(10**5)
    )
    if settings["questions"] and "w1" not in tokenizer.chat_template:
        texts = (
            json.loads(x)["question"] for x in Path(settings["questions"]).read_text().splitlines()
        )

    def length(text):
        chat = [{"role": "user", "content": text}]
        return len(tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"])

    fitting = (text for text in texts if length(text) in PROMPT_TOKENS)
    return list(islice(fitting, settings["problems"] * settings["steps"]))


def trl(settings, folder):
    from datasets import Dataset
    from peft import LoraConfig
    from trl import GRPOConfig, GRPOTrainer

    class Clock(transformers.TrainerCallback):
        def on_step_begin(self, *_, **__):
            self.began = now()

        def on_step_end(self, *_, **__):
            seconds.append(now() - self.began)

    def alternating(completions, **_):
        return [float(n % 2) for n in range(len(completions))]

    config = GRPOConfig(
        folder,
        max_steps=settings["steps"],
        num_generations=GROUP,
        per_device_train_batch_size=GROUP,
        gradient_accumulation_steps=settings["problems"],
        max_completion_length=settings["tokens"],
        generation_kwargs={"min_new_tokens": settings["tokens"]},
        model_init_kwargs={"dtype": "float32"},
        gradient_checkpointing=False,
        beta=0.0,
        bf16=False,
        use_cpu=not ON_GPU,
        disable_dropout=True,
        shuffle_dataset=False,
        save_strategy="no",
        report_to="none",
    )
    rows, seconds = [{"prompt": [{"role": "user", "content": q}]} for q in questions(settings)], []
    lora = LoraConfig(
        r=RANK, lora_alpha=2 * RANK, target_modules="all-linear", task_type="CAUSAL_LM"
    )
    options = {
        "train_dataset": Dataset.from_list(rows),
        "peft_config": lora,
        "callbacks": [Clock()],
    }
    GRPOTrainer(settings["model"], alternating, config, **options).train()
    return {"seconds": median(seconds[1:] or seconds)}


def build(settings):
    from lightning_cohort import CohortDataModule, CohortModule, Problem
    from lightning_cohort.cli.doctor.workload import Alternating
    from lightning_cohort.cli.recipe import Recipe
    from lightning_cohort.methods import CoSIR
    from lightning_cohort.tasks import MathTask

    class AlternatingCoSIR(CoSIR):
        score = Alternating.score

    if settings.get("quickstart"):
        recipe = Recipe(["--config=quickstart", "--data.val=null"])
        return recipe.module(), recipe.data
    is_cosir = settings.get("cosir")
    module = CohortModule(
        {
            f"p{n}": {"model": settings["model"], "lora": {"rank": RANK}}
            for n in range(settings.get("policies", 1))
        },
        AlternatingCoSIR(GROUP, demonstrations=0, private_answers="final")
        if is_cosir
        else Alternating(GROUP),
        task=MathTask(instruction=""),
        rollout={"max_new_tokens": settings["tokens"], "engine": "transformers"},
        # One group to a pass, as TRL has it
        micro_batch_tokens=settings.get(
            "budget", 1024 if is_cosir else 160 + GROUP * settings["tokens"]
        ),
        share_prompts=bool(settings.get("share", True)),
    )
    for policy in module.cohort.policies.values():
        policy.chat.end_ids = frozenset()
    games = {"generator": "rating_table", "split": "train", "size": 9, "agents": 2, "turns": 2}
    problems = games if is_cosir else [*map(Problem, questions(settings))]
    return module, CohortDataModule(problems, batch_size=settings["problems"], shuffle=False)


def ours(settings, folder):
    from lightning import Callback

    from lightning_cohort import CohortTrainer
    from lightning_cohort.policies.fast.scorer import Scorer
    from lightning_cohort.training import update

    torch.backends.mkldnn.enabled = settings.get("onednn", True)
    module, data = build(settings)
    steps, inside = [], {"seconds": 0.0}
    if not settings.get("shortcuts", True):
        without_shortcuts(update)

    def timed(function):
        @wraps(function)
        def run(*args, **kwargs):
            if inside.setdefault("depth", 0):
                return function(*args, **kwargs)
            inside["depth"], began = 1, now()
            try:
                return function(*args, **kwargs)
            finally:
                inside.update(depth=0, seconds=inside["seconds"] + now() - began)

        return run

    Scorer.score, module.manual_backward = timed(Scorer.score), timed(module.manual_backward)

    class Clock(Callback):
        """From the end of one step to the end of the next, so that all that is written counts."""

        def on_train_start(self, *_):
            for base in module.cohort.bases:
                base.scorer.model.forward = timed(base.scorer.model.forward)
            self.began, inside["seconds"] = now(), 0.0

        def on_train_batch_end(self, trainer, _, outputs, batch, index):
            process, turns = psutil.Process(), [t for e in batch.episodes for t in e.turns]
            prompts = sum(map(len, {turn.prompt_ids for turn in turns}))
            found = {"seconds": now() - self.began, "sampling": batch.metrics["time/rollout"]}
            found["outside_model"] = 1 - inside["seconds"] / found["seconds"]
            found["tokens"] = prompts, sum(len(turn.token_ids) for turn in turns)
            files = sum(1 for _ in Path(tempfile.gettempdir()).rglob("*"))
            steps.append(
                found | {"held": (process.memory_info().rss >> 20, process.num_fds(), files)}
            )
            self.began, inside["seconds"] = now(), 0.0

    options = {"max_steps": settings["steps"], "precision": "32-true", "enable_progress_bar": False}
    CohortTrainer(default_root_dir=folder, callbacks=[Clock()], **options).fit(module, data)
    warm = steps[1:] or steps
    found = {
        key: median(step[key] for step in warm) for key in ("seconds", "sampling", "outside_model")
    }
    if len(steps) >= 100:
        found["mb_files_and_temporary_files"] = [steps[n]["held"] for n in (19, 99, -1)]
    if len(module.cohort.policies) == 1 and settings.get("share", True):
        found["gflops"] = rates(module.cohort.bases[0].scorer.model, warm)
    return found


def without_shortcuts(update):
    """Score silent groups and repeated replies too. A repeat is told apart by its identity."""
    from lightning_cohort.objective.packing import Sample

    class Distinct(tuple):
        def __eq__(self, other):
            return self.turn is other.turn

        def __hash__(self):
            return id(self.turn)

    def of(turn):
        reply = Distinct(turn.token_ids)
        reply.turn = turn
        return Sample(turn.prompt_ids, reply)

    Sample.of, update.any = of, lambda _: True


def rates(model, steps):
    """Useful matrix work a second, counting each prompt once and the frozen weights alone."""
    head = model.get_output_embeddings().weight.numel()
    body = sum(p.numel() for k, p in model.named_parameters() if "layers" in k and "lora" not in k)
    work = (
        sum(2 * body * (p + r) + 2 * head * r for p, r in (step["tokens"] for step in steps)) / 1e9
    )
    sampling = sum(step["sampling"] for step in steps)
    square = torch.randn(2048, 2048, device=model.device)
    kernels = [lambda: square @ square]
    if torch.backends.mkldnn.is_available() and not ON_GPU:
        kernels.append(
            lambda: torch.ops.mkldnn._linear_pointwise(square, square, None, "none", [], "")
        )
    fastest = min(
        timeit(lambda kernel=kernel: (kernel(), now()), number=1) for kernel in kernels * 4
    )
    training = 2 * work / (sum(step["seconds"] for step in steps) - sampling)
    return {
        "sampling": round(work / sampling),
        "training": round(training),
        "machine": round(2 * 2048**3 / fastest / 1e9),
    }


if __name__ == "__main__":
    side, settings, result = sys.argv[1], json.loads(sys.argv[2]), Path(sys.argv[3])
    os.environ["TMPDIR"] = tempfile.tempdir = tempfile.mkdtemp(dir=result.parent)
    if settings["model"] in RANDOM:
        settings["model"] = save_random_model(result.parent / "model", RANDOM[settings["model"]])
    found = {"ours": ours, "trl": trl}[side](settings, str(result.parent / "run"))
    peak = torch.cuda.max_memory_allocated() if ON_GPU else 1024 * resource.getrusage(0).ru_maxrss
    found["peak_gb"] = peak / 2**30
    result.write_text(
        json.dumps({k: round(v, 3) if isinstance(v, float) else v for k, v in found.items()})
    )
