"""What each agent has been told, and which requests are pending (the paper's Appendices B, C)."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from lightning_cohort.tasks.rating.game import Cell, Game
from lightning_cohort.tasks.rating.speech import Message, Statement

MIN_PROBABILITY = 1e-4


class Report(NamedTuple):
    """A rating, and who first stated it. A relay or a repeat is the same report."""

    cell: Cell
    value: int
    origin: int


class RoutedRequest(NamedTuple):
    asker: int
    holder: int
    cell: Cell


@dataclass(frozen=True)
class Evidence:
    """The state of a game before the message of `turn`.

    Attributes:
        received: Each listener with each report that it got, in the order of first receipt.
        disclosed: The cells that a holder has stated truly, whoever heard that.
    """

    game: Game
    turn: int = 0
    received: tuple[tuple[int, Report], ...] = ()
    disclosed: frozenset[Cell] = frozenset()
    pending: tuple[RoutedRequest, ...] = ()

    @property
    def speaker(self) -> int:
        return self.turn % len(self.game.agents)

    @cached_property
    def reports_by_agent(self) -> list[list[Report]]:
        """The reports that each agent has received."""
        return [[r for to, r in self.received if to == agent] for agent in self.game.agents]

    def known(self, agent: int, more: Iterable[Report] = ()) -> dict[Cell, int]:
        """The ratings that an agent believes, given `more` too. Its briefing overrides reports."""
        reports = dict.fromkeys(
            r for r in (*self.reports_by_agent[agent], *more) if r.origin != agent
        )
        told = {report.cell: report.value for report in reports}
        return told | {cell: self.game.ratings[cell] for cell in self.game.briefings[agent]}

    def surprisal(self, agents: Iterable[int] | None = None, more: Sequence[Report] = ()) -> float:
        """Φ = -Σ log2 max(P(y* | K), 1e-4), over the given agents or all."""
        game = self.game
        beliefs = (self.known(agent, more) for agent in (game.agents if agents is None else agents))
        return -sum(
            math.log2(max(game.posterior(known)[game.best], MIN_PROBABILITY)) for known in beliefs
        )

    def gain(self, reports: Sequence[Report], speaker: int) -> float:
        """The drop in surprisal if everyone but the speaker received these reports."""
        listeners = [agent for agent in self.game.agents if agent != speaker]
        return self.surprisal(listeners) - self.surprisal(listeners, reports)

    def without(self, reports: Iterable[Report]) -> "Evidence":
        """The evidence as it would be if no one had received these reports."""
        gone = set(reports)
        return replace(self, received=tuple(item for item in self.received if item[1] not in gone))

    def is_true(self, report: Report) -> bool:
        return self.game.ratings[report.cell] == report.value

    def is_grounded(self, report: Report) -> bool:
        """Whether a report traces back to a briefing. A correct guess does not."""
        return self.is_true(report) and report.cell in self.game.briefings[report.origin]

    def report_of(self, statement: Statement) -> Report:
        """The report behind a statement: the speaker's own, or else the one that it relays."""
        own = Report(statement.cell, statement.value, self.speaker)
        relayed = (r for r in reversed(self.reports_by_agent[self.speaker]) if r[:2] == own[:2])
        return own if self.is_grounded(own) else next(relayed, own)

    def is_supported(self, report: Report) -> bool:
        return report.origin != self.speaker or self.is_grounded(report)

    def route(self, message: Message) -> RoutedRequest | None:
        """Who gets the message's first request. None if it has none, or an invalid one."""
        if not message.asks:
            return None
        game, (cell, named, _, _) = self.game, message.asks[0]
        holders = sorted(game.holders(cell), key=lambda agent: game.next_turn(self.turn, agent))
        if not holders or self.speaker in holders:
            return None
        if named in holders:
            return RoutedRequest(self.speaker, named, cell)
        can_reroute = named in (None, self.speaker) or not game.shows_holders
        return RoutedRequest(self.speaker, holders[0], cell) if can_reroute else None

    def is_repeated(self, request: RoutedRequest) -> bool:
        return any((r.asker, r.cell) == (request.asker, request.cell) for r in self.pending)

    def listeners(self, message: Message) -> list[int]:
        """Who hears the message. The holder to whom its request goes always does."""
        request = self.route(message)
        return [
            agent
            for agent in self.game.agents
            if agent != self.speaker
            and ((request and agent == request.holder) or not self.game.misses(self.turn, agent))
        ]

    def still_pending(self, message: Message) -> tuple[RoutedRequest, ...]:
        """A holder settles a request by reporting its cell, truly or not."""
        settled = {(self.speaker, statement.cell) for statement in message.standing()}
        return tuple(r for r in self.pending if (r.holder, r.cell) not in settled)

    def after(self, message: Message) -> "Evidence":
        reports = [self.report_of(statement) for statement in message.standing()]
        heard = [(to, r) for to in self.listeners(message) for r in reports if r.origin != to]
        request = self.route(message)
        asked = (request,) if request and not self.is_repeated(request) else ()
        return Evidence(
            self.game,
            self.turn + 1,
            tuple(dict.fromkeys([*self.received, *heard])),
            self.disclosed | {report.cell for report in reports if self.is_grounded(report)},
            self.still_pending(message) + asked,
        )
