"""The Collector: the one place where problems become scored episodes."""

import copy
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from lightning_cohort.core import ranks
from lightning_cohort.core.console import warn, working_on
from lightning_cohort.core.errors import require
from lightning_cohort.data.held_out import HeldOutSet
from lightning_cohort.methods import Method
from lightning_cohort.objective.advantages import penalize_overlong, token_advantages
from lightning_cohort.objective.loss import LossSettings
from lightning_cohort.policies.policy import Policy
from lightning_cohort.records import Batch, Episode, Generate, Problem, Request, Teams, Turn
from lightning_cohort.rollout.imitation import Imitation
from lightning_cohort.rollout.measuring import measure_turns
from lightning_cohort.rollout.sampler import Sampler, SamplingContext
from lightning_cohort.rollout.scoring import FunctionScoring
from lightning_cohort.rollout.scoring_assistants import mark_scoring_assistants
from lightning_cohort.rollout.visible_columns import VisibleColumns
from lightning_cohort.tasks.base import Evaluation, Task
from lightning_cohort.tasks.protocols import answer_by
from lightning_cohort.tasks.text import TextTask


class Collector:
    """Plays and scores problems, with a method that is bound to the Sampler's policies."""

    def __init__(
        self, sampler: Sampler, method: Method, task: Task, loss: LossSettings | None = None
    ) -> None:
        self.sampler = sampler
        self.cohort = sampler.cohort
        self.method = method
        self.task = task
        is_scripted = method.requirements.supervised and task.is_multi_agent
        self.training_task = TextTask() if is_scripted else task
        """Poses data.train. Supervised rows are single turns, even where validation is a game."""
        self.imitation = Imitation()
        self._loss = loss or LossSettings()
        self.columns = VisibleColumns(method, self.cohort.policies.values())
        self.scoring = FunctionScoring(sampler, method, task)
        self._shortened_sets: set[str] = set()
        mark_scoring_assistants(self.cohort, method, task)

    @property
    def teams(self) -> Teams:
        """The teams that validation scores: each policy alone, and the method's own."""
        alone = {name: [name] for name in self.cohort.policies}
        return alone | {k: v for k, v in self.method.teams().items() if k not in alone}

    def collect(
        self,
        batch: Batch,
        step: int = 0,
        general_prompts: Sequence[Problem] = (),
        draw: Callable[[int], Sequence[Problem]] | None = None,
    ) -> None:
        """Fill in the batch of the training step that follows `step` completed ones.

        `draw(n)` gives n further problems, for dynamic sampling.
        """
        settings, wanted = self.sampler.settings, len(batch.problems)
        batch.imitated = self.imitation.turns(self.sampler, general_prompts, step)
        batch.started = time.perf_counter()
        self.method.step = step
        context = SamplingContext(step, f"step {step + 1}, sampling", self.training_task)
        self._play_from(0, batch, context)
        if draw and settings.max_resample_times:
            for _ in range(settings.max_resample_times):
                missing = ranks.on_first(lambda: self._count_missing(batch.episodes, wanted))
                if not missing:
                    break
                first = len(batch.problems)
                batch.problems += draw(missing)
                self._play_from(first, batch, context)
            self._drop_zero_advantage_groups(batch.episodes)
            batch.metrics["train/resampled"] = len(batch.problems) - wanted
        batch.metrics["time/rollout"] = time.perf_counter() - batch.started
        batch.metrics |= {f"train/{k}": v for k, v in self.method.metrics(batch.episodes).items()}
        if cache := self._loss.soft_punish_cache:
            penalize_overlong(batch.episodes, settings.max_new_tokens, cache)
        # The ranks score alike, unless a grader reaches its time limit on only some of them.
        batch.episodes = ranks.on_first(lambda: batch.episodes)

    def _count_missing(self, episodes: list[Episode], wanted: int) -> int:
        """How many more problems need to give some trained policy a signal."""
        trained = {policy.name for policy in self.cohort.trainable if policy.is_learning}
        with_signal = sum(any(t.policy in trained for t in self._with_signal(e)) for e in episodes)
        return max(0, wanted - with_signal)

    def _drop_zero_advantage_groups(self, episodes: list[Episode]) -> None:
        """Exclude zero-advantage groups from the loss; keep them in metrics and transcripts."""
        for episode in episodes:
            useful = self._with_signal(episode)
            for turn in chain(*(group for group in episode.groups() if useful.isdisjoint(group))):
                turn.trainable = False

    def _with_signal(self, episode: Episode) -> set[Turn]:
        return {
            turn
            for turn, advantages in token_advantages([episode]).items()
            if any(advantages) and not (turn.truncated and self._loss.mask_truncated_completions)
        }

    def evaluate(
        self,
        problems: Sequence[Problem],
        held: HeldOutSet,
        teams: Teams,
        label: str = "validation",
        context: SamplingContext | None = None,
    ) -> list[Episode]:
        """The episodes of some of a held-out set's problems."""
        task, method = held.task, self.method
        if task is not self.task:
            method = copy.copy(method)
            method.task = task
        context = context or held_out_context(held, label)
        problems = self._prepared(problems, task)
        answer = (
            partial(answer_by, held.protocol, task) if held.protocol else partial(_answer, method)
        )
        episodes = task.play(
            problems,
            partial(self.sampler.generate, context=context),
            Evaluation(teams, held.samples, held.problems, answer),
        )
        with working_on(f"{label}, scoring"):
            _grade(task, episodes, [episode.problem for episode in episodes])
            if held.reward_names:
                self.scoring.score_held_out(episodes, held, context)
        shortened = [turn.shortened > 0 for episode in episodes for turn in episode.turns]
        if any(shortened) and held.name not in self._shortened_sets:
            self._shortened_sets.add(held.name)
            warn(
                f"{label}: {sum(shortened)} of {len(shortened)} prompts did not fit the model's "
                "context, and lost the middle of their draft or discussion. That can lower the "
                "scores. Lower max_new_tokens, or use a model with a longer context."
            )
        return episodes

    def _prepared(self, problems: Sequence[Problem], task: Task) -> list[Problem]:
        """Parse each label, and keep the `row` only as reward functions and environments get it."""
        self.columns.check_new_prompts(problems, task)
        if self._reads_rows(task):
            self.columns.examine_new(problems, task)
        return [replace(p, answer=task.label(p), row=self.row_of(p, task)) for p in problems]

    def row_of(self, problem: Problem, task: Task) -> dict[str, Any]:
        """The `row` that a problem is played with. It is empty unless something reads it."""
        return self.columns.row(problem, task) if self._reads_rows(task) else {}

    def _reads_rows(self, task: Task) -> bool:
        return bool(self.scoring.rewards or task.tool_settings)

    def _play_from(self, first: int, batch: Batch, context: SamplingContext) -> None:
        """Add the scored episodes of `batch.problems[first:]` to the batch."""
        method = self.method

        def generate(requests: Sequence[Request]) -> list[list[Turn]]:
            for request in requests:
                require(
                    request.policy in self.cohort.assistants
                    or request.continuation is not None
                    or (request.temperature is None and request.top_p is None),
                    f"In training, a request to policy '{request.policy}' cannot set temperature "
                    "or top_p, since the loss scores its replies at model.rollout's.",
                )
            return self.sampler.generate([*map(self._apply_question_column, requests)], context)

        episodes = method.rollout(self._shown_from(first, batch), generate)
        self.sampler.sleep()
        with working_on(f"step {method.step + 1}, scoring"):
            self._score(episodes, batch, context)
        batch.episodes += episodes

    def _score(self, episodes: list[Episode], batch: Batch, context: SamplingContext) -> None:
        method, task = self.method, self.training_task
        originals = {(method.step, n): problem for n, problem in enumerate(batch.problems)}
        labeled = [_original(episode.problem, originals) for episode in episodes]
        _grade(task, episodes, labeled)
        if method.token_stats:
            for policy in self.cohort.local_policies.values():
                self._add_token_stats(policy, [t for e in episodes for t in e.by(policy.name)])
        returned = None if self.scoring.replaces_score else method.score(episodes)
        require(
            returned is None
            and all(isinstance(t.rewards, dict) for e in episodes for t in e.turns),
            "A method's score must set each turn.reward (not turn.rewards), and return nothing.",
        )
        for episode, problem in zip(episodes, labeled, strict=True):
            episode.problem = problem
        if self.scoring.rewards:
            logged = self.scoring.score_training(episodes, context)
            batch.metrics = {f"train/{k}": v for k, v in logged.items()} | batch.metrics
            self.sampler.sleep()

    def _shown_from(self, first: int, batch: Batch) -> list[Problem]:
        """Parse the labels of `batch.problems[first:]`, and return them as the method sees them."""
        method, task = self.method, self.training_task
        if method.requirements.makes_problems:  # With no `position`, no blank is put back.
            return batch.problems[first:]
        batch.problems[first:] = self._prepared(batch.problems[first:], task)
        return [
            replace(task.hide(p) if method.labels == "hidden" else p, position=(method.step, n))
            for n, p in enumerate(batch.problems[first:], first)
        ]

    def _apply_question_column(self, request: Request) -> Request:
        policy = self.sampler.policy(request.policy)
        return replace(request, problem=policy.apply_question_column(request.problem))

    def _add_token_stats(self, policy: Policy, turns: list[Turn]) -> None:
        names, temperature = self.method.token_stats, self.sampler.settings.temperature
        measured = measure_turns(policy, turns, temperature, self.sampler.limits, names)
        for turn, found in zip(turns, measured, strict=True):
            turn.stats |= {name: turn.where_sampled(found[name]) for name in names}


def held_out_context(held: HeldOutSet, label: str) -> SamplingContext:
    """Every validation draws the same random numbers, so a change in a score is the policy's."""
    limits = held.temperature, held.max_new_tokens, held.top_p
    return SamplingContext("val", f"{label}, sampling", held.task, *limits)


def _original(problem: Problem, originals: Mapping[tuple[int, int], Problem]) -> Problem:
    """A problem that the method made up, kept from another step or renamed stays as it is."""
    original = originals.get(problem.position) if problem.position else None
    return original if original and original.id == problem.id else problem


def _answer(
    method: Method, problems: Sequence[Problem], generate: Generate, teams: Teams, samples: int
) -> list[Episode]:
    """The method's `answer`. A single policy that it leaves out answers in the default way."""
    episodes = method.answer(problems, generate, teams, samples)
    missing = {k: v for k, v in teams.items() if not all(e.finals.get(k) for e in episodes)}
    for team, members in missing.items():
        require(
            len(members) == 1,
            f"{type(method).__name__}.answer gave no reply for the team '{team}'. Set "
            f"episode.finals['{team}'] to a list of its final turns, in every episode.",
        )
    if missing:
        defaults = Method.answer(method, problems, generate, missing, samples)
        for episode, default in zip(episodes, defaults, strict=True):
            episode.turns += default.turns
            episode.finals |= default.finals
    return episodes


def _grade(task: Task, episodes: Sequence[Episode], labeled: Sequence[Problem]) -> None:
    """Divide a task's slow grading among the ranks, and give each of them all the results."""

    def own_share() -> dict[int, list[str | None]]:
        mine = ranks.share(range(len(episodes)), lambda number: len(episodes[number].turns))
        task.prepare([replace(episodes[number], problem=labeled[number]) for number in mine])
        return {number: [turn.answer for turn in episodes[number].turns] for number in mine}

    for number, answers in ranks.merge(own_share).items():
        for turn, answer in zip(episodes[number].turns, answers, strict=True):
            turn.answer = answer
