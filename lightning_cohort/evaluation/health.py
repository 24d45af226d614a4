"""Warnings, in plain words, that a run is not learning what it should."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from lightning import Callback

from lightning_cohort.core.console import warn
from lightning_cohort.records import Batch, Metrics
from lightning_cohort.tasks.base import Answers

_SILENT_STEPS = 5
_WINDOW = 32  # The recent problems that are checked for a collapse to one answer.
_COLLAPSE_SHARE = 0.85
_REPEAT_STEPS = 50


class HealthWarnings(Callback):
    def __init__(self) -> None:
        self._answers: dict[str, deque[list[str]]] = defaultdict(lambda: deque(maxlen=_WINDOW))
        self._silent: Counter[str] = Counter()
        self._warned: dict[tuple[str, str], int] = {}

    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        for name in pl_module.cohort.policies:
            answers = [[turn.answer for turn in episode.by(name)] for episode in batch.episodes]
            for message in self.warnings(trainer.global_step, name, batch.metrics, answers):
                warn(message)

    def warnings(
        self, step: int, name: str, metrics: Mapping[str, float], answers: Answers
    ) -> Iterator[str]:
        """Call it for each step in order, with a policy's answers to each of its problems."""
        for kind, message in self._faults(name, metrics, answers).items():
            if step >= self._warned.get((name, kind), -_REPEAT_STEPS) + _REPEAT_STEPS:
                self._warned[name, kind] = step
                yield f"step {step}: policy '{name}' {message}"

    def _faults(self, name: str, metrics: Mapping[str, float], given: Answers) -> dict[str, str]:
        def metric(key: str) -> float | None:
            return metrics.get(f"train/{name}/{key}")

        faults = {}
        if (share := metric("truncated") or 0) > 0.5:
            faults["truncated"] = (
                f"had {share:.0%} of its replies cut off by the token limit, and most of those "
                "count as unanswered. Raise model.rollout.max_new_tokens, or ask for less."
            )
        if (share := metric("grader_failed") or 0) > 0.1:
            faults["grader"] = (
                f"had {share:.0%} of its replies left out because the grader gave up on them. "
                "Read them in the transcripts, and check their problems' labels or tests."
            )
        if (signal := metric("signal")) is not None:
            self._silent[name] = 0 if signal else self._silent[name] + 1
        if self._silent[name] >= _SILENT_STEPS:
            faults["silent"] = (
                f"has had no learning signal for {self._silent[name]} steps: in each group, every "
                "reply earned the same. The problems may be too easy or too hard, the replies "
                "unreadable, or the policy collapsed to one reply. Read the transcripts."
            )
        recent = self._answers[name]
        for group in given:
            if answers := [answer for answer in group if answer is not None]:
                recent.append(answers)
        if len(recent) >= _WINDOW // 2:
            counts = Counter(answer for answers in recent for answer in answers)
            answer, count = counts.most_common(1)[0]
            if (share := count / counts.total()) >= _COLLAPSE_SHARE:
                faults["collapse"] = (
                    f"may have collapsed: {share:.0%} of its answers to the last {len(recent)} "
                    f"problems were {answer!r}. A high reward then means nothing. Go back to an "
                    "earlier adapter, and lower the learning rate or set model.loss.kl_coef."
                )
        return faults


class DeclineWarnings(Callback):
    """`rows` are the run's metrics by step, so a score from before a resume counts too."""

    def __init__(self, rows: Metrics) -> None:
        self._rows = rows

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        for step, message in declines(self._rows, pl_module.cohort.policies):
            if step == pl_module.completed_steps:
                warn(message)


def declines(rows: Metrics, policies: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each step at which a held-out accuracy's whole interval drops below the best so far.

    Peers that mislead each other lose most of their accuracy before they collapse to one answer.
    """
    for name in policies:
        key, best, was_low = f"val/{name}/accuracy", None, False
        for step in sorted(step for step, row in rows.items() if key in row):
            if best is None or rows[step][key] > rows[best][key]:
                best = step
            is_low = rows[step][f"{key}_high"] < rows[best][key]
            if is_low and not was_low:
                message = (
                    f"step {step}: policy '{name}' is getting worse: its held-out accuracy has "
                    f"fallen from {rows[best][key]:.2f} at step {best} to {rows[step][key]:.2f}. "
                    "Its best adapter is in best/. Lower the learning rate, or if a peer teaches "
                    "it, `probe` the pair."
                )
                yield step, message
            was_low = is_low
