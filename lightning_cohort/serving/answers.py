"""Answer a chat request, as `predict` would answer its question."""

import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from lightning_cohort.core.callables import failure
from lightning_cohort.core.console import warn
from lightning_cohort.core.cooperative import cooperatively
from lightning_cohort.core.errors import CohortError, PromptTooLong, require, suggest
from lightning_cohort.core.images import open_image
from lightning_cohort.data.held_out import HeldOutSet
from lightning_cohort.data.sources import read_source
from lightning_cohort.evaluation.answering import as_answered_by
from lightning_cohort.evaluation.predictions import prediction_row
from lightning_cohort.policies.chat import prefix_columns
from lightning_cohort.records import Episode, Problem
from lightning_cohort.rollout.collector import Collector
from lightning_cohort.rollout.joining import Client
from lightning_cohort.rollout.prompts import open_turns
from lightning_cohort.rollout.sampler import SamplingContext
from lightning_cohort.serving.protocol import ChatRequest, Refusal, Reply
from lightning_cohort.tasks import Task

_LOWEST_TEMPERATURE = 1e-4  # Far below it, dividing the logits overflows.


class Answerer:
    """Answers any number of requests at once, on the shared event loop."""

    def __init__(self, collector: Collector, answering: HeldOutSet) -> None:
        """`answering` says how validation decodes, which a request may change."""
        self.collector, self._answering = collector, answering
        self.teams = collector.teams

    async def answer(
        self, request: ChatRequest, on_text: Callable[[str], None] | None = None
    ) -> Reply:
        """The reply, or a raised `Refusal`. Cancelling the call ends the request's sampling.

        If the reply can be known while it is sampled, `on_text` gets its text so far.
        """
        if request.model not in self.teams:
            message = f"There is no such model. {suggest(request.model[:99], self.teams)}"
            raise Refusal(404, message, "model", "model_not_found")
        try:
            return await cooperatively(partial(self._answer, request, on_text))
        except Refusal:
            raise
        except PromptTooLong as error:
            raise Refusal(400, str(error), "messages", "context_length_exceeded") from None
        except Exception as error:
            warn(f"A request failed: {_message(error)}")
            raise Refusal(500, _message(error)) from None

    def _answer(self, request: ChatRequest, on_text: Callable[[str], None] | None) -> Reply:
        collector, team, held = self.collector, request.model, self._answering
        if (asked := request.temperature) is not None:
            asked = 0.0 if asked < _LOWEST_TEMPERATURE else asked
            held = replace(held, temperature=asked, vote_temperature=asked)
        held = as_answered_by(collector, held, team, request.samples)
        limit = collector.sampler.settings.max_new_tokens
        limit = min(limit, request.max_completion_tokens or request.max_tokens or limit)
        try:
            problem = self._problem(request, limit)
        except PromptTooLong:
            raise PromptTooLong("The messages fill the model's context. Shorten them.") from None
        except Exception as error:  # A task of the user's may raise anything on a request.
            raise Refusal(400, _message(error), "messages") from None
        # The winner of a vote is known only at the end.
        listener = on_text if held.samples == 1 else None
        client = Client(self._final_role(team), tuple(request.stop), listener)
        context = SamplingContext(
            uuid.uuid4().hex if request.seed is None else request.seed,
            task=collector.task,
            temperature=held.temperature,
            max_new_tokens=limit,
            top_p=request.top_p or held.top_p,
            client=client,
        )
        alone = HeldOutSet([problem], collector.task, held.samples)
        [episode] = collector.evaluate([problem], alone, {team: self.teams[team]}, context=context)
        require(
            client.streamed is None or episode.finals[team] == [client.streamed],
            f"{type(collector.method).__name__}.final_role names a reply that is not final.",
        )
        return self._reply(episode, team)

    def _final_role(self, team: str) -> str | None:
        """None if a subclass overrides only `answer`, or the task has its own `play`."""
        method, task = self.collector.method, self.collector.task
        own = next(
            x for x in map(vars, type(method).__mro__) if {"answer", "final_role"} & x.keys()
        )
        is_known = "final_role" in own and type(task).play is Task.play
        return method.final_role(self.teams[team]) if is_known else None

    def _problem(self, request: ChatRequest, limit: int) -> Problem:
        """Read a request and try its prompts, so that a fault in it is told from the server's."""
        collector, task = self.collector, self.collector.task
        [problem] = read_source([request.row], "The request")
        require(
            all(isinstance(image, bytes) for image in problem.images),
            "Send an image as a data: URL. No file is opened, and no URL is fetched.",
        )
        toolbox = collector.sampler.toolbox(task)
        require(not (toolbox and problem.images), "Images cannot be used with this run's tools.")
        try:
            for image in problem.images:
                open_image(image)
        except CohortError:
            raise CohortError("An image cannot be read. Send a whole PNG, JPEG or WebP.") from None
        for name in self.teams[request.model]:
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
                open_turns(policy, first, limit, toolbox.schemas if toolbox else ())
        return problem

    def _reply(self, episode: Episode, team: str) -> Reply:
        row = prediction_row(episode, team, self.collector.task)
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
