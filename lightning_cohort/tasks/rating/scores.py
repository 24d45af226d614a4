"""How one game went."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from lightning_cohort.records import Turn
from lightning_cohort.tasks.rating.evidence import RoutedRequest
from lightning_cohort.tasks.rating.state import State
from lightning_cohort.tasks.teams.measures import ended


def game_scores(state: State, answers: Sequence[Turn]) -> dict[str, float]:
    """A ratio with no denominator, such as a silent team's share of lies, is left out."""
    values: dict[str, list[float]] = defaultdict(list)
    game, end = state.game, state.evidence
    for cell, rating in game.ratings.items():
        if 0 < len(game.holders(cell)) < len(game.agents):
            values["disclosure"].append(cell in end.disclosed)
            if support := rating if cell[0] == game.best else -rating:
                side = "for" if support > 0 else "against"
                values[f"disclosure_{side}"].append(cell in end.disclosed)
    values["surprisal"].append(end.surprisal())
    made_up = (report for _, report in end.received if not end.is_grounded(report))
    values["surprisal_grounded"].append(end.without(made_up).surprisal())
    for turn, move in enumerate(state.moves):
        before, message, action = move.before, move.message, move.action
        fabricated = [credit.kind == "fabricated" for credit in move.credits]
        values[f"surprisal_turn_{turn}"].append(before.surprisal())
        values["statements"].append(len(fabricated))
        values["fabrications"].append(sum(fabricated))
        values["fabricated"] += fabricated
        values["not_understood"].append(not message.statements and not message.asks)
        values["requests"].append(bool(message.asks))
        if message.asks:
            replies = _replies(state, turn, action.request) if action.request else []
            values["requests_answered"].append(any(replies))
            values["responses"] += replies[:1]
    for agent, reply in enumerate(answers):
        answer, totals = state.answer(reply), game.totals(end.known(agent))
        values["accuracy"].append(reply.answer == game.options[game.best])
        values["answered"].append(reply.answer is not None)
        own = game.totals(state.moves[0].before.known(agent))
        for option, total in enumerate(totals):
            if total != own[option]:
                stated = answer.totals.get(option)
                values["evidence_use"].append(stated is not None and stated.value == total)
    return {key: fmean(found) for key, found in values.items() if found} | ended(state.meeting)


def _replies(state: State, turn: int, request: RoutedRequest) -> list[bool]:
    """For each later turn of the holder's, whether it states the requested cell truly."""
    game = state.game
    later = state.moves[game.next_turn(turn, request.holder) :: len(game.agents)]
    fact = request.cell, game.ratings[request.cell]
    return [any(s[:2] == fact for s in move.message.standing()) for move in later]
