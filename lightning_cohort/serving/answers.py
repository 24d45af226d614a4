"""Answer a batch of chat requests, as `predict` would answer their questions."""

import uuid
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from lightning_cohort.core.callables import failure
from lightning_cohort.core.console import warn
from lightning_cohort.core.errors import CohortError, require
from lightning_cohort.core.images import open_image
from lightning_cohort.data.held_out import HeldOutSet
from lightning_cohort.data.sources import read_source
from lightning_cohort.evaluation.answering import as_answered_by
from lightning_cohort.evaluation.predictions import prediction_row
from lightning_cohort.policies.chat import prefix_columns
from lightning_cohort.records import Episode, Problem
from lightning_cohort.rollout.collector import Collector
from lightning_cohort.rollout.prompts import open_turns
from lightning_cohort.rollout.sampler import SamplingContext
from lightning_cohort.serving.protocol import ChatRequest, Refusal, Reply

_LOWEST_TEMPERATURE = 1e-4  # Far below it, dividing the logits overflows.


class _Settings(NamedTuple):
    """Requests with equal settings are sampled together."""

    team: str
    samples: int
    temperature: float | None
    top_p: float | None
    max_new_tokens: int
    seed: int | None


class Answerer:
    def __init__(self, collector: Collector, answering: HeldOutSet) -> None:
        """`answering` says how validation decodes, which a request may change."""
        self._collector, self._answering = collector, answering

    def answer(self, requests: Sequence[ChatRequest]) -> list[Reply | Refusal]:
        results: dict[int, Reply | Refusal] = {}
        groups: dict[tuple[_Settings, int], dict[int, Problem]] = defaultdict(dict)
        asked = Counter[tuple[_Settings, str]]()
        for number, request in enumerate(requests):
            settings = self._settings(request)
            try:
                problem = self._problem(request, settings)
            except Exception as error:  # A task of the user's may raise anything on a request.
                results[number] = Refusal(400, _message(error), "messages")
                continue
            # In one batch, a repeated question gets another reply. With a seed it must get the
            # same one, so each repeat goes in a batch of its own.
            if settings.seed is not None:
                asked[settings, problem.question] += 1
            groups[settings, asked[settings, problem.question]][number] = problem
        for (settings, _), problems in groups.items():
            try:
                results |= zip(problems, self._replies([*problems.values()], settings), strict=True)
            except Exception as error:
                warn(f"{len(problems)} requests failed: {_message(error)}")
                results |= dict.fromkeys(problems, Refusal(500, _message(error)))
        return [results[number] for number in range(len(requests))]

    def _settings(self, request: ChatRequest) -> _Settings:
        collector = self._collector
        limit = collector.sampler.settings.max_new_tokens
        held = self._answering
        if (asked := request.temperature) is not None:
            asked = 0.0 if asked < _LOWEST_TEMPERATURE else asked
            held = replace(held, temperature=asked, vote_temperature=asked)
        held = as_answered_by(collector, held, request.model, request.samples)
        return _Settings(
            request.model,
            held.samples,
            held.temperature,
            request.top_p or held.top_p,
            min(limit, request.max_completion_tokens or request.max_tokens or limit),
            None if held.temperature == 0 else request.seed,
        )

    def _problem(self, request: ChatRequest, settings: _Settings) -> Problem:
        """Read a request and try its prompts, so that a faulty one fails without its batch."""
        collector, task = self._collector, self._collector.task
        [problem] = read_source([request.fields | {"question": request.messages}], "The request")
        require(
            all(isinstance(image, bytes) for image in problem.images),
            "Send an image as a data: URL. No file is opened, and no URL is fetched.",
        )
        toolbox = collector.sampler.toolbox(task)
        require(not (toolbox and problem.images), "Images cannot be used with this run's tools.")
        for image in problem.images:
            open_image(image)
        for name in collector.teams[settings.team]:
            if policy := collector.cohort.local_policies.get(name):
                require(
                    policy.is_shown_images or not problem.images, f"{name} was trained on text."
                )
                for column in prefix_columns(policy.settings.answer_prefix):
                    require(
                        column in problem.fields,
                        f'{name} has an answer_prefix that needs "fields": {{"{column}": ...}}.',
                    )
                first = task.first_request(name, problem)
                open_turns(
                    policy, first, settings.max_new_tokens, toolbox.schemas if toolbox else ()
                )
        return problem

    def _replies(self, problems: list[Problem], settings: _Settings) -> list[Reply]:
        collector, team = self._collector, settings.team
        context = SamplingContext(
            uuid.uuid4().hex if settings.seed is None else settings.seed,
            task=collector.task,
            temperature=settings.temperature,
            max_new_tokens=settings.max_new_tokens,
            top_p=settings.top_p,
        )
        held = HeldOutSet(problems, collector.task, settings.samples)
        episodes = collector.evaluate(
            problems, held, {team: collector.teams[team]}, context=context
        )
        return [self._reply(episode, team) for episode in episodes]

    def _reply(self, episode: Episode, team: str) -> Reply:
        row = prediction_row(episode, team, self._collector.task)
        details = {
            key: row[key] for key in ("answer", "votes", "draft", "tool_messages") if key in row
        }
        return Reply(
            row["reply"],
            row["truncated"],
            sum(len(ids) for _, ids in {(turn.policy, turn.prompt_ids) for turn in episode.turns}),
            sum(len(turn.where_sampled(turn.token_ids)) for turn in episode.turns),
            {"answered": row["answer"] is not None} | details,
        )


def _message(error: Exception) -> str:
    return str(error) if isinstance(error, CohortError) else failure(error).partition(" (/")[0]
