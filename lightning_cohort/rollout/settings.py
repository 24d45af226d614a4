"""What a recipe says under model.rollout."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Gt, Le, MinLen
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from lightning_cohort.core.validation import validated
from lightning_cohort.rollout.engines.base import Sampling
from lightning_cohort.rollout.engines.vllm.settings import VllmSettings


@validated
@dataclass(kw_only=True, eq=False)
class RolloutSettings:
    """How replies are sampled.

    Args:
        engine: What samples. `auto` is vLLM where it is installed and can run.
        temperature: Of the softmax, in sampling and in the loss.
        top_p: Sample only from the likeliest tokens that hold this much probability.
        max_new_tokens: The longest reply.
        stop: Texts that end a reply, as an end token does.
        kv_cache_gb: Memory for the KV cache. Null is what a GPU has to spare, and 2 elsewhere.
        fused_attention: On a GPU, the transformers engine decodes with our Triton kernel.
        max_sampler_gap: The run stops if `sampler_gap` passes this. Null goes by precision.
        imitation_prompts: How many of the replies to data.imitation each step imitates.
        max_resample_times: Dynamic sampling. This many times in a step, problems that gave no
            signal are replaced by new ones.
        vllm: Settings of the vLLM engine.
    """

    engine: Literal["auto", "transformers", "vllm"] = "auto"
    temperature: PositiveFloat = 1.0
    top_p: Annotated[float, Gt(0), Le(1)] = 1.0
    max_new_tokens: PositiveInt = 512
    stop: list[Annotated[str, MinLen(1)]] | None = None
    kv_cache_gb: PositiveFloat | None = None
    max_sampler_gap: PositiveFloat | None = None
    vllm: VllmSettings | None = None
    imitation_prompts: PositiveInt = 4
    max_resample_times: NonNegativeInt = 0
    fused_attention: bool = True

    def __post_init__(self) -> None:
        self.vllm = self.vllm_settings = self.vllm or VllmSettings()

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.temperature, self.top_p, tuple(self.stop or ()))
