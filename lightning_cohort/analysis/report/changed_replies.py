"""The report's "What changed": each problem of changes.py, with its replies before and after.

Every problem is counted, but only those that fit the page's size bring their replies.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from lightning_cohort.analysis.report.changes import GAINED, LOST, Change, Changes, RunChanges
from lightning_cohort.run.transcripts import read_episodes, read_glossary

Episode = dict[str, Any]
Plays = list[Episode]
"""One problem's episodes. A game has one for each team and repeat, and other problems have one."""

_SHOWN = 4  # Of the replies or games behind one score


def what_changed(rows: Sequence[Changes], budget: int) -> list[dict[str, Any]]:
    """The page's data, with about `budget` bytes of replies."""
    found: list[dict[str, Any]] = []
    by_files = defaultdict(list)  # A run's teams share its files, which are read once.
    for row in rows:
        found.append({"name": row.name, "words": row.words, "text": row.explanation(), "runs": []})
        found[-1] |= {"decoding": str(row.row.decoding), "is_graded": row.is_right_or_wrong}
        found[-1]["is_vote"] = row.row.decoding.pooling == "vote"
        for run in row.runs:
            listed: dict[str, Any] = {}
            found[-1]["runs"].append(listed)
            source = run.source
            files = tuple(map(source.run.transcript_of, (source.before, source.after)))
            by_files[files, len(source.after.clusters)].append((run, listed))
    waiting = sum(map(len, by_files.values()))
    for (files, size), own in by_files.items():
        problems = _paired(files, size)
        for run, listed in own:
            kept, spent = _kept(run, problems, budget // waiting)
            budget, waiting = budget - spent, waiting - 1
            listed |= _listing(run, kept, problems, files)
    return found


def _listing(
    run: RunChanges,
    kept: dict[int, dict[str, Any]],
    problems: Sequence[tuple[Plays, Plays]],
    files: Sequence[Path],
) -> dict[str, Any]:
    def name(change: Change) -> str:
        return problems[change.number][1][0]["problem"] if problems else f"#{change.number + 1}"

    source = run.source
    return {
        "seed": source.run.seed,
        "team": source.team,
        "glossary": read_glossary(files[1].parent),
        "step": source.after.step,
        "files": [path.relative_to(source.run.path).as_posix() for path in files],
        "has_replies": bool(problems),
        "counts": {kind: len(own) for kind, own in run.kinds.items()},
        "shown": {k: [kept[x.number] for x in v if x.number in kept] for k, v in run.kinds.items()},
        "left_out": {
            k: [name(x) for x in run.kinds[k] if x.number not in kept] for k in (GAINED, LOST)
        },
    }


def _paired(files: Sequence[Path], size: int) -> list[tuple[Plays, Plays]]:
    """Each problem's plays before and after, or [] unless both files hold the scored problems."""
    if not all(path.exists() for path in files):
        return []
    before, after = (_by_problem(read_episodes(path), size) for path in files)
    questions = [[plays[0]["question"] for plays in side] for side in (before, after)]
    is_whole = len(before) == size and questions[0] == questions[1]
    return list(zip(before, after, strict=True)) if is_whole else []


def _by_problem(episodes: Sequence[Episode], size: int) -> list[Plays]:
    """In the order of the scores, where a game's plays share a problem by its id."""
    if len(episodes) == size:
        return [[episode] for episode in episodes]
    games = defaultdict(list)
    for episode in filter(_is_game, episodes):
        games[episode["problem"]].append(episode)
    return list(games.values())


def _is_game(episode: Episode) -> bool:
    return "answered" in episode["episode_notes"]


def _kept(
    run: RunChanges, problems: Sequence[tuple[Plays, Plays]], budget: int
) -> tuple[dict[int, dict[str, Any]], int]:
    """The problems that fit, by number, and their bytes.

    Those that changed come first, from both directions in turn. Each keeps at least one.
    """
    changed = [run.kinds[GAINED], run.kinds[LOST]]
    others = [own for kind, own in run.kinds.items() if kind not in (GAINED, LOST)]
    kept: dict[int, dict[str, Any]] = {}
    spent = 0
    for change in chain(_in_turn(changed), _in_turn(others)) if problems else ():
        plays = problems[change.number]
        item = {key: plays[1][0][key] for key in ("problem", "question", "label")}
        item["sides"] = [
            _side(own, run.source.team, score) | {"score": score}
            for own, score in zip(plays, (change.before, change.after), strict=True)
        ]
        size = len(json.dumps(item))
        if spent + size > budget and len(kept) >= sum(map(bool, changed)):
            break
        kept[change.number], spent = item, spent + size
    return kept, spent


def _in_turn(lists: Iterable[list[Change]]) -> Iterator[Change]:
    return (change for changes in zip_longest(*lists) for change in changes if change)


def _side(plays: Plays, team: str, score: float) -> dict[str, Any]:
    """What one score of a team rests on: `of` games or replies, of which some are `shown`."""
    finals = [(play, [t for t in play["turns"] if team in t["teams"]]) for play in plays]
    if _is_game(plays[0]):
        games = [_with_prompts(turns, play) for play, turns in finals if turns]
        return {"shown": games[:_SHOWN], "of": len(games), "unit": "games", "tally": []}
    [(episode, turns)] = finals
    counts = Counter(turn["answer"] for turn in turns)

    def rank(turn: dict[str, Any]) -> tuple[bool, bool, bool, int]:
        """The scored reply first. If none is marked as the winner, the score tells who won."""
        answer = turn["answer"]
        return team not in turn["wins"], turn["correct"] != score, answer is None, -counts[answer]

    firsts: dict[str | None, dict[str, Any]] = {}
    for turn in sorted(turns, key=rank):
        firsts.setdefault(turn["answer"], turn)
    # With no answers to tell them apart, as under reward functions alone, any replies will do.
    shown = list(firsts.values()) if len(firsts) > 1 or any(firsts) else turns
    return {
        "shown": [_with_prompts(_thread(turn, episode), episode) for turn in shown[:_SHOWN]],
        "of": len(turns),
        "unit": "replies",
        "is_tie": _is_tie([turn for turn in firsts.values() if turn["answer"] is not None], counts),
        "tally": [[k and k[:40], counts[k], turn["correct"]] for k, turn in firsts.items()],
    }


def _is_tie(answered: Sequence[dict[str, Any]], counts: Counter[str]) -> bool:
    """Whether two answers share the most replies. All that are right count as one answer."""
    right = sum(counts[turn["answer"]] for turn in answered if turn["correct"])
    sizes = [right, *(counts[turn["answer"]] for turn in answered if not turn["correct"])]
    return sizes.count(max(sizes)) > 1


def _thread(turn: dict[str, Any], episode: Episode) -> list[dict[str, Any]]:
    """A reply, after those that it responds to, such as a cascade's draft."""
    parent = turn["parent"]
    return [turn] if parent is None else [*_thread(episode["turns"][parent], episode), turn]


def _with_prompts(turns: Sequence[dict[str, Any]], episode: Episode) -> list[dict[str, Any]]:
    return [turn | {"prompt": episode["prompts"][turn["prompt"]]} for turn in turns]
