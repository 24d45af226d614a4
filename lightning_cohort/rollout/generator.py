"""The `generate` function that methods call: requests in, turns with their answers out."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from lightning_cohort import ranks
from lightning_cohort.console import progress
from lightning_cohort.errors import CohortError, on_out_of_memory, require, suggest
from lightning_cohort.hashing import derive_seed
from lightning_cohort.policies.chat import Prompt
from lightning_cohort.policies.cohort import blaming
from lightning_cohort.policies.policy import Policy
from lightning_cohort.records import Problem, Request, Turn
from lightning_cohort.rollout.engine import Engine, Job, Sampling
from lightning_cohort.tasks import Task


class _Work(NamedTuple):
    number: int
    request: Request
    turns: list[Turn]
    jobs: list[Job]


@dataclass
class Generator:
    """Serves one batch. `stream` names its random numbers: the run's seed, and the step."""

    policies: Mapping[str, Policy]
    task: Task
    engine: Engine
    sampling: Sampling
    max_new_tokens: int
    stream: tuple[object, ...]
    label: str
    is_training: bool = False
    _drawn: Counter[tuple[str, str]] = field(default_factory=Counter)

    def __call__(self, requests: Sequence[Request]) -> list[list[Turn]]:
        requests = [self._as_its_policy_reads(request) for request in requests]
        groups = [self._open_turns(request) for request in requests]
        work = [
            _Work(
                number,
                request,
                turns,
                [self._job(turn, request) for turn in turns if not turn.demonstration],
            )
            for number, (request, turns) in enumerate(zip(requests, groups, strict=True))
        ]
        mine = [
            item
            for name in self.policies
            for item in ranks.share(
                [item for item in work if requests[item.number].policy == name],
                lambda item: 1 + sum(job.max_new_tokens for job in item.jobs),
            )
        ]
        for finished in ranks.on_each(lambda: self._finish(mine)):
            for item in finished:
                groups[item.number] = item.turns
        return groups

    def _finish(self, work: list[_Work]) -> list[_Work]:
        """Sample this rank's turns, and read their answers."""
        jobs = [job for item in work for job in item.jobs]
        advice = "Lower model.rollout.kv_cache_gb or max_new_tokens."
        with (
            on_out_of_memory("sampling", advice),
            progress(self.label, sum(job.max_new_tokens for job in jobs)) as advance,
        ):
            completions = iter(self.engine.sample(jobs, self.sampling, advance))
        for item in work:
            chat = self.policies[item.request.policy].chat
            for turn in item.turns:
                if not turn.demonstration:
                    reply = next(completions)
                    turn.token_ids, turn.logprobs = tuple(reply.ids), tuple(reply.logprobs)
                    turn.text, turn.truncated = chat.decode(reply.ids), reply.truncated
                    for stop in self.sampling.stop:
                        turn.text = "".join(turn.text.partition(stop)[:2])  # It may close a mark.
                if item.request.offsets:
                    size = len(turn.text)
                    turn.offsets = (
                        *(min(n, size) for n in chat.offsets(turn.token_ids)[:-1]),
                        size,
                    )
                if turn.expects_answer:
                    self.task.read(turn, item.request.problem)
        return work

    def _as_its_policy_reads(self, request: Request) -> Request:
        if request.policy not in self.policies:
            hint = suggest(request.policy, self.policies)
            raise CohortError(f"The method asked for a policy '{request.policy}'. {hint}")
        own = self.policies[request.policy].own_wording
        return replace(request, problem=own(request.problem)) if self.is_training else request

    def _open_turns(self, request: Request) -> list[Turn]:
        policy = self.policies[request.policy]
        with blaming(policy.name):
            prompt, prompt_ids, shortened = self._fitted(policy, request)
            require_room(policy, len(prompt_ids), 1, request.problem)
        script = request.demonstration
        return [
            Turn(
                policy.name,
                script or "",
                role=request.role,
                group=request.group,
                prompt=prompt.text,
                prefill=prompt.prefill,
                prompt_ids=prompt_ids,
                token_ids=()
                if script is None
                else policy.chat.encode_reply(script, prompt.prefill),
                shortened=shortened,
                demonstration=script is not None,
                expects_answer=request.expects_answer,
            )
            for _ in range(request.n)
        ]

    def _fitted(self, policy: Policy, request: Request) -> tuple[Prompt, tuple[int, ...], int]:
        """The prompt, its ids, and how many characters its quote had to lose."""
        given = self.task.prompt(request.problem) if request.prompt is None else request.prompt
        *earlier, last = [{"role": "user", "content": given}] if isinstance(given, str) else given
        quote, context = request.quote, policy.source.context_length

        def rendered(cut: int) -> tuple[Prompt, tuple[int, ...], int]:
            head = (len(quote) - cut) // 2
            gap = f"\n[... {cut} characters left out ...]\n" if cut else ""
            content = last["content"].replace(quote, quote[:head] + gap + quote[head + cut :], 1)
            messages = [*earlier, last | {"content": content}]
            prompt = policy.chat.render(messages, request.problem, request.answer_prefix)
            return prompt, policy.chat.encode_prompt(prompt), cut

        whole = rendered(0)
        room = (context or math.inf) - (request.max_new_tokens or self.max_new_tokens)
        if len(whole[1]) <= room or not quote:
            return whole
        cut = bisect_left(range(len(quote)), True, 1, key=lambda n: len(rendered(n)[1]) <= room)
        return min(whole, rendered(cut), key=lambda found: len(found[1]))

    def _job(self, turn: Turn, request: Request) -> Job:
        limit = max(1, request.max_new_tokens or self.max_new_tokens)
        if context := self.policies[turn.policy].source.context_length:
            limit = min(limit, context - len(turn.prompt_ids))
        # Counted per policy and problem, so a reply does not depend on its neighbours in the batch.
        key = (turn.policy, request.problem.question)
        self._drawn[key] += 1
        seed = derive_seed(*self.stream, *key, self._drawn[key])
        return Job(turn.policy, turn.prompt_ids, limit, seed)


def require_room(policy: Policy, prompt_tokens: int, reply_tokens: int, problem: Problem) -> None:
    """Nothing but a request's quote is ever cut to fit."""
    context = policy.source.context_length
    reason = ""
    if context == policy.source.rope_switch:
        reason = (
            " Past that length (original_max_position_embeddings) the model switches its rope "
            "factors for the whole sequence, so the sampler and the trainer would disagree."
        )
    require(
        context is None or prompt_tokens + reply_tokens <= context,
        f"the prompt for {problem.id} has {prompt_tokens} tokens, which leaves no room for "
        f"{reply_tokens} more in the model's context of {context}.{reason} Lower "
        "model.rollout.max_new_tokens, or shorten or remove that problem.",
    )
