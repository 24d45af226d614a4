"""A method with no data, after R-Zero: the first policy writes questions, and the last solves them.

Run it with `lightning-cohort fit --config examples/proposer_solver.yaml`.
"""

import re
from difflib import SequenceMatcher
from statistics import fmean

from lightning_cohort import Episode, Method, Problem, Request
from lightning_cohort.methods import Requirements
from lightning_cohort.tasks import agree_or_false


class ProposerSolver(Method):
    requirements = Requirements(makes_problems=True, quoted_replies=1)
    prompt = "Write a new, hard math question with one short answer, inside <question> tags."
    pattern = r"(?s)<question>(.+?)</question>"

    def rollout(self, problems, generate):
        """An episode for each group of proposals, and one for each question that they hold."""
        proposer, solver, n = self.policies[0], self.policies[-1], self.group_size
        options = {"prompt": self.prompt, "role": "proposer", "expects_answer": False}
        groups = generate([Request(proposer, blank, n=n, **options) for blank in problems])
        episodes, made = list(map(Episode, problems, groups)), {}
        for episode in episodes:
            for number, turn in enumerate(episode.turns, 1):
                if question := ["", *re.findall(self.pattern, turn.text)][-1].strip():
                    made[turn] = Problem(question, id=f"{episode.problem.id}.{number}")
        groups = generate([Request(solver, problem, n=n) for problem in made.values()])
        for (proposal, problem), tries in zip(made.items(), groups, strict=True):
            for turn in tries:
                turn.parent = proposal
            episodes.append(Episode(problem, tries))
        return episodes

    def score(self, episodes):
        for turn in (turn for e in episodes for turn in e.turns if turn.role == "proposer"):
            turn.reward = -1.0  # It stays so if the proposal holds no question.
        solved = [(e, e.problem.question.split()) for e in episodes if e.problem.question]
        for episode, words in solved:
            answers = [turn.answer for turn in episode.turns]
            p = max(self.task.pool(answers).values(), default=0) / len(answers)
            alike = fmean(SequenceMatcher(None, words, other).ratio() > 0.7 for _, other in solved)
            episode.turns[0].parent.reward = min(p, 1 - p) - alike
            vote = episode.notes["vote"] = self.task.tally(answers).answer
            if vote is not None and 0.3 <= p <= 0.8:
                for turn in episode.turns:
                    turn.reward = float(agree_or_false(self.task, turn.answer, vote))

    def teams(self):
        return {"vote": [self.policies[0], self.policies[-1]]}

    def default_samples(self, members):
        return self.group_size if len(members) > 1 else 1

    def answer(self, problems, generate, teams, samples):
        """Only a team's last member replies, so the pair answers by the solver's vote."""
        return super().answer(problems, generate, {k: v[-1:] for k, v in teams.items()}, samples)
