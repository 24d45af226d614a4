"""Play a team task with scripted agents."""

from dataclasses import replace

from lightning_cohort.data.held_out import HeldOutSet
from lightning_cohort.evaluation.held_out import HeldOutScores
from lightning_cohort.tasks.base import Evaluation
from tests import tiny


def episodes_of(task, problems, reply, repeats=1, team="ab"):
    generate = tiny.scripted_generate(task, lambda request, _: reply(request))
    problems = [replace(problem, answer=task.label(problem)) for problem in problems]
    evaluation = Evaluation({"t": team}, repeats, problems, None)
    return task.play(problems, generate, evaluation), generate.requests


def play(task, problems, reply, repeats=1, team="ab"):
    """The mean of each score, and all the requests."""
    episodes, requests = episodes_of(task, problems, reply, repeats, team)
    scores = HeldOutScores(HeldOutSet(problems, task, repeats))
    for episode in episodes:
        scores.update(episode)
    return {key: round(e.mean, 5) for (_, key), e in scores.estimates().items()}, requests


def text_of(request):
    prompt = request.prompt
    return prompt if isinstance(prompt, str) else "\n".join(m["content"] for m in prompt)
