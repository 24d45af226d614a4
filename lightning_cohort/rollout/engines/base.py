"""What the rollout asks of an engine: token ids in, ids and log-probs out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from lightning_cohort.core.progress import Progress

Listener = Callable[[Sequence[int], bool], None]
"""Is given a reply's new tokens as they are drawn, and whether they are its last."""


@dataclass(frozen=True)
class Job:
    """One reply to sample. Its randomness comes from `seed` alone, and not from the batch.

    With `may_continue`, a later job's prompt may begin with this prompt and its reply, as after a
    tool call. The engine may then keep their KV cache, until `keep_for` or `sync` frees it.
    """

    policy: str
    prompt: tuple[int, ...]
    max_new_tokens: int
    seed: int
    may_continue: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Sampling:
    """A temperature of 0 is greedy. A reply ends with the token that completes a `stop` text."""

    temperature: float = 1.0
    top_p: float = 1.0
    stop: tuple[str, ...] = ()


@dataclass
class Completion:
    """`logprobs` are those of the distribution that was drawn from: tempered, and cut by top-p."""

    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    truncated: bool = False


class Engine:
    """Every rank calls `sync` and `sample` at the same points, even with no jobs of its own."""

    def sync(self) -> None:
        """Serve the adapters as they are now."""

    def sample(
        self, jobs: Sequence[Job], sampling: Sampling, progress: Progress
    ) -> list[Completion]:
        """One completion per job. Count the tokens in `progress` as they are drawn."""
        raise NotImplementedError

    def start_serving(self, max_new_tokens: int) -> None:
        """Get ready for `join`, on a single rank. No `sync` follows, and `sleep` frees nothing."""

    async def join(self, job: Job, sampling: Sampling, listener: Listener | None) -> Completion:
        """Sample a job in the running batch, on the shared event loop. Cancelling frees its row."""
        raise NotImplementedError

    def keep_for(self, jobs: Sequence[Job]) -> None:
        """Free the KV cache of earlier jobs, except what these coming `jobs` continue from."""

    def sleep(self) -> None:
        """Give up device memory until the next `sync` or `sample`."""

    def close(self) -> None:
        """End any process and remove any file."""
