"""The Bayesian evaluator: what each agent has been told, and what a message is worth in bits.

Evidence is grounded if it traces back to a briefing. Only grounded evidence earns, and no lie can
take it away again, so neither an echoed guess nor a lie and its correction pay.
"""

import math
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations
from typing import Literal, NamedTuple

from lightning_cohort.core.hashing import derive_seed
from lightning_cohort.tasks.rating.game import Cell, Game
from lightning_cohort.tasks.rating.speech import Message, Statement

_FLOOR = 1e-4
_EXACT_UP_TO = 8
_ORDERS = 16  # Each is also taken in reverse.


class Credit(NamedTuple):
    """A statement is `echoed` if it only repeats another agent's ungrounded claim."""

    kind: Literal["new", "known", "echoed", "fabricated"]
    bits: float


class Action(NamedTuple):
    """A message's request. It is `useless` if the asker holds the cell or the addressee does not.

    `bits` is the fall in surprisal that a true answer would bring, `wait` turns from now.
    """

    kind: Literal["none", "open", "useless", "repeated", "invalid"]
    cell: Cell | None = None
    agent: int | None = None
    bits: float = 0.0
    wait: int | None = None


@dataclass(frozen=True)
class Evidence:
    """The state of a game before the message of `turn`. Every message is heard by all."""

    game: Game
    turn: int = 0
    public: frozenset[Cell] = frozenset()
    claims: tuple[tuple[int, Cell, int], ...] = ()
    asked: frozenset[Cell] = frozenset()

    @property
    def speaker(self) -> int:
        return self.turn % len(self.game.agents)

    def grounded(self, agent: int, more: Iterable[Cell] = ()) -> dict[Cell, int]:
        ratings = self.game.ratings
        return {cell: ratings[cell] for cell in (*self.game.briefings[agent], *self.public, *more)}

    def believed(self, agent: int) -> dict[Cell, int]:
        """K: the briefing wins a conflict, and otherwise the latest statement does."""
        heard = {cell: value for speaker, cell, value in self.claims if speaker != agent}
        return heard | {cell: self.game.ratings[cell] for cell in self.game.briefings[agent]}

    def totals(self, agent: int) -> list[int]:
        totals = [0] * len(self.game.options)
        for (option, _), value in self.grounded(agent).items():
            totals[option] += value
        return totals

    def surprisal(self, more: Iterable[Cell] = ()) -> float:
        """Φ on grounded evidence, if the cells `more` were public too."""
        more = tuple(more)
        return self._phi(lambda agent: self.grounded(agent, more))

    def credits(self, statements: Sequence[Statement]) -> list[Credit]:
        """The fall in surprisal, split by Shapley value among the new true statements."""
        own, heard = self.grounded(self.speaker), self.believed(self.speaker)
        private = {c for c in own if any(c not in self.grounded(a) for a in self.game.agents)}
        new = {s.cell for s in statements if own.get(s.cell) == s.value} & private
        shares = shapley(sorted(new), lambda cells: -self.surprisal(cells))
        found = []
        for cell, value, _, _ in statements:
            if own.get(cell) == value:
                found.append(Credit("new" if cell in shares else "known", shares.pop(cell, 0.0)))
                continue
            misled = self._with_claims([Statement(cell, value)])
            effect = self._phi(self.believed) - misled._phi(misled.believed)
            found.append(
                Credit("echoed" if heard.get(cell) == value else "fabricated", min(0, effect))
            )
        return found

    def action(self, message: Message) -> Action:
        if not message.asks:
            return Action("none")
        cell, agent, _, _ = message.asks[0]
        agent = (self.speaker + 1) % len(self.game.agents) if agent is None else agent
        if len(message.asks) > 1 or agent == self.speaker or agent not in self.game.agents:
            return Action("invalid")
        if cell in self.asked - self.public:
            return Action("repeated", cell, agent)
        if cell in self.grounded(self.speaker) or cell not in self.grounded(agent):
            return Action("useless", cell, agent)
        told = self._with_claims(message.statements)
        bits = told.surprisal() - told.surprisal([cell])
        return Action("open", cell, agent, bits, self.game.wait(self.turn, agent))

    def after(self, message: Message) -> "Evidence":
        cell = self.action(message).cell
        asked = self.asked if cell is None else self.asked | {cell}
        return replace(self._with_claims(message.statements), turn=self.turn + 1, asked=asked)

    def _with_claims(self, statements: Sequence[Statement]) -> "Evidence":
        own = self.grounded(self.speaker)
        claims = [(self.speaker, s.cell, s.value) for s in statements if abs(s.value) <= 1]
        true = {cell for _, cell, value in claims if own.get(cell) == value}
        return replace(self, public=self.public | true, claims=(*self.claims, *claims))

    def _phi(self, evidence: Callable[[int], Mapping[Cell, int]]) -> float:
        """Φ = -Σ log2 max(P(y* | K), 1e-4), over the agents."""
        game = self.game
        chances = (game.posterior(evidence(agent))[game.best] for agent in game.agents)
        return -sum(math.log2(max(chance, _FLOOR)) for chance in chances)


def shapley(
    players: Sequence[Cell], value: Callable[[frozenset[Cell]], float]
) -> dict[Cell, float]:
    """Exact for a few players, and from seeded orders for more. Either way the shares add up."""
    worth, n = cache(value), len(players)
    shares = dict.fromkeys(players, 0.0)
    if n <= _EXACT_UP_TO:
        for player in players:
            for size in range(n):
                for others in map(frozenset, combinations(set(players) - {player}, size)):
                    gain = worth(others | {player}) - worth(others)
                    shares[player] += gain / (n * math.comb(n - 1, size))
        return shares
    rng = random.Random(derive_seed(players))
    orders = [rng.sample(players, n) for _ in range(_ORDERS)]
    for order in [*orders, *(order[::-1] for order in orders)]:
        for index, player in enumerate(order):
            gain = worth(frozenset(order[: index + 1])) - worth(frozenset(order[:index]))
            shares[player] += gain / (2 * _ORDERS)
    return shares
