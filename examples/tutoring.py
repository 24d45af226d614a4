"""A method of your own: a tutor's hint earns what its student then scores."""

from statistics import fmean

from lightning_cohort import CohortError, Episode, Method, Request


class Tutoring(Method):
    labels = "required"

    def __init__(self, group_size: int = 4, tries: int = 4):
        super().__init__(group_size)
        self.tries = tries

    def bind(self, policies, task):
        if len(policies) != 2:
            raise CohortError("Tutoring needs two policies: the tutor, and then the student.")
        super().bind(policies, task)

    def rollout(self, problems, generate):
        tutor, student = self.policies
        asked = [
            Request(
                tutor, p, n=self.group_size, prompt=f"Give a hint.\n\n{p.question}", role="tutor"
            )
            for p in problems
        ]
        episodes = [Episode(p, hints) for p, hints in zip(problems, generate(asked), strict=True)]
        lessons = [(episode, hint) for episode in episodes for hint in episode.turns]
        asked = []
        for number, (episode, hint) in enumerate(lessons):
            problem = episode.problem
            prompt = f"Hint: {self.task.withhold(hint, problem)}\n\n{self.task.prompt(problem)}"
            # Tries on one hint are compared with each other, and with no others.
            asked.append(Request(student, problem, n=self.tries, prompt=prompt, group=str(number)))
        for (episode, hint), tries in zip(lessons, generate(asked), strict=True):
            for turn in tries:
                turn.parent = hint
            episode.turns += tries
        return episodes

    def score(self, episodes):
        tutor, student = self.policies
        for episode in episodes:
            for turn in episode.by(student):
                turn.reward = self.task.check(turn, episode.problem)
            for hint in episode.by(tutor):
                earned = [
                    t.reward for t in episode.turns if t.parent is hint and t.reward is not None
                ]
                hint.reward = fmean(earned) if earned else None
