"""The Sampler: requests in, turns out. It needs no Trainer and no method."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, groupby
from typing import Any

from lightning_cohort.core import ranks
from lightning_cohort.core.chats import extended
from lightning_cohort.core.console import say, working_on
from lightning_cohort.core.errors import CohortError, on_out_of_memory, require, suggest
from lightning_cohort.core.event_loop import in_background
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.core.hashing import derive_seed, run_seed
from lightning_cohort.policies.cohort import Cohort
from lightning_cohort.policies.handle import ModelHandle, ServedPolicy
from lightning_cohort.policies.policy import Policy
from lightning_cohort.policies.template import Messages
from lightning_cohort.records import AVERAGE, Request, Turn
from lightning_cohort.rollout.engine_choice import start_engine
from lightning_cohort.rollout.engines.base import Completion, Engine, Sampling
from lightning_cohort.rollout.joining import Client
from lightning_cohort.rollout.limits import MemoryLimits
from lightning_cohort.rollout.measuring import SERVED_CANNOT_SCORE, measure_turns, require_readable
from lightning_cohort.rollout.pending import LocalReply, PendingReply, ServedReply
from lightning_cohort.rollout.prompts import continued_turn, open_turns
from lightning_cohort.rollout.served import check_server, served_messages, served_turns, server_of
from lightning_cohort.rollout.settings import RolloutSettings
from lightning_cohort.rollout.tools.toolbox import Toolbox
from lightning_cohort.tasks import Task


@dataclass
class SamplingContext:
    """What the calls of `generate` for one batch have in common.

    Attributes:
        name: With the run's seed, it decides the random numbers. In training it is the step.
        label: For the progress bar.
        task: Writes the default prompt and extracts answers. With None, the prompt is the
            question and no answer is extracted.
        temperature: In place of the Sampler's own, as `max_new_tokens` and `top_p` are.
        client: In a server, whose request this is. Its replies then join the running batch.
        completions: What has been sampled so far. Contexts that share it sample a job only once.
        environments: Each turn's environment, if the task has any. Only rank 0 holds them.
    """

    name: object
    label: str = "sampling"
    task: Task | None = None
    temperature: float | None = None
    max_new_tokens: int | None = None
    top_p: float | None = None
    client: Client | None = None
    completions: dict[Hashable, Completion] = field(default_factory=dict, init=False)
    counts: Counter[tuple[str, str]] = field(default_factory=Counter, init=False)
    environments: dict[Turn, Any] = field(default_factory=dict, init=False)


class Sampler:
    """Applies chat templates, derives seeds, runs the engine, and keeps its adapters current."""

    def __init__(self, cohort: Cohort, settings: RolloutSettings) -> None:
        self.cohort = cohort
        self.settings = settings
        self.engine: Engine | None = None
        self.limits = MemoryLimits()
        self.tasks: Sequence[Task] = ()
        """The tasks to be played. `running` checks that a server accepts their tools."""
        self._keeps_engine = False
        self._synced_version: int | None = None
        self._context = self._default_context = SamplingContext("default")
        self._toolboxes: dict[int, Toolbox] = {}

    @contextmanager
    def running(self, hardware: Hardware) -> Iterator["Sampler"]:
        """Load the policies, and keep one engine for the whole block."""
        for note in self.cohort.prompting_notes():
            say(note)
        ranks.on_first(self._check_servers)
        for name in chain(*(task.assistants() for task in self.tasks)):
            if name in self.cohort.local_models:  # A benchmark's task may call a scoring assistant.
                self.cohort.local_models[name].only_scores = False
        with working_on("loading the models"):
            ranks.on_each(lambda: self.cohort.load(hardware, run_seed()))
        self._keeps_engine = True
        try:
            if self.cohort.local_models:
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

    def start_serving(self) -> None:
        """Get ready for contexts that have a `client`. The adapters must not change after this."""
        self._sync()
        if self.engine is not None:
            self.engine.start_serving(self.settings.max_new_tokens)

    def policy(self, name: str) -> ModelHandle:
        if name not in (policies := self.cohort.handles):
            fix = suggest(name, policies)
            if name.removesuffix(AVERAGE) in self.cohort.local_policies:
                fix = "Give the method `requirements = Requirements(ema=True)` to keep averages."
            raise CohortError(f"The method asked for a policy '{name}'. {fix}")
        return policies[name]

    def toolbox(self, task: Task | None) -> Toolbox | None:
        if task is None or (settings := task.tool_settings) is None:
            return None
        if id(task) not in self._toolboxes:  # A Toolbox keeps its task alive, so no id is reused.
            self._toolboxes[id(task)] = Toolbox(settings)
        return self._toolboxes[id(task)]

    def generate(
        self, requests: Sequence[Request], context: SamplingContext | None = None
    ) -> list[list[Turn]]:
        """The turns for each request. The ranks divide the requests, and each gets all turns."""
        context = context or self._default_context
        self._begin(context)
        groups = [self._replies(request, context) for request in requests]
        replies = [reply for group in groups for reply in group]
        waiting = [reply for reply in replies if not reply.turn.demonstration]
        if waiting:
            self._sync()
        try:
            while waiting:
                self._add_messages(waiting, context)
                waiting = self._run_tools([reply for reply in waiting if reply.calls], context)
                self._keep_cache_for(waiting)
        finally:
            self._keep_cache_for([])
        self._score([reply for reply in replies if reply.request.continuation is not None])
        for number, found in ranks.merge(partial(_read_share, replies, context.task)).items():
            vars(replies[number].turn).update(found)
        return [[reply.turn for reply in group] for group in groups]

    def _check_servers(self) -> None:
        """Assistants are offered no tools."""
        tools = next((box.schemas for box in map(self.toolbox, self.tasks) if box), ())
        for name, model in self.cohort.handles.items():
            if isinstance(model, ServedPolicy):
                check_server(model, tools if name in self.cohort.policies else ())

    def _started_engine(self) -> Engine:
        if self.engine is None:
            models, hardware = self.cohort.local_models, self.cohort.hardware
            with working_on("starting the engine and checking it"):
                self.engine = start_engine(self.settings, models, hardware, self.limits)
        return self.engine

    def _begin(self, context: SamplingContext) -> None:
        if context is not self._context:  # Image features are cached for one batch.
            self._context = context
            for base in self.cohort.bases:
                base.scorer.image_features.clear()

    def _sync(self) -> None:
        if self.cohort.local_models and self._synced_version != self.cohort.version:
            self._started_engine().sync()
            self._synced_version = self.cohort.version

    def _keep_cache_for(self, replies: list[PendingReply]) -> None:
        if self.engine is not None:
            self.engine.keep_for([reply.job for reply in replies if isinstance(reply, LocalReply)])

    def _replies(self, request: Request, context: SamplingContext) -> list[PendingReply]:
        """Open the request's replies. Only a policy's own answer to the problem gets tools."""
        policy, task = self.policy(request.policy), context.task
        if request.prompt is None and task is not None:
            request = replace(request, prompt=task.prompt(request.problem))
        if request.continuation is not None:
            return [self._open_continuation(policy, request)]
        is_answer = request.expects_answer and request.demonstration is None
        is_answer &= policy.name not in self.cohort.assistants
        toolbox = self.toolbox(task) if is_answer else None
        environments: list[Any] = []

        def observe() -> list[str]:
            assert toolbox is not None
            made = [toolbox.new_environment(request.problem) for _ in range(request.n)]
            environments.extend(environment for environment, _ in made)
            return [observation for _, observation in made]

        observations = [""] * request.n
        if toolbox and toolbox.settings.environment_factory:
            observations = ranks.on_first(observe)
        replies: list[PendingReply] = []
        for text, alike in groupby(observations):
            part = replace(extended(request, text), n=len(list(alike)))
            replies += self._open(policy, part, toolbox.schemas if toolbox else (), context)
        context.environments |= zip((reply.turn for reply in replies), environments, strict=False)
        return replies

    def _open(
        self, policy: ModelHandle, request: Request, tools: Messages, context: SamplingContext
    ) -> Iterator[PendingReply]:
        limit = request.max_new_tokens or context.max_new_tokens or self.settings.max_new_tokens
        sampling = self._sampling(request, context)
        dropped = policy.chat.template.stops if isinstance(policy, Policy) else ()
        sampling = replace(sampling, stop=sampling.stop + dropped)
        if context.client and not tools:
            sampling = context.client.sampling_for(request, sampling)
        alike = {"request": request, "sampling": sampling, "tools": tools, "dropped_stops": dropped}

        def own(turn: Turn, room: float = math.inf) -> dict[str, Any]:
            # Counted by policy and question, so that a reply does not depend on the others asked.
            key = (policy.name, request.problem.question)
            turn.temperature = sampling.temperature
            context.counts[key] += not turn.demonstration
            seed = derive_seed(run_seed(), context.name, *key, context.counts[key])
            return alike | {"turn": turn, "seed": seed, "max_tokens": max(1, min(limit, room))}

        if isinstance(policy, Policy):
            require(
                not policy.only_scores or request.demonstration is not None,
                f"{policy.recipe_key}: the method's `scoring_models` names this assistant, so no "
                "engine samples from it. For replies, add a second assistant with the same model. "
                "The two share their weights.",
            )
            length = policy.source.context_length or math.inf
            for turn in open_turns(policy, request, limit, tools):
                yield LocalReply(policy=policy, **own(turn, length - len(turn.prompt_ids)))
        elif isinstance(policy, ServedPolicy):
            messages = served_messages(policy, request)
            for turn in served_turns(policy, request):
                yield ServedReply(policy=policy, messages=list(messages), **own(turn))

    def _open_continuation(self, policy: ModelHandle, request: Request) -> LocalReply:
        if not isinstance(policy, Policy):
            raise CohortError(f"{policy.recipe_key}: {SERVED_CANNOT_SCORE}")
        require(
            request.n == 1 and request.demonstration is None and request.top_p is None,
            "A request with a `continuation` takes no `n`, `demonstration` or `top_p`.",
        )
        if isinstance(given := request.continuation, Turn):
            require_readable(policy, self.policy(given.policy), given)
        turn = continued_turn(policy, request)
        turn.temperature = request.temperature or 1.0
        sampling = replace(self.settings.sampling, temperature=turn.temperature)
        return LocalReply(
            policy=policy, turn=turn, request=request, sampling=sampling, seed=0, max_tokens=0
        )

    def _score(self, replies: list[PendingReply]) -> None:
        """Give continuations their log-probs, by the trainer's passes and not by the engine."""
        alike: dict[tuple[str, float], list[Turn]] = {}
        for reply in replies:
            alike.setdefault((reply.turn.policy, reply.turn.temperature), []).append(reply.turn)
        if alike:
            self.sleep()
        for (name, temperature), turns in alike.items():
            measured = measure_turns(
                self.cohort.local_models[name], turns, temperature, self.limits
            )
            for turn, found in zip(turns, measured, strict=True):
                is_own = turn.tool_mask or [True] * len(turn.token_ids)
                pairs = zip(found["logprobs"], is_own, strict=True)
                turn.logprobs = tuple(logprob if own else 0.0 for logprob, own in pairs)

    def _sampling(self, request: Request, context: SamplingContext) -> Sampling:
        sampling = self.settings.sampling
        if request.policy in self.cohort.assistants:  # The stop texts end a policy's answer.
            sampling = replace(sampling, stop=())
        temperatures = (request.temperature, context.temperature, sampling.temperature)
        temperature = next(value for value in temperatures if value is not None)
        top_p = request.top_p or context.top_p or sampling.top_p
        return replace(sampling, temperature=temperature, top_p=top_p)

    def _add_messages(self, replies: list[PendingReply], context: SamplingContext) -> None:
        """Give each reply its next message. The servers work while the engine does."""
        served: dict[ServedPolicy, list[ServedReply]] = {}
        local: dict[Sampling, list[LocalReply]] = {}
        for reply in replies:
            if isinstance(reply, ServedReply):
                served.setdefault(reply.policy, []).append(reply)
            elif isinstance(reply, LocalReply):
                local.setdefault(reply.sampling, []).append(reply)
        asked = (server_of(policy).ask([r.body for r in own]) for policy, own in served.items())
        with in_background(asked if ranks.index() == 0 else ()) as wait:
            if context.client and local:
                context.client.complete(self._started_engine(), replies)
            else:
                for alike in local.values():
                    self._complete(alike, context)
            responses = []
            if served:
                with working_on(f"{context.label}, waiting for the served models"):
                    responses = ranks.on_first(wait)
        for reply, response in zip(chain(*served.values()), chain(*responses), strict=True):
            reply.add(response)

    def _complete(self, replies: list[LocalReply], context: SamplingContext) -> None:
        """Give each reply its job's completion. All the replies have the same `Sampling`."""
        keys = {r: (r.job, r.sampling, *r.request.problem.images) for r in replies}
        if new := [reply for reply in replies if keys[reply] not in context.completions]:
            sample = partial(ranks.merge, partial(self._sample_share, new, context))
            count, is_sharded = math.ceil(len(new) / ranks.size()), self.cohort.hardware.is_sharded
            for number, done in self.limits.retry_decoding(sample, count, is_sharded).items():
                context.completions[keys[new[number]]] = done
        for reply in replies:
            reply.add(context.completions[keys[reply]])

    def _sample_share(
        self, replies: list[LocalReply], context: SamplingContext
    ) -> dict[int, Completion]:
        jobs, mine = [reply.job for reply in replies], list[int]()
        for name in self.cohort.local_models:
            own = [number for number, job in enumerate(jobs) if job.policy == name]
            _divide_among_ranks([replies[number] for number in own])
            mine += [number for number in own if replies[number].is_on_this_rank]
        most = sum(jobs[number].max_new_tokens for number in mine)
        with (
            on_out_of_memory("sampling", "Lower model.rollout.kv_cache_gb or max_new_tokens."),
            working_on(context.label, most) as progress,
        ):
            engine, sampling = self._started_engine(), replies[0].sampling
            done = engine.sample([jobs[number] for number in mine], sampling, progress)
        return dict(zip(mine, done, strict=True))

    def _run_tools(
        self, replies: list[PendingReply], context: SamplingContext
    ) -> list[PendingReply]:
        """Answer the replies' calls, on the first rank, and return the replies that go on."""
        if not replies or not (toolbox := self.toolbox(context.task)):
            return []
        for reply in replies:
            reply.turn.truncated = reply.rounds >= toolbox.settings.max_tool_calling_iterations
        replies = [reply for reply in replies if not reply.turn.truncated]
        asked = [(context.environments.get(reply.turn), reply.calls) for reply in replies]
        for reply, results in zip(
            replies, ranks.on_first(partial(toolbox.run, asked)), strict=True
        ):
            reply.add_results(results)
        return [reply for reply in replies if not reply.turn.truncated]


def _divide_among_ranks(replies: list[LocalReply]) -> None:
    """Give a rank to each reply that has none yet.

    A request's replies go to one rank, which computes their prompt once. They stay there after a
    tool call, since that rank has their KV cache.
    """
    new = [reply for reply in replies if reply.is_on_this_rank is None]
    groups = [list(group) for _, group in groupby(new, lambda reply: id(reply.request))]
    shared = ranks.share(groups, lambda group: 1 + sum(reply.job.max_new_tokens for reply in group))
    mine = set(chain(*shared))
    for reply in new:
        reply.is_on_this_rank = reply in mine


def _read_share(replies: list[PendingReply], task: Task | None) -> dict[int, dict[str, Any]]:
    """Finish this rank's share of the turns, since extracting an answer may be slow."""
    mine = ranks.share(range(len(replies)), lambda _: 1)
    for reply in (replies[number] for number in mine):
        if reply.request.offsets and isinstance(reply, LocalReply):
            reply.set_offsets()
        if reply.turn.expects_answer and task is not None:
            task.read(reply.turn, reply.request.problem)
    return {number: vars(replies[number].turn) for number in mine}
