"""How the replies behind a score were decoded."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

SAMPLED_PREFIX = "sampled_"
"""The prefix of a score that is a mean over `samples`, as in sampled_accuracy."""

SAMPLED_SUFFIX = "/sampled"
"""A team's samples are kept under its name plus this suffix, in `Episode.finals` and `Scores`."""

VOTE = "maj_at_k_ties_split"

Pooling = Literal["mean", "vote", "any"]
POOLED: dict[str, Pooling] = {"pass_at_k": "any", "maj_at_k": "vote", VOTE: "vote"}
"""The scores that judge all of a problem's samples together."""


class DecodedAs(NamedTuple):
    """How a score's replies were sampled. `pooling` says how a problem's replies make one score."""

    temperature: float = 0.0
    top_p: float = 1.0
    replies: int = 1
    pooling: Pooling = "mean"

    @property
    def repeats(self) -> int:
        """How many times each problem is scored."""
        return self.replies if self.pooling == "mean" else 1

    def is_like(self, other: "DecodedAs") -> bool:
        """Whether two scores measure the same thing. For a mean, the number of replies is free."""
        if self.pooling == other.pooling == "mean":
            return (self.temperature, self.top_p) == (other.temperature, other.top_p)
        return self == other

    def __str__(self) -> str:
        pooled = f"{self.pooling} of {self.replies}"
        if not self.temperature:
            return "greedy" if self.replies == 1 else f"{pooled}, greedy"
        top_p = f", top_p {self.top_p:g}" if self.top_p < 1 else ""
        subject = "one sample" if self.replies == 1 else pooled
        return f"{subject} at temperature {self.temperature:g}{top_p}"


def decoding_of(decodings: Mapping[str, DecodedAs], team: str, metric: str) -> DecodedAs:
    """The decoding behind one score of a team: that of its answer, or that of its samples."""
    if metric not in POOLED and not metric.startswith(SAMPLED_PREFIX):
        return decodings[team]
    samples = decodings.get(team + SAMPLED_SUFFIX, decodings[team])
    is_pooled = metric in POOLED and samples.replies > 1
    return samples._replace(pooling=POOLED[metric]) if is_pooled else samples
