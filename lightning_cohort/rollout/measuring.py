"""Forward passes over given tokens, for their log-probs and other per-token statistics."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from math import ceil

from lightning_cohort.core import ranks
from lightning_cohort.core.errors import CohortError, on_out_of_memory, require
from lightning_cohort.core.images import ImagePrompt
from lightning_cohort.objective.packing import Sample, by_prompt, token_cost, with_shared_openings
from lightning_cohort.policies.handle import ModelHandle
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

    The ranks divide the turns. A prompt, or a whole turn, that occurs twice is computed once, and
    so is the opening of prompts that differ only near their ends.
    """
    passed = with_shared_openings(Sample.of(turn) for turn in turns if turn.token_ids)
    samples = list(passed.values())

    @on_out_of_memory("scoring", "Lower model.micro_batch_tokens.")
    def measure_share() -> dict[Sample, dict[str, list[float]]]:
        mine = chain(*ranks.share(_parts_for_ranks(samples), token_cost))
        found = policy.measure(mine, temperature, limits.micro_batch_tokens, statistics)
        return {s: {name: values.tolist() for name, values in found[s].items()} for s in found}

    found = limits.retry_passes(partial(ranks.merge, measure_share), samples, policy.base.sharded)
    names = ("logprobs", *statistics)
    return [
        {name: found[passed[s]][name][-len(s.reply) :] if s.reply else [] for name in names}
        for s in map(Sample.of, turns)
    ]


def _parts_for_ranks(samples: Sequence[Sample]) -> list[list[Sample]]:
    """The samples by prompt. A group of more than one rank's share is split, so none stays idle."""
    groups = by_prompt(samples)
    total, parts = sum(map(token_cost, groups)), []
    for group in groups:
        count = min(len(group), ceil(ranks.size() * token_cost(group) / total))
        parts += [group[start::count] for start in range(count)]
    return parts


def require_readable(reader: Policy, writer: ModelHandle, turn: Turn) -> None:
    """Refuse to score a turn by its token ids, if they would mean something else to the reader."""
    if not (isinstance(writer, Policy) and turn.prompt_ids):
        raise CohortError(
            f"A turn of '{writer.name}' has no token ids, since no loaded model wrote it. Give "
            "`turn.text` as the continuation."
        )
    require_same_tokenizer(reader, writer)
    require(
        not isinstance(turn.prompt_ids, ImagePrompt)
        or (reader.is_shown_images and reader.source is writer.source),
        f"{reader.recipe_key}: a turn of '{writer.name}' has images, so only a policy on the same "
        "model can score its tokens. Give another policy `turn.text` as the continuation.",
    )


def require_same_tokenizer(reader: Policy, writer: Policy) -> None:
    """Refuse a reader to which any of the writer's token ids would mean other text."""
    require(
        reader.source.reads_tokens_of(writer.source),
        f"{reader.recipe_key}: '{reader.settings.model}' cannot score the tokens of "
        f"'{writer.name}', since '{writer.settings.model}' has another tokenizer. Choose a model "
        "of the same family. To learn from one of another family, use the method CoRL, with that "
        "model under model.policies and `frozen: true`.",
    )
