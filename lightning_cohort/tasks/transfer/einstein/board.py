"""A game under way, and what each action does to it."""

import re

from lightning_cohort.tasks.transfer.einstein.puzzle import GOALS, RELATIONS, Puzzle, Rule, deduce

COMMON, HOMES = "commonbin", ("player1_bin", "player2_bin")
BINS = (*HOMES, COMMON, *GOALS)
REACH = ((HOMES[0], COMMON, *GOALS[1::2]), (HOMES[1], COMMON, *GOALS[::2]))
_BIN, _GOAL, _RELATION = ("|".join(names) for names in (BINS, GOALS, RELATIONS))
_ACTION = re.compile(
    rf"move block\d from (?:{_BIN}) to (?:{_BIN})|ask block\d|pass"
    rf"|share \(block\d, (?:block\d, same, (?:{_RELATION})|in, (?:{_GOAL}))\)"
)


def read_action(text: str) -> str | None:
    """The action in its one spelling. Nothing else that a player writes reaches its partner."""
    text = " ".join(re.sub(r"[`*<>]", "", text.lower()).strip().removesuffix(".").split())
    for pattern, spelling in (
        (r"block (?=\d)", "block"),
        (r" ?, ?", ", "),
        (r" ?\( ?", " ("),
        (r" \)", ")"),
        ("common[ _]bin", COMMON),
    ):
        text = re.sub(pattern, spelling, text)
    return text if _ACTION.fullmatch(text) else None


class Board:
    """`history` has each turn's action, or None if it was unreadable, and whether it was valid."""

    def __init__(self, puzzle: Puzzle, may_share: bool, may_ask: bool) -> None:
        self.places = [HOMES[home] for home in puzzle.homes]
        self.rules = [list(rules) for rules in puzzle.rules]
        self.history: list[tuple[str | None, bool]] = []
        self.tried_wrong_goal = False
        self._goals, self._shared = puzzle.goals, set[Rule]()
        self._may_share, self._may_ask = may_share, may_ask

    @property
    def player(self) -> int:
        return len(self.history) % 2

    @property
    def placed(self) -> set[int]:
        return {n for n, place in enumerate(self.places) if place == GOALS[self._goals[n]]}

    @property
    def is_finished(self) -> bool:
        return len(self.placed) == len(self.places)

    def act(self, action: str | None) -> bool:
        """Take the player's turn, and return whether the action was valid."""
        verb, *words = re.findall(r"\w+", action or "nothing")
        blocks = [int(word[5:]) for word in words if word.startswith("block")]
        is_valid = verb == "pass"
        if blocks and max(blocks) < len(self.places):
            if verb == "move":
                is_valid = self._move(blocks[0], words[2], words[4])
            elif verb == "share":
                value = (RELATIONS if len(blocks) == 2 else GOALS).index(words[-1])
                is_valid = self._share(Rule(tuple(sorted(blocks)), value))
            else:
                seen = (Rule((block,), self._goals[block]) for block in self.placed)
                known = deduce([*self.rules[self.player], *seen])
                is_valid = self._may_ask and blocks[0] not in known
        self.history.append((action, is_valid))
        return is_valid

    def _move(self, block: int, source: str, target: str) -> bool:
        is_in_reach = {source, target} <= {*REACH[self.player]}
        is_possible = is_in_reach and self.places[block] == source != target
        is_valid = is_possible and target in (COMMON, GOALS[self._goals[block]])
        self.tried_wrong_goal |= is_possible and target in GOALS and not is_valid
        if is_valid:
            self.places[block] = target
        return is_valid

    def _share(self, rule: Rule) -> bool:
        is_asked_for = any(self.history[-1:] == [(f"ask block{n}", True)] for n in rule.blocks)
        is_news = rule not in self._shared and not self.placed.issuperset(rule.blocks)
        if not (rule in self.rules[self.player] and is_news and (self._may_share or is_asked_for)):
            return False
        self._shared.add(rule)
        partners = self.rules[1 - self.player]
        if rule not in partners:
            partners.append(rule)
        return True
