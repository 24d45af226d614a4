"""The prompts, turns and scores of Einstein Puzzles."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from pydantic import PositiveInt

from lightning_cohort.records import Episode, Generate, Problem, Request
from lightning_cohort.tasks.teams.base import Seating
from lightning_cohort.tasks.teams.meeting import answered, bullets
from lightning_cohort.tasks.transfer.base import TransferTask
from lightning_cohort.tasks.transfer.einstein.board import BINS, REACH, Board, read_action
from lightning_cohort.tasks.transfer.einstein.puzzle import Puzzle
from lightning_cohort.toolkit import validated

_GAME = """\
You and a partner take turns to put each block in its goal bin. The four goal bins form a 2 x 2 \
grid. Each of you reaches only two of them, so hand blocks over through commonbin.

Rules fix each block's goal, and each of you knows only some of them:
- (blockA, in, top_left_bin): that is its goal.
- (blockA, blockB, same, bin): they have the same goal.
- (blockA, blockB, same, row): their goals are in one row, and in different columns.
- (blockA, blockB, same, column): their goals are in one column, and in different rows.
- (blockA, blockB, same, diagonal): their goals differ in both row and column.

In a turn you take one action:
- move BLOCK from BIN to BIN: you must reach both bins. It fails unless the second is commonbin \
or the block's goal."""
_SHARE = "\n- share RULE: give your partner one of your rules, written as below."
_ASK = "\n- ask BLOCK: ask your partner about a block whose goal you cannot work out."
_ACTIONS = {
    "both": _SHARE + _ASK,
    "share": _SHARE,
    "ask": f"{_ASK}{_SHARE} It must be about the block that your partner has just asked about.",
    "none": "",
}
_REPLY = (
    "Reason briefly between <THINK> and </THINK>. Then give one action between <ACTION> and "
    "</ACTION>."
)


@validated
@dataclass(kw_only=True)
class EinsteinTask(TransferTask):
    """Two players put blocks in bins. Each knows some of the rules, and reaches some of the bins.

    Args:
        mode: Whether players may share rules, ask about blocks, do both or do none. With `ask`,
            a player may share only a rule about the block just asked for.
        max_turns: The turns of both players together.
    """

    mode: Literal["both", "share", "ask", "none"] = "both"
    max_turns: PositiveInt = 30

    def prompt(self, problem: Problem) -> str:
        return self._prompt(self._board(problem))[0]

    def label(self, problem: Problem) -> str | None:
        return None

    def extract(self, text: str, problem: Problem) -> str | None:
        tagged = re.findall(r"(?is)<action>((?:(?!<action>).){0,300}?)</action>", text)
        return read_action(tagged[-1]) if tagged else None

    def extract_unfinished(self, text: str, problem: Problem) -> str | None:
        return self.extract(text, problem)

    def play_games(self, seatings: Sequence[Seating], generate: Generate) -> list[Episode]:
        episodes = [Episode(seating.problem) for seating in seatings]
        boards = [self._board(seating.problem) for seating in seatings]
        beliefs = [(list[str](), list[str]()) for _ in seatings]
        for _ in range(self.max_turns):
            going = [n for n, board in enumerate(boards) if not board.is_finished]
            asked = [self._request(seatings[n], boards[n], beliefs[n]) for n in going]
            for n, [turn] in zip(going, generate(asked), strict=True):
                is_valid = boards[n].act(turn.answer)
                turn.notes["response"] = "It worked." if is_valid else "It failed."
                episodes[n].turns.append(turn)
        for episode, board in zip(episodes, boards, strict=True):
            episode.scores = {
                "accuracy": float(board.is_finished),
                "no_wrong_goal": float(board.is_finished and not board.tried_wrong_goal),
                "placed": len(board.placed) / len(board.places),
                "answered": answered(episode.turns),
                "valid_actions": fmean(is_valid for _, is_valid in board.history),
            } | ({"turns": len(board.history)} if board.is_finished else {})
        return episodes

    def _board(self, problem: Problem) -> Board:
        may_share, may_ask = (self.mode in ("both", verb) for verb in ("share", "ask"))
        return Board(Puzzle.from_id(problem.question), may_share, may_ask)

    def _request(self, seating: Seating, board: Board, beliefs: Sequence[list[str]]) -> Request:
        prompt, history = self._prompt(board)
        return seating.request(
            board.player,
            "message",
            prompt=prompt,
            group=f"Player {board.player + 1}, turn {len(board.history) + 1}",
            quote=history,
            expects_answer=True,
            beliefs=beliefs[board.player],
        )

    def _prompt(self, board: Board) -> tuple[str, str]:
        """The prompt for the current turn, and the part of it that lists past actions."""
        contents = {
            name: [f"block{n}" for n, place in enumerate(board.places) if place == name]
            for name in BINS
        }
        history = "\n".join(
            f"{n + 1}. Player {n % 2 + 1}: {action or '(no readable action)'}"
            + ("" if is_valid else " (failed)")
            for n, (action, is_valid) in enumerate(board.history)
        )
        parts = (
            f"{_GAME}{_ACTIONS[self.mode]}\n- pass",
            f"You are Player {board.player + 1}. You reach: {', '.join(REACH[board.player])}.",
            f"Your rules:\n{bullets([*map(str, board.rules[board.player])])}",
            "The bins hold:\n"
            + bullets([f"{k}: {', '.join(v) or 'nothing'}" for k, v in contents.items()]),
            history and f"The turns so far:\n{history}",
            _REPLY,
        )
        return "\n\n".join(filter(None, parts)), history
