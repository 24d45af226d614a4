"""From a request to turns that have a prompt, and still lack their reply."""

import math
import operator
from bisect import bisect_left
from collections.abc import Iterable

from lightning_cohort.core.chats import messages_of
from lightning_cohort.core.errors import CohortError, PromptTooLong, error_context, require
from lightning_cohort.policies.chat import Prompt
from lightning_cohort.policies.policy import Policy
from lightning_cohort.policies.template import Messages
from lightning_cohort.records import Problem, Request, Turn


def open_turns(
    policy: Policy, request: Request, reply_tokens: int, tools: Messages = ()
) -> list[Turn]:
    """Make a request's turns. A demonstration's are complete, since its reply is given."""
    with error_context(policy.recipe_key):
        prompt, prompt_ids, shortened = _fit_to_context(policy, request, reply_tokens, tools)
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
            token_ids=() if script is None else policy.chat.encode_reply(script, prompt.prefill),
            shortened=shortened,
            demonstration=script is not None,
            expects_answer=request.expects_answer,
        )
        for _ in range(request.n)
    ]


def continued_turn(policy: Policy, request: Request) -> Turn:
    """The turn of a request's `continuation`, which still lacks its log-probs."""
    given, chat = request.continuation, policy.chat
    assert given is not None
    turn = Turn(
        policy.name,
        role=request.role,
        group=request.group,
        demonstration=True,
        expects_answer=False,
    )
    with error_context(policy.recipe_key):
        require(
            policy.is_shown_images or not request.problem.images,
            f"{request.problem.id} has images, and only a policy can score a reply to those. Ask a "
            "policy, which may be frozen, or give the request a problem without images.",
        )
        if isinstance(given, Turn):
            turn.prompt, turn.prefill = given.prompt, given.prefill
            turn.prompt_ids, turn.token_ids = given.prompt_ids, given.token_ids
            turn.tool_mask = given.tool_mask
        else:
            ids = chat.encode_text(given) if isinstance(given, str) else _token_ids(given)
            prompt, turn.prompt_ids, turn.shortened = _fit_to_context(policy, request, len(ids), ())
            turn.prompt, turn.prefill = prompt.text, prompt.prefill
            # Text is tokenized again, since its first token may depend on the prefill.
            is_prefilled = isinstance(given, str) and prompt.prefill
            turn.token_ids = chat.encode_text(str(given), prompt.prefill) if is_prefilled else ids
        size = policy.source.vocabulary_size
        require(
            all(0 <= token < size for token in turn.token_ids),
            f"a continuation has a token id outside the model's vocabulary of {size}. Give it "
            "text, or ids from the model's own tokenizer.",
        )
        turn.text = chat.decode(turn.token_ids)
        length, context = len(turn.prompt_ids + turn.token_ids), policy.source.context_length
        require(
            context is None or length <= context,
            f"the prompt and the continuation for {request.problem.id} have {length} tokens, and "
            f"the model's context has {context}. Shorten them, or use a model with a longer one.",
        )
    return turn


def _token_ids(given: Iterable[int]) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, given))
    except TypeError:
        raise CohortError(
            f"a continuation is one text, a list of token ids or a Turn, and not {given!r:.60}. "
            "To score several, make a request for each."
        ) from None


def _fit_to_context(
    policy: Policy, request: Request, reply_tokens: int, tools: Messages
) -> tuple[Prompt, tuple[int, ...], int]:
    """The prompt, its ids, and how many characters were left out."""
    *earlier, last = messages_of(request)
    quote, room = request.quote, (policy.source.context_length or math.inf) - reply_tokens
    kept = 2 if earlier and earlier[0]["role"] == "system" else 1

    def rendered(exchanges: int, cut: int) -> tuple[Prompt, tuple[int, ...], int]:
        head, resumes = (len(quote) - cut) // 2, kept + 2 * exchanges
        gap = cut_note(cut) if cut else ""
        content = last["content"].replace(quote, quote[:head] + gap + quote[head + cut :], 1)
        messages = [*earlier[:kept], *earlier[resumes:], last | {"content": content}]
        prompt = policy.chat.render(
            messages, request.problem, request.answer_prefix, request.thinking, tools
        )
        dropped = sum(len(message["content"]) for message in earlier[kept:resumes])
        return prompt, policy.chat.encode_prompt(prompt), dropped + cut

    def fits(exchanges: int, cut: int) -> bool:
        return len(rendered(exchanges, cut)[1]) <= room

    best, exchanges = rendered(0, 0), 0
    if len(best[1]) > room and request.drop_oldest:
        most = max(0, len(earlier) - kept) // 2
        exchanges = bisect_left(range(most), True, key=lambda n: fits(n, 0))
        best = rendered(exchanges, 0)
    if len(best[1]) <= room or not quote:
        return best
    cut = bisect_left(range(len(quote)), True, 1, key=lambda n: fits(exchanges, n))
    return min(best, rendered(exchanges, cut), key=lambda found: len(found[1]))


def cut_note(characters: int) -> str:
    return f"\n[... {characters} characters left out ...]\n"


def require_room(policy: Policy, prompt_tokens: int, reply_tokens: int, problem: Problem) -> None:
    """Refuse a prompt that leaves the reply too little of the model's context."""
    context = policy.source.context_length
    reason = ""
    if context == policy.source.rope_switch:
        reason = (
            " Past that length (original_max_position_embeddings) the model switches its rope "
            "factors for the whole sequence, so the sampler and the trainer would disagree."
        )
    if context is None or prompt_tokens + reply_tokens <= context:
        return
    raise PromptTooLong(
        f"the prompt for {problem.id} has {prompt_tokens} tokens, which leaves no room for "
        f"{reply_tokens} more in the model's context of {context}.{reason} Lower "
        "model.rollout.max_new_tokens, or the benchmark's or task's own, or shorten or remove "
        "that problem."
    )
