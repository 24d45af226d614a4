"""Our side of speed.py."""

from dataclasses import replace
from functools import partial

import torch
from lightning import Callback
from speed_side import RANK, lengths_at, note_children, now, run, timings

from lightning_cohort import (
    CohortDataModule,
    CohortModule,
    CohortTrainer,
    Episode,
    Method,
    Problem,
    Request,
)
from lightning_cohort.methods import CoRL
from lightning_cohort.tasks import MathTask


class FixedLengths(Method):
    """A group's replies have the workload's lengths, and earn 0 and 1 in turn."""

    def __init__(self, settings: dict):
        super().__init__(len(settings["lengths"]))
        self.lengths_at = partial(lengths_at, settings)

    def rollout(self, problems, generate):
        asked = [(name, length) for name in self.policies for length in self.lengths_at(self.step)]
        requests = [Request(name, p, max_new_tokens=n) for p in problems for name, n in asked]
        turns = iter(generate(requests))
        return [Episode(problem, [next(turns)[0] for _ in asked]) for problem in problems]

    def score(self, episodes):
        for episode in episodes:
            for number, turn in enumerate(episode.turns):
                turn.reward = number % 2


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


def build(settings):
    models = settings["models"]
    module = CohortModule(
        {f"p{n}": {"model": model, "lora": {"rank": RANK}} for n, model in enumerate(models)},
        AlternatingCoRL(settings) if settings.get("co_rl") else FixedLengths(settings),
        task=MathTask(instruction=""),
        rollout={"max_new_tokens": max(settings["lengths"]), "engine": "transformers"},
        optimizer={"lr": 1e-5},  # `auto` would spend the first steps on measuring.
        torch_compile=settings.get("compile", False),
    )
    for policy in module.cohort.policies.values():
        policy.chat.end_ids = frozenset()
    problems = [*map(Problem, settings["questions"])]
    return module, CohortDataModule(problems, batch_size=settings["problems"], shuffle=False)


class Clock(Callback):
    """From the end of one step to the end of the next, so that all that is written counts."""

    def on_train_start(self, trainer, module):
        self.steps, self.began = [], now()

    def on_train_batch_end(self, trainer, _, outputs, batch, index):
        seconds = now() - self.began
        self.steps.append({"seconds": seconds, "sampling": batch.metrics["time/rollout"]})
        note_children()
        self.began = now()


def ours(settings, folder):
    torch.backends.mkldnn.enabled = settings.get("onednn", True)
    (module, data), clock = build(settings), Clock()
    options = {"max_steps": settings["steps"], "precision": settings["precision"]}
    options |= {"default_root_dir": folder, "enable_progress_bar": False}
    CohortTrainer(callbacks=[clock], **options).fit(module, data)
    return timings(clock.steps) | {"pass_tokens": module.sampler.limits.micro_batch_tokens}


if __name__ == "__main__":
    run(ours)
