"""A method with no data that random weights can train on."""

from dataclasses import replace

from lightning_cohort import Request
from lightning_cohort.methods import Requirements
from tests import tiny


class Echoes(tiny.HighFirst):
    """The first policy writes each question, whose label is 1. Then every policy answers it."""

    requirements = Requirements(makes_problems=True)

    def rollout(self, problems, generate):
        asked = [Request(self.policies[0], p, prompt="Ask.", answer_prefix="") for p in problems]
        made = [
            replace(blank, question=f"Say {turn.token_ids}.", answer="1")
            for blank, [turn] in zip(problems, generate(asked), strict=True)
        ]
        return super().rollout(made, generate)
