"""Forward passes over given tokens, for their log-probs and other per-token statistics."""

from collections.abc import Sequence
from functools import partial
from itertools import chain

from lightning_cohort.core import ranks
from lightning_cohort.core.errors import on_out_of_memory, require
from lightning_cohort.objective.packing import Sample, by_prompt, token_cost, with_shared_openings
from lightning_cohort.policies.policy import Policy
from lightning_cohort.records import Turn
from lightning_cohort.rollout.limits import MemoryLimits

SERVED_CANNOT_SCORE = (
    "a model behind `api` gives no log-probs for given text. Remove `api`, to load the model here."
)


def measure_turns(
    policy: Policy,
    turns: Sequence[Turn],
    temperature: float,
    limits: MemoryLimits,
    statistics: Sequence[str] = (),
) -> list[dict[str, list[float]]]:
    """Each turn's "logprobs" and statistics, for each of its tokens.

    The ranks divide the prompts. A prompt, or a whole turn, that occurs twice is computed once, and
    so is the opening of prompts that differ only near their ends.
    """
    passed = with_shared_openings(Sample.of(turn) for turn in turns if turn.token_ids)
    samples = list(passed.values())

    @on_out_of_memory("scoring", "Lower model.micro_batch_tokens.")
    def measure_share() -> dict[Sample, dict[str, list[float]]]:
        mine = chain(*ranks.share(by_prompt(samples), token_cost))
        found = policy.measure(mine, temperature, limits.micro_batch_tokens, statistics)
        return {s: {name: values.tolist() for name, values in found[s].items()} for s in found}

    found = limits.retry_passes(partial(ranks.merge, measure_share), samples, policy.base.sharded)
    names = ("logprobs", *statistics)
    return [
        {name: found[passed[s]][name][-len(s.reply) :] if s.reply else [] for name in names}
        for s in map(Sample.of, turns)
    ]


def require_same_tokenizer(reader: Policy, writer: Policy) -> None:
    """Refuse a reader to which any of the writer's token ids would mean other text."""
    require(
        reader.source.reads_tokens_of(writer.source),
        f"{reader.recipe_key}: '{reader.settings.model}' cannot score the tokens of "
        f"'{writer.name}', since '{writer.settings.model}' has another tokenizer. Choose a model "
        "of the same family. To learn from one of another family, use the method CoRL, with that "
        "model under model.policies and `frozen: true`.",
    )
