"""A scripted player, which writes the demonstrations."""

import random

from lightning_cohort.core.hashing import derive_seed
from lightning_cohort.tasks.rating import prompts
from lightning_cohort.tasks.rating.evidence import Evidence


def expert_message(evidence: Evidence, variant: int = 0) -> str:
    """All of the briefing that is not yet public, and then a request.

    It keeps the briefing's order and words, since a small model can learn to copy but not to sort.
    It knows whom to ask, and not what a cell holds: a model could not learn to imitate that.
    """
    game, rng = (
        evidence.game,
        random.Random(derive_seed(evidence.game.style, evidence.turn, variant)),
    )
    sentences = prompts.facts(game, evidence.speaker, omit=evidence.public)
    settled = evidence.asked | evidence.grounded(evidence.speaker).keys()
    wanted = [
        (agent, cell)
        for agent in game.agents
        if game.wait(evidence.turn, agent)
        for cell in game.briefings[agent]
        if cell not in settled
    ]
    if wanted:
        sentences.append(prompts.question(game, *rng.choice(wanted)))
    return " ".join(sentences) or "I have nothing to add."


def expert_answer(evidence: Evidence, agent: int) -> str:
    chances = evidence.game.posterior(evidence.grounded(agent))
    return prompts.verdict(evidence.game, evidence.totals(agent), chances.index(max(chances)))
