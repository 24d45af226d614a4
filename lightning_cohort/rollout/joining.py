"""A server's client, whose replies are sampled beside those of other clients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from lightning_cohort.core.event_loop import resolve
from lightning_cohort.policies.growing_text import before_partial
from lightning_cohort.records import Request, Turn
from lightning_cohort.rollout.engines.base import Engine, Listener, Sampling
from lightning_cohort.rollout.pending import LocalReply, PendingReply


@dataclass
class Client:
    """What one client asks of its final replies. Drafts and the like are sampled as in `predict`.

    Attributes:
        final_role: The role of the requests whose replies are final, if that is known.
        stop: Further texts that end a final reply.
        on_text: Is given a final reply's text so far, each time it grows.
        streamed: The turn that `on_text` was given.
    """

    final_role: str | None
    stop: tuple[str, ...] = ()
    on_text: Callable[[str], None] | None = None
    streamed: Turn | None = None

    def sampling_for(self, request: Request, sampling: Sampling) -> Sampling:
        """Not for a reply with tools, in which a stop text could cut a call in two."""
        is_final = request.role == self.final_role
        return replace(sampling, stop=sampling.stop + self.stop) if is_final else sampling

    def complete(self, engine: Engine, asked: Sequence[PendingReply]) -> None:
        """Sample the next message of each reply that is not a served model's."""
        finals = sum(reply.request.role == self.final_role for reply in asked)
        replies = [reply for reply in asked if isinstance(reply, LocalReply)]
        jobs = (
            engine.join(reply.job, reply.sampling, self._listener(reply) if finals == 1 else None)
            for reply in replies
        )
        for reply, completion in zip(replies, resolve(jobs), strict=True):
            reply.add(completion)

    def _listener(self, reply: LocalReply) -> Listener | None:
        """With tools, only the last message counts, and none is known to be that until it ends."""
        on_text = self.on_text
        if not on_text or self.streamed or reply.tools or reply.request.role != self.final_role:
            return None
        self.streamed, read = reply.turn, reply.policy.chat.reader()

        def listen(ids: Sequence[int], is_last: bool) -> None:
            text = reply.until_stop(read(ids, is_last))
            settled = text if is_last else before_partial(text, reply.dropped_stops)
            on_text(reply.turn.prefill + settled)

        return listen
