"""Agon (Beliaev, arXiv 2607.07690): one policy drafts, and its rival tries to out-solve it."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from statistics import fmean
from typing import Literal

from lightning import LightningModule, Trainer
from pydantic import NonNegativeFloat

from lightning_cohort.methods.agon_diagnostics import duel_metrics, idle_bonus_warnings
from lightning_cohort.methods.base import Control, GroupSize, Method, Requirements, RewardFuncs
from lightning_cohort.methods.grpo import GRPO
from lightning_cohort.records import (
    Batch,
    Episode,
    Generate,
    Metrics,
    Problem,
    Request,
    Teams,
    Turn,
)
from lightning_cohort.tasks import Task
from lightning_cohort.toolkit import require, validated

_CHALLENGE = """\
Another solver has attempted the problem below. Its final answer is withheld, and its working may \
be wrong.

<attempt>
{summary}
</attempt>

Check that working, and then solve the problem yourself.

{problem}"""
_NO_SUMMARY = "(The solver left no working.)"
_WINDOW, _LEAST_PROBLEMS, _LEAST_DRAFTS = 64, 2, 16  # For the share of drafts that have a summary
_LEAST_SHARE = 0.15


@validated
class Agon(Method):
    """A challenger reads a draft's working, and earns a bonus for being right where it is wrong."""

    citation = (
        "Vladislav Beliaev. Agon: Competitive Cross-Model RL with Implicit Rival Grading of "
        "Reasoning. 2026. https://arxiv.org/abs/2607.07690"
    )
    labels = "required"
    requirements = Requirements(quoted_replies=1)
    _scales_advantages = True

    def __init__(
        self,
        group_size: GroupSize = 8,
        *,
        conversion_bonus: NonNegativeFloat = 1.0,
        bonus_form: Literal["conversion", "margin"] = "conversion",
        format_weight: NonNegativeFloat = 0.5,
        length_weight: NonNegativeFloat = 0.0,
        rotate_roles: bool = True,
        shared_draft: bool = False,
        hidden_opponent: bool = False,
        self_refine: bool = False,
        train_challenger: bool = True,
        rival_noise: NonNegativeFloat = 0.001,
        challenge_prompt: str = _CHALLENGE,
        reward_funcs: RewardFuncs = None,
        reward_weights: list[float] | None = None,
    ) -> None:
        """
        Args:
            group_size: Drafts for each problem. Each gets one challenge.
            conversion_bonus: The bonus for a right challenge to a wrong draft.
            bonus_form: `margin` also subtracts the bonus for a wrong challenge to a right draft.
            format_weight: The reward for a well-formed reply, in either role.
            length_weight: The bonus for a right challenge with fewer characters than its right
                draft.
            rotate_roles: Swap the roles at every step. False keeps the first policy drafting.
            shared_draft: Every challenge reads the group's first draft. This variant is ours.
            hidden_opponent: No challenge reads a draft, and the group's first draft decides every
                bonus. There is then no cascade.
            self_refine: A single policy challenges its own drafts.
            train_challenger: False trains on drafts alone. The cascade is still validated.
            rival_noise: The standard deviation of the second policy's initial `lora_B`, if the two
                share a base model.
            challenge_prompt: The challenger's message, with `{problem}` and `{summary}` in it.
            reward_funcs: Functions with TRL's signature, whose rewards add to the method's.
            reward_weights: One weight for each reward function. Null is 1 for each.
        """
        super().__init__(group_size, reward_funcs=reward_funcs, reward_weights=reward_weights)
        require(
            challenge_prompt.count("{summary}") == 1 and "{problem}" in challenge_prompt,
            "challenge_prompt must hold {problem}, and {summary} once.",
        )
        self.conversion_bonus = conversion_bonus
        self.bonus_form = bonus_form
        self.train_challenger = train_challenger
        self.format_weight = format_weight
        self.length_weight = length_weight
        self.rotate_roles = rotate_roles
        self.shared_draft = shared_draft
        self.hidden_opponent = hidden_opponent
        self._recent_summaries: deque[list[bool]] = deque(maxlen=_WINDOW)
        self.self_refine = self_refine
        self.rival_noise = rival_noise
        self.challenge_prompt = challenge_prompt

    def bind(self, policies: Sequence[str], task: Task) -> None:
        require(
            len(policies) == (1 if self.self_refine else 2),
            f"Agon needs 2 policies, or 1 with `self_refine: true`, and model.policies has "
            f"{len(policies)}. Two rivals may name the same model.",
        )
        super().bind(policies, task)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._scales_advantages = pl_module.hparams["loss"]["scale_advantages"]

    def initial_noise(self, policy: str) -> float:
        return self.rival_noise

    def rollout(self, problems: Sequence[Problem], generate: Generate) -> list[Episode]:
        drafter, challenger = self.policies[0], self.policies[-1]
        if self.rotate_roles and self.step % 2:
            drafter, challenger = challenger, drafter
        n = self.group_size
        groups = generate([Request(drafter, p, n=n, role="drafter") for p in problems])
        episodes = [Episode(p, list(drafts)) for p, drafts in zip(problems, groups, strict=True)]
        if not self.train_challenger:
            return episodes
        if self.hidden_opponent:
            groups = generate([Request(challenger, p, n=n, role="challenger") for p in problems])
            for episode, challenges in zip(episodes, groups, strict=True):
                for turn in challenges:
                    turn.parent = episode.turns[0]
                episode.turns += challenges
            return episodes
        duels = []
        for episode in episodes:
            drafts = episode.turns[:1] * n if self.shared_draft else episode.turns
            duels += [(episode, challenger, draft) for draft in drafts]
        self._challenge(duels, generate)
        return episodes

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Batch, batch_idx: int
    ) -> None:
        """Stop before the update if the challenger has had next to nothing to read."""
        for episode in batch.episodes:
            drafts = [turn for turn in episode.turns if "summary" in turn.notes]
            self._recent_summaries.append([bool(turn.notes["summary"]) for turn in drafts])
        summaries = list(chain(*self._recent_summaries))
        if len(summaries) < _LEAST_DRAFTS or len(self._recent_summaries) < _LEAST_PROBLEMS:
            return
        require(
            fmean(summaries) > _LEAST_SHARE,
            f"Step {self.step + 1}: {summaries.count(False)} of the last {len(summaries)} drafts "
            "were empty once their thinking and final answer were withheld, so the challenger has "
            "nothing to check, and its bonus is paid by chance. Ask for written working in the "
            "task's `instruction`, remove an `answer_prefix` that skips it, or raise "
            "max_new_tokens if the drafts are cut off. For bare answers, use GRPO.",
        )

    def score(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            for turn in episode.turns:
                turn.reward = self._reward(turn, episode.problem)

    def _reward(self, turn: Turn, problem: Problem) -> float | None:
        """r(a) = 2 c(a) + λ φ(a);  r(b) = 2 c(b) + c(b) (1 - c(a)) + λ φ(b) + λ' tiebreak."""
        c = self.task.check(turn, problem)
        phi = turn.notes["well_formed"] = self.task.well_formed(turn, problem)
        if c is None:
            return None
        reward = 2 * c + self.format_weight * phi
        if (draft := turn.parent) is None or not (self.conversion_bonus or self.length_weight):
            return reward
        if (c_draft := self.task.check(draft, problem)) is None:
            return None
        shorter = _characters(turn) < _characters(draft)
        earned = c - c_draft if self.bonus_form == "margin" else c * (1 - c_draft)
        bonus = turn.notes["bonus"] = self.conversion_bonus * earned
        return reward + bonus + self.length_weight * c * c_draft * shorter

    def teams(self) -> Teams:
        a, b = self.policies[0], self.policies[-1]
        return {} if self.hidden_opponent else {f"{a}+{b}": [a, b], f"{b}+{a}": [b, a]}

    def final_role(self, members: Sequence[str]) -> str:
        return "challenger" if len(members) > 1 else "solver"

    def answer(
        self, problems: Sequence[Problem], generate: Generate, teams: Teams, samples: int
    ) -> list[Episode]:
        """The cascade. A policy's replies alone are also the drafts that its rival reads."""
        drafters = {members[0]: members[:1] for members in teams.values()}
        episodes = super().answer(problems, generate, drafters, samples)
        cascades = {team: members for team, members in teams.items() if len(members) > 1}
        duels = [
            (episode, challenger, draft)
            for episode in episodes
            for drafter, challenger in cascades.values()
            for draft in episode.finals[drafter]
        ]
        self._challenge(duels, generate)
        for episode in episodes:
            for team, (drafter, _) in cascades.items():
                drafts = episode.finals[drafter]
                episode.finals[team] = [turn for turn in episode.turns if turn.parent in drafts]
            episode.finals = {team: episode.finals[team] for team in teams}
        return episodes

    def _challenge(self, duels: list[tuple[Episode, str, Turn]], generate: Generate) -> None:
        requests = []
        for episode, challenger, draft in duels:
            problem = episode.problem
            summary = draft.notes["summary"] = self.task.withhold(draft, problem)
            summary = self._without_delimiters(summary)
            prompt = self.build_followup_prompt(self.task.prompt(problem), summary or _NO_SUMMARY)
            requests.append(
                Request(challenger, problem, prompt=prompt, role="challenger", quote=summary)
            )
        for (episode, _, draft), [turn] in zip(duels, generate(requests), strict=True):
            turn.parent = draft
            episode.turns.append(turn)

    def build_followup_prompt(self, first: str, quote: str) -> str:
        question = self._without_delimiters(first)
        parts = self.challenge_prompt.split("{summary}")
        return quote.join(part.replace("{problem}", question) for part in parts)

    def _without_delimiters(self, text: str) -> str:
        """Quoted text must not close or open a tag of the challenge, such as </attempt>."""
        names = "|".join(re.findall(r"</(\w+)>", self.challenge_prompt))
        return (
            re.sub(rf"(?i)<(?= ?/? ?(?:{names})\b[^<>]{{0,80}}>)", "&lt;", text) if names else text
        )

    def metrics(self, episodes: Sequence[Episode]) -> dict[str, float]:
        reads_drafts, has_bonus = not self.hidden_opponent, bool(self.conversion_bonus)
        return duel_metrics(self.task, episodes, reads_drafts, has_bonus, self._scales_advantages)

    def metric_warnings(self, history: Metrics, max_steps: int) -> Iterator[str]:
        return idle_bonus_warnings(history, max_steps)

    def glossary(self) -> dict[str, str]:
        reads = "answers alone" if self.hidden_opponent else "reads the draft's working"
        return {
            "drafter": "answers first, and alone",
            "challenger": f"{reads}, and is scored against that draft",
            "reward": f"2 for a right answer, {self.format_weight:g} for good form, and any bonus",
            "bonus": "the part of a challenger's reward that depends on its draft being wrong",
            "well_formed": "the reply is finished, and marks its answer as the task asks",
        }

    def controls(self) -> dict[str, Control]:
        """Every arm samples as many replies for a problem."""
        require(len(self.policies) == 2, "Agon's controls need a recipe with two policies.")
        best = partial(Control, team="best")
        alone = partial(best, policies={self.policies[0]: self.policies[0]})
        doubled = {"group_size": 2 * self.group_size}
        return {
            "agon": best(),
            "cooperative": best(init_args={"conversion_bonus": 0}),
            "margin": best(init_args={"bonus_form": "margin"}),
            "hidden-opponent": best(init_args={"hidden_opponent": True}),
            "self-refine": alone(init_args={"self_refine": True}),
            "self-cascade": alone(
                init_args={"self_refine": True, "train_challenger": False, **doubled}
            ),
            "grpo": alone(method=GRPO, init_args=doubled),
        }


def _characters(turn: Turn) -> int:
    """What a policy wrote, in characters, since tokenizers differ."""
    own = (message for message in turn.tool_messages if message["role"] == "assistant")
    return len(turn.text) + sum(len(m["content"]) + len(str(m.get("tool_calls", ""))) for m in own)
