"""A debate: every policy answers, reads what all have said, and answers again. Then they vote.

Run it with `lightning-cohort fit --config examples/debate.yaml`.
"""

from statistics import fmean

from lightning_cohort import Episode, Method, Request
from lightning_cohort.methods import Requirements


class Debate(Method):
    labels = "required"
    requirements = Requirements(quoted_replies=3)

    def rollout(self, problems, generate):
        return self.debate(problems, self.policies, self.group_size, generate)

    def debate(self, problems, members, count, generate):
        """Play `count` debates on each problem. A closing's `parent` is its writer's opening."""
        episodes = [Episode(problem) for problem in problems]
        asked = [Request(name, p, n=count, role="opening") for p in problems for name in members]
        groups, asked, seats = iter(generate(asked)), [], []
        for episode in episodes:
            first = self.task.prompt(episode.problem)
            for number, openings in enumerate(zip(*(next(groups) for _ in members), strict=True)):
                said = "\n\n".join(f"{t.policy}: {t.prefill}{t.text}" for t in openings)
                prompt = self.build_followup_prompt(first, said)
                options = {"prompt": prompt, "quote": said, "role": "closing"}
                asked += [Request(name, episode.problem, **options) for name in members]
                seats += [(episode, number, opening) for opening in openings]
        for (episode, number, opening), [closing] in zip(seats, generate(asked), strict=True):
            closing.parent, closing.notes["debate"] = opening, number
            episode.turns += [opening, closing]
        return episodes

    def build_followup_prompt(self, first, quote):
        return f"You and others have answered:\n\n{quote}\n\nCheck these, and answer anew.\n{first}"

    def score(self, episodes):
        """A right reply earns 1. An opening adds the share of right closings in its debate."""
        for episode in episodes:
            for turn in episode.turns:
                turn.reward = self.task.check(turn, episode.problem)
            closings = [t for t in episode.turns if t.parent and t.reward is not None]
            for turn in (t for t in closings if t.parent.reward is not None):
                own = [t for t in closings if t.notes["debate"] == turn.notes["debate"]]
                turn.parent.reward += fmean(t.reward for t in own)

    def teams(self):
        return {"debate": self.policies}

    def answer(self, problems, generate, teams, samples):
        if not (members := teams.get("debate")):  # A policy alone replies once, as usual.
            return super().answer(problems, generate, teams, samples)
        episodes = self.debate(problems, members, max(1, samples // len(members)), generate)
        for episode in episodes:
            episode.finals["debate"] = [turn for turn in episode.turns if turn.parent]
        return episodes
