"""What a recipe says under model.rollout."""

from dataclasses import dataclass
from typing import Literal

from lightning_cohort.core.errors import require
from lightning_cohort.core.validation import build, validated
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
        max_sampler_gap: The run stops if `sampler_gap` passes this. Null goes by precision.
        imitation_prompts: How many of the replies to data.imitation each step imitates.
        max_resample_times: Dynamic sampling. This many times in a step, problems that gave no
            signal are replaced by new ones.
        vllm: Settings of the vLLM engine.
    """

    engine: Literal["auto", "transformers", "vllm"] = "auto"
    temperature: float = 1.0
    top_p: float = 1.0
    max_new_tokens: int = 512
    stop: list[str] | None = None
    kv_cache_gb: float | None = None
    max_sampler_gap: float | None = None
    vllm: VllmSettings | None = None
    imitation_prompts: int = 4
    max_resample_times: int = 0

    def __post_init__(self) -> None:
        engines, stop, gap = ("auto", "transformers", "vllm"), self.stop, self.max_sampler_gap
        require(self.engine in engines, "engine must be auto, transformers or vllm.")
        require(self.temperature > 0, "temperature must be above 0, so that replies differ.")
        require(0 < self.top_p <= 1, "top_p must be above 0 and at most 1.")
        require(self.max_new_tokens >= 1, "max_new_tokens must be at least 1.")
        require(not isinstance(stop, str) and all(stop or ()), "stop must be a list of texts.")
        require(self.kv_cache_gb is None or self.kv_cache_gb > 0, "kv_cache_gb must be above 0.")
        require(gap is None or gap > 0, "max_sampler_gap must be above 0.")
        require(self.imitation_prompts >= 1, "imitation_prompts must be at least 1.")
        require(self.max_resample_times >= 0, "max_resample_times must not be negative.")
        self.vllm = self.vllm_settings = build(VllmSettings, self.vllm, "vllm")

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.temperature, self.top_p, tuple(self.stop or ()))
