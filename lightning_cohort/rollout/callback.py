"""The callback that samples each step's episodes."""

import copy
import time
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, final

from lightning import Callback

from lightning_cohort import ranks
from lightning_cohort.errors import on_out_of_memory, require
from lightning_cohort.evaluation.held_out import HeldOutSet
from lightning_cohort.hardware import Hardware
from lightning_cohort.hashing import run_seed
from lightning_cohort.objective.packing import Sample, by_prompt, token_cost
from lightning_cohort.policies.policy import Policy
from lightning_cohort.records import Batch, Episode, Problem, Teams, Turn
from lightning_cohort.rollout.engine import Engine, Sampling
from lightning_cohort.rollout.generator import Generator
from lightning_cohort.rollout.selection import check_engine, start_engine, why_not_vllm
from lightning_cohort.rollout.vllm_engine import VllmEngine
from lightning_cohort.rollout.vllm_settings import VllmSettings
from lightning_cohort.settings import build
from lightning_cohort.tasks import Task
from lightning_cohort.tasks.teams.base import TeamTask

if TYPE_CHECKING:
    from lightning_cohort.module import CohortModule


@final  # Lets a recipe give these settings directly, with no class_path.
class RolloutCallback(Callback):
    """Samples the replies of each step, for the method to score."""

    def __init__(
        self,
        *,
        engine: Literal["auto", "transformers", "vllm"] = "auto",
        temperature: float = 1.0,
        top_p: float = 1.0,
        max_new_tokens: int = 512,
        stop: list[str] | None = None,
        kv_cache_gb: float = 2.0,
        max_sampler_gap: float | None = None,
        vllm: VllmSettings | None = None,
    ) -> None:
        """
        Args:
            engine: What samples. `auto` is vLLM where it is installed and can run.
            temperature: Of the softmax, in sampling and in the loss.
            top_p: Sample only from the likeliest tokens that hold this much probability.
            max_new_tokens: The longest reply.
            stop: Texts that end a reply, as an end token does.
            kv_cache_gb: Memory for the KV cache. Replies are sampled in waves that fit in it.
            max_sampler_gap: The run stops if `sampler_gap` passes this. Null goes by precision.
            vllm: Settings of the vLLM engine.
        """
        require(
            engine in ("auto", "transformers", "vllm"), "engine must be auto, transformers or vllm."
        )
        require(temperature > 0, "temperature must be above 0, so that a group's replies differ.")
        require(0 < top_p <= 1, "top_p must be above 0 and at most 1.")
        require(max_new_tokens >= 1, "max_new_tokens must be at least 1.")
        require(not isinstance(stop, str) and all(stop or ()), "stop must be a list of texts.")
        require(kv_cache_gb > 0, "kv_cache_gb must be above 0.")
        require(max_sampler_gap is None or max_sampler_gap > 0, "max_sampler_gap must be above 0.")
        self.max_new_tokens = max_new_tokens
        self.max_sampler_gap = max_sampler_gap
        self.sampling = Sampling(temperature, top_p, tuple(stop or ()))
        self.kv_cache_gb = kv_cache_gb
        self._choice = engine
        self._vllm = build(VllmSettings, vllm, "vllm")
        self._engine: Engine | None = None
        self._held = False
        self._synced_at: int | None = None

    def plans_vllm(self, module: "CohortModule", hardware: Hardware) -> bool:
        return not why_not_vllm(self._choice, module.cohort.policies, self._vllm, hardware)

    def colocates_vllm(self, module: "CohortModule", hardware: Hardware) -> bool:
        return self.plans_vllm(module, hardware) and not self._vllm.servers

    @property
    def is_running_vllm(self) -> bool:
        return isinstance(self._engine, VllmEngine)

    def check(self, module: "CohortModule", hardware: Hardware) -> None:
        check_engine(self._choice, module.cohort.policies, self._vllm, hardware)

    @contextmanager
    def running(self, module: "CohortModule") -> Iterator[None]:
        """Keep one engine for the block, however many of Lightning's loops it holds."""
        self._held = True
        try:
            self._started(module)
            yield
        finally:
            self._held = False
            self._close()

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._close()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._close()

    def _started(self, module: "CohortModule") -> Engine:
        if self._engine is None:
            device = module.trainer.strategy.root_device
            policies = module.cohort.policies
            self._engine = start_engine(
                self._choice, policies, self._vllm, device, self.kv_cache_gb
            )
            self._synced_at = None
        return self._engine

    def _close(self) -> None:
        if self._engine is not None and not self._held:
            engine, self._engine = self._engine, None
            engine.close()

    def on_train_batch_start(
        self, trainer: Any, pl_module: Any, batch: Batch, batch_idx: int
    ) -> None:
        batch.started = time.perf_counter()
        method, step = pl_module.method, trainer.global_step
        problems = batch.problems = _with_read_labels(pl_module.task, batch.problems)
        if method.labels == "hidden":
            problems = [pl_module.task.hide(problem) for problem in problems]
        method.step = step
        generate = self.generator(pl_module, step, f"step {step + 1}")
        generate.is_training = True
        batch.episodes = method.rollout(problems, generate)
        ranks.on_each(generate.engine.rest)
        _prepare(pl_module.task, batch.episodes, batch.problems)
        if method.token_stats:
            self._fill_statistics(pl_module, batch.episodes)
        batch.metrics["time/rollout"] = time.perf_counter() - batch.started

    def on_validation_batch_start(
        self, trainer: Any, pl_module: Any, batch: Batch, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        held = pl_module.scores[batch.benchmark].held
        label = f"{held.name or 'validation'}, batch {batch_idx + 1}"
        batch.episodes = self.answer(pl_module, batch.problems, held, pl_module.teams, label)

    def answer(
        self,
        module: "CohortModule",
        problems: Sequence[Problem],
        held: HeldOutSet,
        teams: Teams,
        label: str,
    ) -> list[Episode]:
        """Held-out episodes. The method sees no label, whatever it may see in training."""
        # Every validation draws the same random numbers, so that a change is the policy's.
        generate = self.generator(module, "val", label)
        generate.task = task = held.task
        generate.max_new_tokens = held.max_new_tokens or self.max_new_tokens
        if module.validation.temperature is not None:
            generate.sampling = replace(self.sampling, temperature=module.validation.temperature)
        problems = _with_read_labels(task, problems)
        if isinstance(task, TeamTask):
            return task.play_all(problems, generate, teams, held.samples, held.problems)
        method = module.method
        if task is not module.task:
            method = copy.copy(method)
            method.task = task
        episodes = method.answer([task.hide(p) for p in problems], generate, teams, held.samples)
        for episode, problem in zip(episodes, problems, strict=True):
            episode.problem = problem
        _prepare(task, episodes, problems)
        return episodes

    def generator(self, module: "CohortModule", stream: object, label: str) -> Generator:
        engine = self._started(module)
        for base in module.cohort.bases:
            base.scorer.sights.clear()
        if self._synced_at != module.completed_steps:
            engine.sync()
            self._synced_at = module.completed_steps
        return Generator(
            module.cohort.policies,
            module.task,
            engine,
            self.sampling,
            self.max_new_tokens,
            (run_seed(), stream),
            f"{label}, sampling",
        )

    def _fill_statistics(self, module: "CohortModule", episodes: Sequence[Episode]) -> None:
        names, budget = module.method.token_stats, module.micro_batch_tokens

        def measure_share(policy: Policy, turns: list[Turn]) -> dict[Sample, dict[str, Any]]:
            mine = chain(*ranks.share(by_prompt(map(Sample.of, turns)), token_cost))
            with on_out_of_memory("scoring", "Lower model.micro_batch_tokens."):
                found = policy.measure(mine, self.sampling.temperature, budget, names)
            return {s: {name: found[s][name].tolist() for name in names} for s in found}

        for policy in module.cohort.policies.values():
            turns = [turn for episode in episodes for turn in episode.by(policy.name)]
            stats = ChainMap(*ranks.on_each(partial(measure_share, policy, turns)))
            for turn in turns:
                turn.stats = dict(stats[Sample.of(turn)])


def _with_read_labels(task: Task, problems: Sequence[Problem]) -> list[Problem]:
    return [replace(problem, answer=task.label(problem)) for problem in problems]


def _prepare(task: Task, episodes: Sequence[Episode], labeled: Sequence[Problem]) -> None:
    """Share a task's slow grading among the ranks, and give each of them all the results."""
    by_id = {problem.id: problem for problem in labeled}

    def own_share() -> dict[int, list[str | None]]:
        mine = ranks.share(range(len(episodes)), lambda number: len(episodes[number].turns))
        shown = [episodes[number] for number in mine]
        task.prepare([replace(e, problem=by_id.get(e.problem.id, e.problem)) for e in shown])
        return {number: [turn.answer for turn in episodes[number].turns] for number in mine}

    for number, answers in ChainMap(*ranks.on_each(own_share)).items():
        for turn, answer in zip(episodes[number].turns, answers, strict=True):
            turn.answer = answer
