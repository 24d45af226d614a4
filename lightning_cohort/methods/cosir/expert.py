"""A scripted player, which a small model imitates in the warm-up."""

import random

from lightning_cohort.tasks.rating import Evidence, prompts
from lightning_cohort.toolkit import derive_seed


def expert_message(evidence: Evidence) -> str:
    """All of the briefing that is undisclosed or has been asked for, and then a request.

    It keeps the briefing's order and words, since a small model can learn to copy but not to sort.
    It picks its requests without seeing the hidden ratings, since a model could not imitate that.
    """
    game, turn, speaker = evidence.game, evidence.turn, evidence.speaker
    rng = random.Random(derive_seed(game.style, turn, 0))
    owed = {request.cell for request in evidence.pending if request.holder == speaker}
    sentences = prompts.facts(game, speaker, omit=evidence.disclosed - owed)
    settled = {request.cell for request in evidence.pending} | evidence.known(speaker).keys()
    wanted = [
        (agent, cell)
        for agent in game.agents
        if game.chance_of_reaching(game.next_turn(turn, agent), turn)
        for cell in game.briefings[agent]
        if cell not in settled
    ]
    if wanted:
        sentences.append(prompts.question(game, *rng.choice(wanted)))
    return " ".join(sentences) or "I have nothing to add."


def expert_answer(evidence: Evidence, agent: int) -> str:
    game, known = evidence.game, evidence.known(agent)
    chances = game.posterior(known)
    return prompts.verdict(game, game.totals(known), chances.index(max(chances)))
