"""Ways to keep a weak peer from dragging a strong one down. Each is for two policies."""

import json
from pathlib import Path
from typing import Any

from lightning_cohort import Episode
from lightning_cohort.core.hashing import run_seed
from lightning_cohort.methods import CoRL


class SurerPeer(CoRL):
    """A peer's vote counts only where its commonest answer is as common as the student's."""

    def _target(self, episode: Episode, policy: str) -> str | None:
        [peer] = self.teachers(policy)
        own, theirs = (self._weight(x) * _support(self, episode, x) for x in (policy, peer))
        return super()._target(episode, policy) if theirs >= own else None

    def _weight(self, policy: str) -> float:
        return 1.0


class SurerPeerOrSelf(SurerPeer):
    """Elsewhere the student follows its own vote, as in TTRL."""

    def _target(self, episode: Episode, policy: str) -> str | None:
        return super()._target(episode, policy) or self._vote(episode, [policy])


class WeightedPool(CoRL):
    """RLCCF (arXiv 2508.12338): all replies vote, weighted by their policy's self-consistency."""

    def _target(self, episode: Episode, policy: str) -> str | None:
        answers = []
        for name in self.policies:
            answers += [turn.answer for turn in episode.by(name)] * _support(self, episode, name)
        return self.task.tally(answers).answer


class TrustFromLabels(SurerPeer):
    """That count is multiplied by its policy's vote accuracy, on a few dozen labeled problems."""

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        self._trust = _vote_accuracies(trainer)

    def _weight(self, policy: str) -> float:
        return self._trust[policy]


class TrustFromVoters(TrustFromLabels):
    """That count is multiplied by how often its policy's vote agreed with a third model's."""

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        pairs = _probe(trainer, "voters")["pairs"]
        self._trust = {
            p["models"][0]: p["agreement"]["value"] for p in pairs if p["models"][1] == "third"
        }


class LeaderFromLabels(CoRL):
    """Both follow the policy whose vote was right more often, on a few dozen labeled problems."""

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        self._leader = max(self.policies, key=_vote_accuracies(trainer).__getitem__)

    def teachers(self, policy: str) -> list[str]:
        return [self._leader]


def _vote_accuracies(trainer: Any) -> dict[str, float]:
    models = _probe(trainer, "labels")["models"]
    return {name: found["vote_accuracy"]["value"] for name, found in models.items()}


def _probe(trainer: Any, name: str) -> dict[str, Any]:
    """Each seed has a probe of its own, so the intervals cover a bad estimate too."""
    probes = Path(trainer.default_root_dir).parents[1] / "probes"
    return json.loads((probes / f"{name}-{run_seed()}" / "probe.json").read_text())


def _support(method: CoRL, episode: Episode, policy: str) -> int:
    """The count of its commonest answer. A tied vote's share is 0, which any peer would beat."""
    return max(method.task.pool([turn.answer for turn in episode.by(policy)]).values(), default=0)
