"""Our side of speed.py. The workloads that it compares with TRL run on earlier commits too."""

import cProfile
import pstats
import tempfile
from collections import Counter
from dataclasses import replace
from functools import partial, wraps
from pathlib import Path
from statistics import median
from timeit import timeit

import psutil
import torch
from lightning import Callback
from speed_side import ON_GPU, RANK, lengths_at, note_children, now, peak_gb, run, timings

from lightning_cohort import (
    CohortDataModule,
    CohortModule,
    CohortTrainer,
    Episode,
    Method,
    Problem,
    Request,
)
from lightning_cohort.methods import CoRL, CoSIR
from lightning_cohort.tasks import MathTask


class FixedLengths(Method):
    """A group's replies have the workload's lengths, and earn 0 and 1 in turn."""

    def __init__(self, settings: dict):
        super().__init__(len(settings["lengths"]))
        self.lengths_at, self.is_given = partial(lengths_at, settings), settings.get("given")

    def rollout(self, problems, generate):
        replies = [
            {"demonstration": f"w{9 + n} " * (length - 1)}
            if self.is_given
            else {"max_new_tokens": length}
            for n, length in enumerate(self.lengths_at(self.step))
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


class AlternatingCoRL(CoRL):
    """The votes are taken, and their rewards then replaced, so that no group is skipped."""

    def __init__(self, settings: dict):
        super().__init__(len(settings["lengths"]))
        self.lengths_at = partial(lengths_at, settings)

    def rollout(self, problems, generate):
        [length] = set(self.lengths_at(self.step))

        def generate_to_length(requests):
            return generate([replace(request, max_new_tokens=length) for request in requests])

        return super().rollout(problems, generate_to_length)

    def score(self, episodes):
        super().score(episodes)
        FixedLengths.score(self, episodes)


def method(settings):
    if settings.get("cosir"):
        return AlternatingCoSIR(len(settings["lengths"]), demonstrations=0, private_answers="final")
    return AlternatingCoRL(settings) if settings.get("co_rl") else FixedLengths(settings)


def build(settings):
    if settings.get("quickstart"):
        from lightning_cohort.recipe.parsed import Recipe

        recipe = Recipe(["--config=quickstart", "--data.val=null"])
        return recipe.module(), recipe.data
    models = settings["models"] * settings.get("policies", 1)
    module = CohortModule(
        {f"p{n}": {"model": model, "lora": {"rank": RANK}} for n, model in enumerate(models)},
        method(settings),
        task=MathTask(instruction=""),
        rollout={"max_new_tokens": max(settings["lengths"]), "engine": "transformers"},
        optimizer={"lr": 1e-5},  # `auto` would spend the first steps on measuring.
        **settings.get("module", {}),
    )
    for policy in module.cohort.policies.values():
        policy.chat.end_ids = frozenset()
    games = {"generator": "rating_table", "split": "train", "size": 9, "agents": 2, "turns": 2}
    problems = games if settings.get("cosir") else [*map(Problem, settings["questions"])]
    return module, CohortDataModule(problems, batch_size=settings["problems"], shuffle=False)


class Clock(Callback):
    """From the end of one step to the end of the next, so that all that is written counts."""

    def __init__(self):
        self.steps, self.is_inside, self.created = [], False, now()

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
        self.start_seconds = now() - self.created  # Loading and the start-up checks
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
        found = {"seconds": now() - self.began, "sampling": batch.metrics["time/rollout"]}
        found["outside_model"] = 1 - self.inside / found["seconds"]
        found["calls_per_token"] = self.calls / max(len(turn.token_ids) for turn in turns)
        found["turns"] = turns if trainer.max_steps < 100 else []  # `leaks` must hold nothing.
        files = sum(1 for _ in Path(tempfile.gettempdir()).rglob("*"))
        found["held"] = process.memory_info().rss >> 20, process.num_fds(), files
        self.steps.append(found)
        note_children()
        self.began, self.inside, self.calls = now(), 0.0, 0


def ours(settings, folder):
    torch.backends.mkldnn.enabled = settings.get("onednn", True)
    (module, data), clock = build(settings), Clock()
    if not settings.get("shortcuts", True):
        without_shortcuts()
    parts = profiled(module) if settings.get("profile") else {}
    options = {"max_steps": settings["steps"], "precision": settings["precision"]}
    options |= {"default_root_dir": folder, "enable_progress_bar": False}
    CohortTrainer(callbacks=[clock], **options).fit(module, data)
    warm = clock.steps[1:] or clock.steps
    found = timings(clock.steps) | {"start_seconds": clock.start_seconds}
    for key in () if ON_GPU else ("outside_model", "calls_per_token"):
        found[key] = median(step[key] for step in warm)
    found["over_loaded_gb"] = peak_gb() - clock.loaded_gb
    found["pass_tokens"] = module.sampler.limits.micro_batch_tokens
    found |= {phase: slowest(profile) for phase, profile in parts.items()}
    if len(clock.steps) >= 100:
        found["mb_files_and_temporary_files"] = [clock.steps[n]["held"] for n in (19, 99, -1)]
    if settings.get("rates"):
        found["gflops"] = rates(module.cohort, warm)
        found["share"] = found["gflops"]["step"] / found["gflops"]["machine"]
    return found


def profiled(module):
    """A cProfile of each half of the last step."""
    profiles = {}

    def in_profile(phase, function):
        def call(*args, **kwargs):
            profiles[phase] = cProfile.Profile()
            return profiles[phase].runcall(function, *args, **kwargs)

        return wraps(function)(call)

    module.collector.collect = in_profile("in_sampling", module.collector.collect)
    module.training_step = in_profile("in_training", module.training_step)
    return profiles


def slowest(profile):
    """The functions with the most seconds of their own. Autograd's work is in `run_backward`."""
    own = Counter()
    for (file, _, name), (_, _, seconds, *_) in pstats.Stats(profile).stats.items():
        own[f"{Path(file).name} {name}".removeprefix("~ ")] += seconds
    return {name: round(seconds, 2) for name, seconds in own.most_common(12)}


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


def forward_work(policy, turns):
    """The operations of one forward pass, counting each prompt once and the frozen layers alone."""
    model, turns = policy.base.scorer.model, [turn for turn in turns if turn.policy == policy.name]
    head = model.get_output_embeddings().weight.numel()
    body = sum(p.numel() for k, p in model.named_parameters() if "layers" in k and "lora" not in k)
    prompts = sum(map(len, {turn.prompt_ids for turn in turns}))
    replies = sum(len(turn.token_ids) for turn in turns)
    return 2 * body * (prompts + replies) + 2 * head * replies


def rates(cohort, steps):
    """Useful GFLOP/s, and the machine's. Sampling is one forward pass's work, and training two."""
    policies = cohort.policies.values()
    work = sum(forward_work(policy, step["turns"]) for policy in policies for step in steps) / 1e9
    seconds = sum(step["seconds"] for step in steps)
    sampling = sum(step["sampling"] for step in steps)
    square = torch.randn(2048, 2048, device=cohort.hardware.device, dtype=cohort.hardware.dtype)
    kernels = [lambda: square @ square]
    if torch.backends.mkldnn.is_available() and not ON_GPU:
        kernels.append(
            lambda: torch.ops.mkldnn._linear_pointwise(square, square, None, "none", [], "")
        )
    fastest = min(
        timeit(lambda kernel=kernel: (kernel(), now()), number=1) for kernel in kernels * 4
    )
    return {
        "sampling": round(work / sampling, 1),
        "training": round(2 * work / (seconds - sampling), 1),
        "step": round(3 * work / seconds, 1),
        "machine": round(2 * 2048**3 / fastest / 1e9),
    }


if __name__ == "__main__":
    run(ours)
