"""How a team behaved in a discussion (the CoSIR paper's Appendix J), by rules over words."""

import re
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from lightning_cohort.records import Turn
from lightning_cohort.tasks.teams.meeting import Meeting

_ENOUGH_WORDS = 0.6
_LISTED = """a an and are as at be been being but by can could did do does for from had has have he
her his i if in into is it its of on or s she so than that the their them then there these they this
those to was we were which who will with would you your"""
FUNCTION_WORDS = frozenset(_LISTED.split())
_REACTION = re.compile(r"(?i)\b(?:(?:dis)?agree\w*|you(?:r point| said| mentioned|'re right))\b")


def team_vote(answers: Sequence[Turn], label: str | None) -> float:
    """Whether the one commonest answer is right. A tie is wrong."""
    counts = Counter(turn.answer for turn in answers if turn.answer is not None)
    return float(counts.pop(label or "", 0) > max(counts.values(), default=0))


def disclosure(meeting: Meeting) -> dict[str, float]:
    """The share of holders who state one of their facts: in any message, and in their first."""
    stated = [
        [any(_states(message, fact) for fact in own) for message in meeting.messages(agent)]
        for agent, own in enumerate(meeting.private)
        if own
    ]
    if not stated:
        return {}
    return {"disclosure": fmean(map(any, stated)), "disclosure_first": fmean(s[0] for s in stated)}


def ended(meeting: Meeting) -> dict[str, float]:
    """The share of messages that ended by themselves, and not at the token limit."""
    found = [not turn.truncated for turn in meeting.turns if turn.role == "message"]
    return {"ended": fmean(found)} if found else {}


def responses(meeting: Meeting) -> float:
    """The share of messages that name an earlier speaker, or agree or disagree with one."""
    found = []
    for number, line in enumerate(meeting.said):
        earlier = {*meeting.agents[:number]} - {number % len(meeting.agents)}
        named = {int(digits) - 1 for digits in re.findall(r"(?i)\bagent ?(\d{1,3})\b", line)}
        found.append(bool(earlier and (named & earlier or _REACTION.search(line))))
    return fmean(found)


def data_sharing(meeting: Meeting) -> dict[str, float]:
    """The shares of agents who list all their items, and of messages with only a result."""
    lists_all, result_only = [], []
    shards = [_items(str(shard)) for shard in meeting.private]
    for agent, own in enumerate(shards):
        said = [_items(re.sub(r"(?i)agent ?\d+", "", text)) for text in meeting.messages(agent)]
        lists_all.append(any(own <= items for items in said))
        for items in said:
            has_result = any(x[-1].isdigit() or any(x in shard for shard in shards) for x in items)
            result_only.append(has_result and 2 * (own & items).total() < own.total())
    return {"lists_own_data": fmean(lists_all), "result_only": fmean(result_only)}


def _items(text: str) -> Counter[str]:
    return Counter(re.findall(r"-?\d+(?:\.\d+)?|[^\W\d_]+", text.lower()))


def _states(message: str, fact: str) -> bool:
    wanted, said = (
        {*re.findall(r"\w+", text.lower())} - FUNCTION_WORDS for text in (fact, message)
    )
    return bool(wanted) and len(wanted & said) >= _ENOUGH_WORDS * len(wanted)
