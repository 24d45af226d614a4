"""Ways for one model to answer a question in several calls, as CoMAS's test sets are played."""

from collections.abc import Callable, Sequence
from typing import Literal

from lightning_cohort.records import Episode, Generate, Problem, Request, Teams, Turn
from lightning_cohort.tasks.base import Task
from lightning_cohort.tasks.replies import said
from lightning_cohort.tasks.teams.base import Seating
from lightning_cohort.tasks.teams.dialogue import Dialogue

Protocol = Literal["consistency", "vote", "debate", "autogen"]
Talk = tuple[list[Turn], Turn]
"""All the turns, and the one that is graded."""

_SAMPLES, _DEBATERS, _ASSISTANT_REPLIES = 5, 3, 3
_DECIDE = (
    "Here are some attempts at a problem.\n\n{}\n\nWeigh them, and give your own answer.\n\n{}"
)
_REBUT = "Other solvers wrote:\n\n{}\n\nWith those in mind, solve the problem again.\n\n{}"
_END = "TERMINATE"
_ASSIST = (
    "No code will be run, so reason it through, and check yourself. End each reply with your "
    f"current answer. Once you are sure of it, add the word {_END}.\n\n"
)
_ASKED = "You asked an assistant for help with this problem:\n\n{}\n\nThe assistant replies:"


def answer_by(
    protocol: Protocol,
    task: Task,
    problems: Sequence[Problem],
    generate: Generate,
    teams: Teams,
    samples: int,
) -> list[Episode]:
    """Replaces `Method.answer` under a protocol. Each policy plays all the roles by itself."""
    episodes = [Episode(problem) for problem in problems]
    alone = {team: members for team, members in teams.items() if len(members) == 1}
    plays = [(e, team) for e in episodes for team in alone for _ in range(samples)]
    seatings = [Seating(episode.problem, alone[team]) for episode, team in plays]
    talks = _PROTOCOLS[protocol](task, seatings, generate)
    for (episode, team), (turns, final) in zip(plays, talks, strict=True):
        episode.turns += turns
        episode.finals.setdefault(team, []).append(final)
    return episodes


def _consistency(task: Task, seatings: Sequence[Seating], generate: Generate) -> list[Talk]:
    """Sample five replies, and let a sixth call read them and answer."""
    samples = _sample(seatings, generate)
    finals = _decide(task, seatings, samples, generate)
    return [([*turns, final], final) for turns, final in zip(samples, finals, strict=True)]


def _vote(task: Task, seatings: Sequence[Seating], generate: Generate) -> list[Talk]:
    """Majority vote over five samples. A tie goes to the earlier sample."""

    def winner(turns: list[Turn]) -> Turn:
        pools = task.pool([turn.answer for turn in turns])
        return max(turns, key=lambda turn: pools[turn.answer or ""])

    return [(turns, winner(turns)) for turns in _sample(seatings, generate)]


def _debate(task: Task, seatings: Sequence[Seating], generate: Generate) -> list[Talk]:
    """Three agents answer, read each other and answer again. A seventh call reads those."""
    panels = [[Dialogue(seating, n) for n in range(_DEBATERS)] for seating in seatings]
    everyone = [dialogue for panel in panels for dialogue in panel]
    for dialogue in everyone:
        dialogue.hear(task.prompt(dialogue.seating.problem))
    first = _in_threes(_reply(everyone, generate, "debater"))
    for panel, turns in zip(panels, first, strict=True):
        for dialogue in panel:
            others = _listed([turn for n, turn in enumerate(turns) if n != dialogue.agent])
            dialogue.hear(_REBUT.format(others, task.prompt(dialogue.seating.problem)), others)
    second = _in_threes(_reply(everyone, generate, "debater"))
    finals = _decide(task, seatings, second, generate)
    return [([*a, *b, final], final) for a, b, final in zip(first, second, finals, strict=True)]


def _autogen(task: Task, seatings: Sequence[Seating], generate: Generate) -> list[Talk]:
    """An assistant and a user talk until either ends it. The assistant's last reply counts."""
    pairs = [(Dialogue(seating, 0), Dialogue(seating, 1)) for seating in seatings]
    for (helper, asker), seating in zip(pairs, seatings, strict=True):
        helper.hear(_ASSIST + task.prompt(seating.problem))
        asker.hear(_ASKED.format(task.prompt(seating.problem)))
    talks, going = [list[Turn]() for _ in seatings], list(range(len(seatings)))
    for speaker in ((0, 1) * _ASSISTANT_REPLIES)[:-1]:
        role = ("assistant", "user")[speaker]
        replies = _reply([pairs[n][speaker] for n in going], generate, role)
        for n, turn in zip(going, replies, strict=True):
            talks[n].append(turn)
            pairs[n][1 - speaker].hear(said(turn))
        going = [n for n in going if _END not in said(talks[n][-1])]
    return [(turns, turns[::2][-1]) for turns in talks]


_PROTOCOLS: dict[str, Callable[[Task, Sequence[Seating], Generate], list[Talk]]] = {
    "consistency": _consistency,
    "vote": _vote,
    "debate": _debate,
    "autogen": _autogen,
}


def _sample(seatings: Sequence[Seating], generate: Generate) -> list[list[Turn]]:
    return generate(
        [Request(s.policies[0], s.problem, n=_SAMPLES, role="sample") for s in seatings]
    )


def _decide(
    task: Task, seatings: Sequence[Seating], attempts: Sequence[list[Turn]], generate: Generate
) -> list[Turn]:
    requests = []
    for seating, quote in zip(seatings, map(_listed, attempts), strict=True):
        prompt = _DECIDE.format(quote, task.prompt(seating.problem))
        requests.append(Request(seating.policies[0], seating.problem, prompt=prompt, quote=quote))
    return [turn for [turn] in generate(requests)]


def _reply(dialogues: Sequence[Dialogue], generate: Generate, role: str) -> list[Turn]:
    """One reply in each dialogue. Every role but "user" answers, after the answer prefix."""
    requests = [dialogue.request(role) for dialogue in dialogues]
    for request in requests:
        request.expects_answer = role != "user"
        request.answer_prefix = None if request.expects_answer else ""
    turns = [turn for [turn] in generate(requests)]
    for dialogue, turn in zip(dialogues, turns, strict=True):
        dialogue.say(turn)
    return turns


def _in_threes(turns: list[Turn]) -> list[list[Turn]]:
    return [turns[start : start + _DEBATERS] for start in range(0, len(turns), _DEBATERS)]


def _listed(turns: Sequence[Turn]) -> str:
    return "\n\n".join(f"Attempt {n}:\n{said(turn)}" for n, turn in enumerate(turns, 1))
