"""Our side of speed.py. The workloads that it compares with TRL run on earlier commits too."""

import tempfile
from collections import Counter
from functools import wraps
from pathlib import Path
from statistics import median
from timeit import timeit

import psutil
import torch
from lightning import Callback
from speed_side import ON_GPU, RANK, now, peak_gb, run

from lightning_cohort import (
    CohortDataModule,
    CohortModule,
    CohortTrainer,
    Episode,
    Method,
    Problem,
    Request,
)
from lightning_cohort.methods import CoSIR
from lightning_cohort.tasks import MathTask


class FixedLengths(Method):
    """A group's replies have the given lengths, and earn 0 and 1 in turn."""

    def __init__(self, lengths: list[int], is_given: bool = False):
        super().__init__(len(lengths))
        self.lengths, self.is_given = lengths, is_given

    def rollout(self, problems, generate):
        replies = [
            {"demonstration": f"w{9 + n} " * (length - 1)}
            if self.is_given
            else {"max_new_tokens": length}
            for n, length in enumerate(self.lengths)
        ]
        asked = [(name, reply) for name in self.policies for reply in replies]
        turns = iter(generate([Request(n, p, **reply) for p in problems for n, reply in asked]))
        return [Episode(problem, [next(turns)[0] for _ in asked]) for problem in problems]

    def score(self, episodes):
        for episode in episodes:
            for number, turn in enumerate(episode.turns):
                turn.reward = number % 2


class AlternatingCoSIR(CoSIR):
    score = FixedLengths.score


def build(settings):
    if settings.get("quickstart"):
        from lightning_cohort.recipe.parsed import Recipe

        recipe = Recipe(["--config=quickstart", "--data.val=null"])
        return recipe.module(), recipe.data
    is_cosir, lengths = settings.get("cosir"), settings["lengths"]
    module = CohortModule(
        {
            f"p{n}": {"model": settings["model"], "lora": {"rank": RANK}}
            for n in range(settings.get("policies", 1))
        },
        AlternatingCoSIR(len(lengths), demonstrations=0, private_answers="final")
        if is_cosir
        else FixedLengths(lengths, settings.get("given", False)),
        task=MathTask(instruction=""),
        rollout={"max_new_tokens": max(lengths), "engine": "transformers"},
        optimizer={"lr": 1e-5},  # `auto` would spend the first steps on measuring.
        # One group to a pass
        micro_batch_tokens=settings.get("budget", 1024 if is_cosir else 160 + sum(lengths)),
        gradient_checkpointing=settings.get("checkpointing", False),
        share_prompts=bool(settings.get("share", True)),
    )
    for policy in module.cohort.policies.values():
        policy.chat.end_ids = frozenset()
    games = {"generator": "rating_table", "split": "train", "size": 9, "agents": 2, "turns": 2}
    problems = games if is_cosir else [*map(Problem, settings["questions"])]
    return module, CohortDataModule(problems, batch_size=settings["problems"], shuffle=False)


class Clock(Callback):
    """From the end of one step to the end of the next, so that all that is written counts."""

    def __init__(self):
        self.steps, self.is_inside = [], False

    def timed(self, function):
        @wraps(function)
        def call(*args, **kwargs):
            if self.is_inside or ON_GPU:  # There it would wait for each decode step.
                return function(*args, **kwargs)
            self.is_inside, began = True, now()
            try:
                return function(*args, **kwargs)
            finally:
                self.is_inside, self.inside = False, self.inside + now() - began

        return call

    def count(self, *_):
        self.calls += not torch.is_grad_enabled()

    def on_train_start(self, trainer, module):
        module.manual_backward = self.timed(module.manual_backward)
        for scorer in (base.scorer for base in module.cohort.bases):
            scorer.score, scorer.model.forward = map(
                self.timed, (scorer.score, scorer.model.forward)
            )
            scorer.model.register_forward_pre_hook(self.count)
        held = torch.cuda.memory_allocated() if ON_GPU else psutil.Process().memory_info().rss
        self.loaded_gb, self.began, self.inside, self.calls = held / 2**30, now(), 0.0, 0

    def on_train_batch_end(self, trainer, _, outputs, batch, index):
        process, turns = psutil.Process(), [t for e in batch.episodes for t in e.turns]
        prompts = sum(map(len, {turn.prompt_ids for turn in turns}))
        found = {"seconds": now() - self.began, "sampling": batch.metrics["time/rollout"]}
        found["outside_model"] = 1 - self.inside / found["seconds"]
        found["calls_per_token"] = self.calls / max(len(turn.token_ids) for turn in turns)
        found["tokens"] = prompts, sum(len(turn.token_ids) for turn in turns)
        files = sum(1 for _ in Path(tempfile.gettempdir()).rglob("*"))
        found["held"] = process.memory_info().rss >> 20, process.num_fds(), files
        self.steps.append(found)
        self.began, self.inside, self.calls = now(), 0.0, 0


def ours(settings, folder):
    torch.backends.mkldnn.enabled = settings.get("onednn", True)
    (module, data), clock = build(settings), Clock()
    if not settings.get("shortcuts", True):
        without_shortcuts()
    parts = timed_parts(module) if settings.get("profile") else {}
    options = {"max_steps": settings["steps"], "precision": settings["precision"]}
    options |= {"default_root_dir": folder, "enable_progress_bar": False}
    CohortTrainer(callbacks=[clock], **options).fit(module, data)
    warm = clock.steps[1:] or clock.steps
    keys = ["seconds", "sampling"] + ([] if ON_GPU else ["outside_model", "calls_per_token"])
    found = {key: median(step[key] for step in warm) for key in keys}
    found["over_loaded_gb"] = peak_gb() - clock.loaded_gb
    found |= parts
    if len(clock.steps) >= 100:
        found["mb_files_and_temporary_files"] = [clock.steps[n]["held"] for n in (19, 99, -1)]
    if settings.get("rates"):
        found["gflops"] = rates(module.cohort.bases[0].scorer.model, warm)
    return found


def timed_parts(module):
    """The seconds in a few functions, as they add up. It needs the oneDNN path, on an AMD CPU."""
    from lightning_cohort.policies.fast import layers
    from lightning_cohort.rollout.engines.transformers import paged_attention, step

    seconds, phase = Counter(), [None]

    def timed(name, function):
        def call(*args, **kwargs):
            began, result = now(), function(*args, **kwargs)
            if phase[0]:
                seconds[f"{phase[0]}: {name}"] += now() - began
            return result

        return call

    def collect(*args, collect=module.collector.collect):
        phase[0] = "sampling"
        batch, phase[0] = collect(*args), "training"
        return batch

    attention = paged_attention.PagedAttention
    attention.__call__ = timed("attention", attention.__call__)
    layers._multiply, step.draw = timed("weights", layers._multiply), timed("drawing", step.draw)
    module.collector.collect = collect
    return seconds


def without_shortcuts():
    """Score silent groups and repeated replies too. A repeat is told apart by its identity."""
    from lightning_cohort.objective.packing import Sample
    from lightning_cohort.training import update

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
    run(ours)
