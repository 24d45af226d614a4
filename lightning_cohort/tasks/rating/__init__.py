"""The rating-table game, in which CoSIR trains. A method of your own may use these names too."""

from lightning_cohort.tasks.rating import prompts
from lightning_cohort.tasks.rating.credit import request_value
from lightning_cohort.tasks.rating.evidence import MIN_PROBABILITY, Evidence, RoutedRequest
from lightning_cohort.tasks.rating.game import Game
from lightning_cohort.tasks.rating.mentions import sentence_at
from lightning_cohort.tasks.rating.posterior import posterior
from lightning_cohort.tasks.rating.scores import game_scores
from lightning_cohort.tasks.rating.state import Move, State, spoken_text

__all__ = [
    "MIN_PROBABILITY",
    "Evidence",
    "Game",
    "Move",
    "RoutedRequest",
    "State",
    "game_scores",
    "posterior",
    "prompts",
    "request_value",
    "sentence_at",
    "spoken_text",
]
