"""Further calls within an agent's turn: the two baselines of the CoSIR paper's Appendix H."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from lightning_cohort.records import Generate, Request, Turn
from lightning_cohort.tasks.replies import said
from lightning_cohort.toolkit import extend_prompt

_ASIDE_TOKENS = 400
_NOTES = "\n\nYour private notes, which no one else can see:\n{}\n\nNow reply as asked above."
_WRITE_NOTES = (
    "\n\nBut first, write new private notes, and nothing else: what you know, what each of the "
    "others seems to know, and what is still missing."
)
_REVIEW = (
    "\n\nDo not write that reply. You are the reviewer of this draft of it:\n{}\n\nSay briefly "
    "what in the draft is wrong, unclear or missing."
)
_REVISE = (
    "\n\nYour draft of the reply was:\n{}\n\nA reviewer said:\n{}\n\nNow give the revised reply "
    "alone, in the form asked for above."
)


@dataclass(kw_only=True)
class AgentRequest(Request):
    """A request to one agent of a game.

    Attributes:
        is_public: Whether it is a speaking turn, which a workflow applies to.
        beliefs: The agent's private notes, which all its requests in one discussion share.
    """

    is_public: bool = False
    beliefs: list[str] = field(default_factory=list)


def theory_of_mind(requests: Sequence[Request], generate: Generate) -> list[list[Turn]]:
    """A speaker first rewrites its notes. The latest are in all its later prompts."""
    speakers = _speakers(requests)
    asides = generate([_aside(_with_beliefs(r), _WRITE_NOTES) for r in speakers.values()])
    for request, [aside] in zip(speakers.values(), asides, strict=True):
        request.beliefs.append(said(aside))
    groups = generate([*map(_with_beliefs, requests)])
    for number, request in speakers.items():
        groups[number][0].notes["beliefs"] = request.beliefs[-1]
    return groups


def talk_hier(requests: Sequence[Request], generate: Generate) -> list[list[Turn]]:
    """A draft, a review of it by the same model, and a revision, which is what the others hear."""
    speakers, revised = _speakers(requests), list(requests)
    drafts = [said(turn) for [turn] in generate([*speakers.values()])]
    asked = [_aside(r, _REVIEW.format(d)) for r, d in zip(speakers.values(), drafts, strict=True)]
    reviews = [said(turn) for [turn] in generate(asked)]
    for number, draft, review in zip(speakers, drafts, reviews, strict=True):
        revised[number] = extend_prompt(requests[number], _REVISE.format(draft, review))
    groups = generate(revised)
    for number, draft, review in zip(speakers, drafts, reviews, strict=True):
        groups[number][0].notes |= {"draft": draft, "review": review}
    return groups


WORKFLOWS = {"tom": theory_of_mind, "talkhier": talk_hier}


def _speakers(requests: Sequence[Request]) -> dict[int, AgentRequest]:
    return {n: r for n, r in enumerate(requests) if isinstance(r, AgentRequest) and r.is_public}


def _with_beliefs(request: Request) -> Request:
    beliefs = request.beliefs if isinstance(request, AgentRequest) else []
    return extend_prompt(request, _NOTES.format(beliefs[-1])) if beliefs else request


def _aside(request: Request, instruction: str) -> Request:
    asked, limit = extend_prompt(request, instruction), _ASIDE_TOKENS
    return replace(asked, role="aside", expects_answer=False, max_new_tokens=limit, thinking=False)
