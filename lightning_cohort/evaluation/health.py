"""Warnings, in plain words, that a run is not learning what it should."""

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping

from lightning_cohort.evaluation.conditions import Conditions, History, conditions_at, difference
from lightning_cohort.records import AVERAGE, UNREADABLE, Metrics

_SILENT_STEPS = 5
_WINDOW = 32  # The recent problems that are checked for a collapse to one answer.
_COLLAPSE_SHARE = 0.85
_REPEAT_STEPS = 50


class HealthMonitor:
    def __init__(self) -> None:
        self._answers: dict[str, deque[list[str]]] = defaultdict(lambda: deque(maxlen=_WINDOW))
        self._silent: Counter[str] = Counter()
        self._warned: dict[tuple[str, str], int] = {}

    @property
    def policies(self) -> list[str]:
        """The policies that have been seen so far."""
        return list(self._answers)

    def warnings(
        self, step: int, metrics: Mapping[str, float], turns: Iterable[tuple[str, int, str | None]]
    ) -> Iterator[str]:
        """Call this for each step in order, with each turn's policy, episode number and answer."""
        answers: dict[str, dict[int, list[str | None]]] = defaultdict(lambda: defaultdict(list))
        for name, episode, answer in turns:
            if not name.endswith(AVERAGE):
                answers[name][episode].append(answer)
        for name, groups in answers.items():
            for kind, message in self._faults(name, metrics, groups.values()).items():
                if step >= self._warned.get((name, kind), -_REPEAT_STEPS) + _REPEAT_STEPS:
                    self._warned[name, kind] = step
                    yield f"step {step}: policy '{name}' {message}"

    def _faults(
        self, name: str, metrics: Mapping[str, float], given: Iterable[list[str | None]]
    ) -> dict[str, str]:
        def metric(key: str) -> float | None:
            return metrics.get(f"train/{name}/{key}")

        faults = {}
        if (share := metric("truncated") or 0) > 0.5:
            # Only labels and votes need an answer. Reward functions read the text as it stands.
            needs_answers = metric("accuracy") is not None or metric("abstained") is not None
            is_lost = needs_answers and (metric("answered") or 0) < share / 2
            lost = ", and most of those count as unanswered" if is_lost else ""
            faults["truncated"] = (
                f"had {share:.0%} of its replies cut off by the token limit{lost}. "
                "Raise model.rollout.max_new_tokens, or ask for less."
            )
        if (share := metric("grader_failed") or 0) > 0.1:
            faults["grader"] = (
                f"had {share:.0%} of its replies left out because the grader gave up on them. "
                "Read them in the transcripts, and check their problems' labels or tests."
            )
        for key, share in metrics.items():
            is_judges = key.startswith(f"train/{name}/rewards/") and key.endswith(UNREADABLE)
            if is_judges and share > 0.1:
                faults["judge"] = (
                    f"got the lowest score for {share:.0%} of its replies because the judge gave "
                    "no readable verdict. Read those in the transcripts, and raise the Judge's "
                    "max_new_tokens or choose another model."
                )
        if (share := metric("tool_failures") or 0) > 0.9:
            faults["tools"] = (
                f"had {share:.0%} of its tool calls fail. Read their results in the transcripts: "
                "a tool that is broken teaches the policy not to call it."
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
                    f"problems were {answer!r}. A high reward then means nothing. Read the "
                    "transcripts, and try model.loss.kl_coef."
                )
        return faults


def lack_of_signal(rows: Metrics, policies: Collection[str]) -> list[str]:
    """A warning if no policy had a learning signal in any step of a run."""
    found = [
        # A step of demonstrations alone logs no `signal`, and its gradient tells instead.
        row.get(f"train/{name}/signal", row.get(f"train/{name}/grad_norm"))
        for row in rows.values()
        for name in policies
    ]
    if set(found) - {None} != {0}:
        return []
    message = (
        "The run had no learning signal, for any policy in any step: in each group, every reply "
        "earned the same, so the rewards taught nothing. The problems may be too easy or too hard, "
        "or the replies unreadable. Read the transcripts."
    )
    return [message]


def declines(rows: Metrics, policies: Iterable[str], history: History) -> Iterator[tuple[int, str]]:
    """Each step at which a held-out accuracy's whole interval drops below the best so far.

    This warns earlier than the check for a collapse to one answer, since accuracy falls first.
    """
    for trend in map(Trend, policies):
        for step in sorted(rows):
            if message := trend.add(step, rows[step], history):
                yield step, message


class Trend:
    """Follows one policy's held-out accuracy from step to step."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._best, self._best_step, self._was_low = -1.0, 0, False
        self._conditions: Conditions = {}

    def add(self, step: int, row: Mapping[str, float], history: History) -> str | None:
        """The warning, if a decline begins at this step."""
        key = f"val/{self._name}/accuracy"
        if key not in row or f"{key}_high" not in row:
            return None
        then, self._conditions = self._conditions, conditions_at(history, step)
        if row[key] > self._best or difference(then, self._conditions):
            self._best, self._best_step = row[key], step
        was_low, self._was_low = self._was_low, row[f"{key}_high"] < self._best
        if was_low or not self._was_low:
            return None
        return (
            f"step {step}: policy '{self._name}' is getting worse: its held-out accuracy has "
            f"fallen from {self._best:.2f} at step {self._best_step} to {row[key]:.2f}. Its best "
            "adapter is in best/. If a peer teaches it, `probe` the pair."
        )
