"""Check at start-up that each prompt renders, and leaves its reply room in the context."""

import math
from functools import partial

from lightning_cohort.core.console import warn
from lightning_cohort.core.errors import error_context
from lightning_cohort.data.held_out import HeldOutSet
from lightning_cohort.evaluation.completion_loss import may_have_loss
from lightning_cohort.planning.completion_checks import check_completions
from lightning_cohort.policies.chat import fill_prefix
from lightning_cohort.policies.policy import Policy
from lightning_cohort.records import Problem
from lightning_cohort.rollout.collector import Collector
from lightning_cohort.rollout.prompts import cut_note, require_room

_RENDERED = 5000  # After this many, a prompt is rendered only if it could be too long.
_PROCESSED = 8  # Prompts with images that are tokenized, since a processor is slow.
_CUT = cut_note(100_000)  # What remains of a quote that had no room


def check_prompts(
    collector: Collector,
    policy: Policy,
    held: HeldOutSet,
    key: str,
    has_images: bool,
    reader: Policy | None = None,
) -> None:
    """A token has at least one byte, so only a prompt with too many bytes is tokenized.

    With a `reader`, which scores the policy's tokens, the prompts must fit that model's context.
    """
    reader = reader or policy
    limit = held.max_new_tokens or collector.sampler.settings.max_new_tokens
    own_key, template_bytes, cramped = policy.recipe_key, 0, []
    tools = toolbox.schemas if (toolbox := collector.sampler.toolbox(held.task)) else []
    if tools:
        with error_context(own_key):
            policy.chat.tools(tools)
    render = partial(policy.chat.render, tools=tools)

    def tokens(message: str, problem: Problem, prefix: str | None) -> int:
        with error_context(f"{key}: {problem.id}"):
            return len(policy.chat.encode_prompt(render(message, problem, prefix)))

    for number, problem in enumerate(held.problems):
        with error_context(own_key):
            problem = policy.apply_question_column(problem) if key == "data.train" else problem
        with error_context(f"{key}: {problem.id}"):
            request = held.task.first_request(policy.name, problem)
        reply = request.max_new_tokens or limit
        room = (reader.source.context_length or math.inf) - reply
        first, prefix = str(request.prompt or ""), request.answer_prefix
        later = (
            None
            if held.task.is_multi_agent
            else collector.method.build_followup_prompt(first, _CUT)
        )
        with error_context(reader.recipe_key):
            opening = (
                fill_prefix(policy.settings.answer_prefix, problem) if prefix is None else prefix
            )
            own_bytes = len(f"{problem.system or ''}{later or first}{opening}".encode())
            own_bytes += sum(len(str(message).encode()) for message in problem.history)
            if number >= _RENDERED and own_bytes + template_bytes < room:
                continue
            size = len(render(later or first, problem, prefix).text.encode())
            template_bytes = max(template_bytes, size - own_bytes + 100)  # 100 for a system turn
            if size < room and not (has_images and number < _PROCESSED):
                continue
            require_room(reader, tokens(first, problem, prefix), reply, problem)
            if later and (length := tokens(later, problem, prefix)) > room:
                with error_context(f"with {type(collector.method).__name__}'s template"):
                    require_room(reader, length, 1, problem)
                cramped.append(problem.id)
    if cramped:
        warn(
            f"{len(cramped)} problems of {key}, the first at {cramped[0]}, leave '{policy.name}' "
            "no room to read a draft and write a whole reply. Lower model.rollout.max_new_tokens, "
            "or shorten or remove them."
        )
    is_used = key in ("data.train", "data.val") and may_have_loss(collector, held)
    if is_used and held.problems and not policy.settings.frozen:
        check_completions(policy, held.task, held.problems, key, limit)
