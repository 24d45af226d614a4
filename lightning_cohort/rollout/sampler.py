"""The Sampler: requests in, turns out. It needs no Trainer and no method."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from lightning_cohort.core import ranks
from lightning_cohort.core.console import progress
from lightning_cohort.core.errors import CohortError, on_out_of_memory, suggest
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.core.hashing import derive_seed, run_seed
from lightning_cohort.policies.cohort import Cohort
from lightning_cohort.policies.policy import Policy
from lightning_cohort.records import Request, Turn
from lightning_cohort.rollout.engines.base import Engine, Job, Sampling
from lightning_cohort.rollout.limits import MemoryLimits
from lightning_cohort.rollout.prompts import open_turns
from lightning_cohort.rollout.selection import start_engine
from lightning_cohort.rollout.settings import RolloutSettings
from lightning_cohort.tasks import Task


@dataclass
class Stream:
    """What the calls of `generate` for one batch have in common.

    Attributes:
        name: With the run's seed, it decides the random numbers. In training it is the step.
        label: For the progress bar.
        task: It writes the default prompt and extracts answers. With None, the prompt is the
            question and no answer is extracted.
        temperature: In place of the Sampler's own, as `max_new_tokens` is.
    """

    name: object
    label: str = "sampling"
    task: Task | None = None
    temperature: float | None = None
    max_new_tokens: int | None = None
    counts: Counter[tuple[str, str]] = field(default_factory=Counter, init=False)


class _Group(NamedTuple):
    number: int
    request: Request
    turns: list[Turn]
    jobs: list[Job]
    sampling: Sampling


class Sampler:
    """Applies chat templates, derives seeds, runs the engine, and keeps its adapters current."""

    def __init__(self, cohort: Cohort, settings: RolloutSettings) -> None:
        self.cohort = cohort
        self.settings = settings
        self.engine: Engine | None = None
        self.limits = MemoryLimits()
        self._keeps_engine = False
        self._synced_version: int | None = None
        self._stream = self._default_stream = Stream("default")

    @contextmanager
    def running(self, hardware: Hardware) -> Iterator["Sampler"]:
        """Load the policies, and keep one engine for the whole block."""
        ranks.on_each(lambda: self.cohort.load(hardware, run_seed()))
        self._keeps_engine = True
        try:
            self._started_engine()
            yield self
        finally:
            self._keeps_engine = False
            self.close()

    def close(self) -> None:
        """End the engine, unless a `running` block holds it. `generate` would start another."""
        if self.engine is not None and not self._keeps_engine:
            engine, self.engine, self._synced_version = self.engine, None, None
            engine.close()

    def sleep(self) -> None:
        """Free the engine's device memory until the next `generate`."""
        if self.engine is not None:
            ranks.on_each(self.engine.sleep)

    def policy(self, name: str) -> Policy:
        if name not in (policies := self.cohort.models):
            raise CohortError(f"The method asked for a policy '{name}'. {suggest(name, policies)}")
        return policies[name]

    def generate(
        self, requests: Sequence[Request], stream: Stream | None = None
    ) -> list[list[Turn]]:
        """The turns for each request. The ranks divide the requests, and each gets all turns."""
        stream = stream or self._default_stream
        self._sync(stream)
        groups = [self._group(number, request, stream) for number, request in enumerate(requests)]
        done: dict[int, list[Turn]] = {}
        for sampling in dict.fromkeys(group.sampling for group in groups):
            alike = [group for group in groups if group.sampling == sampling]
            sample = partial(self._sample, self._own_share(alike), sampling, stream)
            replies = -(-sum(len(group.jobs) for group in alike) // ranks.size())
            is_sharded = self.cohort.hardware.is_sharded
            done |= self.limits.retry_decoding(partial(ranks.merge, sample), replies, is_sharded)
        return [done[group.number] for group in groups]

    def _own_share(self, groups: list[_Group]) -> list[_Group]:
        return [
            group
            for name in self.cohort.models
            for group in ranks.share(
                [group for group in groups if group.request.policy == name],
                lambda group: 1 + sum(job.max_new_tokens for job in group.jobs),
            )
        ]

    def _started_engine(self) -> Engine:
        if self.engine is None:
            models, hardware = self.cohort.models, self.cohort.hardware
            self.engine = start_engine(self.settings, models, hardware, self.limits)
        return self.engine

    def _sync(self, stream: Stream) -> None:
        if stream is not self._stream:  # Image features are cached for one batch.
            self._stream = stream
            for base in self.cohort.bases:
                base.scorer.image_features.clear()
        if self._synced_version != self.cohort.version:
            self._started_engine().sync()
            self._synced_version = self.cohort.version

    def _group(self, number: int, request: Request, stream: Stream) -> _Group:
        policy = self.policy(request.policy)
        if request.prompt is None and stream.task is not None:
            request = replace(request, prompt=stream.task.prompt(request.problem))
        limit = request.max_new_tokens or stream.max_new_tokens or self.settings.max_new_tokens
        turns, jobs, context = open_turns(policy, request, limit), [], policy.source.context_length
        for turn in turns if request.demonstration is None else ():
            # Counted by policy and question, so that a reply does not depend on the others asked.
            key = (policy.name, request.problem.question)
            stream.counts[key] += 1
            seed = derive_seed(run_seed(), stream.name, *key, stream.counts[key])
            tokens = min(limit, context - len(turn.prompt_ids)) if context else limit
            jobs.append(Job(policy.name, turn.prompt_ids, max(1, tokens), seed))
        return _Group(number, request, turns, jobs, self._sampling(request, stream))

    def _sampling(self, request: Request, stream: Stream) -> Sampling:
        sampling = self.settings.sampling
        if request.policy in self.cohort.assistants:  # The stop texts end a policy's answer.
            sampling = replace(sampling, stop=())
        temperatures = (request.temperature, stream.temperature, sampling.temperature)
        temperature = next(value for value in temperatures if value is not None)
        return replace(sampling, temperature=temperature, top_p=request.top_p or sampling.top_p)

    def _sample(
        self, groups: list[_Group], sampling: Sampling, stream: Stream
    ) -> dict[int, list[Turn]]:
        """Sample this rank's turns, and extract their answers."""
        jobs = [job for group in groups for job in group.jobs]
        with (
            on_out_of_memory("sampling", "Lower model.rollout.kv_cache_gb or max_new_tokens."),
            progress(stream.label, sum(job.max_new_tokens for job in jobs)) as advance,
        ):
            completions = iter(self._started_engine().sample(jobs, sampling, advance))
        for _, request, turns, _, _ in groups:
            chat = self.policy(request.policy).chat
            for turn in turns:
                if not turn.demonstration:
                    reply = next(completions)
                    turn.token_ids, turn.logprobs = tuple(reply.ids), tuple(reply.logprobs)
                    turn.text, turn.truncated = chat.decode(reply.ids), reply.truncated
                    for stop in sampling.stop:  # It stays in the text: it may close the answer.
                        turn.text = "".join(turn.text.partition(stop)[:2])
                if request.offsets:
                    size, ends = len(turn.text), chat.offsets(turn.token_ids)[:-1]
                    turn.offsets = (*(min(end, size) for end in ends), size)
                if turn.expects_answer and stream.task is not None:
                    stream.task.read(turn, request.problem)
        return {group.number: group.turns for group in groups}
