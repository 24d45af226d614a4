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
        engine: `auto` is vLLM where it is installed and can run.
        temperature: Used in sampling and in the loss.
        top_p: Used in sampling but not in the loss, so a low value biases the gradient.
        max_new_tokens: The longest reply. A prompt that leaves less room in the context is refused.
        stop: Strings that end a reply, and stay in its text.
        kv_cache_gb: Memory for the KV cache. Null is what a GPU has to spare, and 2 elsewhere.
        fused_attention: On a GPU, the transformers engine decodes with our Triton kernel.
        max_sampler_gap: The run stops if the engine's and the trainer's log-probs differ by more on
            average. Null is 0.01 in fp32, 0.25 in half precision or nf4, and 0.5 in int8.
        imitation_prompts: How many replies to `data.imitation` a policy trains on in each step.
        max_resample_times: Dynamic sampling: how many times a step may replace problems whose
            rewards were all equal.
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
