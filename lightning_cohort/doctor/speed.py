"""Time sampling and training on random weights in the shape of a real model."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any, cast

from lightning import LightningModule, Trainer

from lightning_cohort.core.hardware import Hardware
from lightning_cohort.core.memory import PeakMemory
from lightning_cohort.doctor.engines import fast_paths
from lightning_cohort.doctor.random_models import SHAPES, save_random_model
from lightning_cohort.doctor.workload import Alternating, fit
from lightning_cohort.records import Batch, Episode
from lightning_cohort.training.module import CohortModule

_PROMPT_TOKENS, _STEPS = 128, 3


def measure(folder: Path, engine: str, is_plain: bool) -> str:
    """Report the median speed over whole steps of `fit`, leaving out the first as a warm-up.

    On a GPU the layers are compiled and attention is fused, unless `is_plain`.
    """
    on_gpu = Hardware.choose().on_gpu
    name, problems, tokens = ("Qwen3-0.6B", 8, 256) if on_gpu else ("SmolLM2-135M", 2, 32)
    model, meter = save_random_model(folder / "model", SHAPES[name]), _Meter(on_gpu)
    try:
        module = fit(
            folder / "run",
            {"model": model},
            {"max_steps": _STEPS, "enable_checkpointing": False},
            method=meter,
            problems=problems,
            prompt_tokens=_PROMPT_TOKENS,
            rollout={"engine": engine, "max_new_tokens": tokens, "fused_attention": not is_plain},
            torch_compile=on_gpu and not is_plain,
        )
    finally:
        meter.memory.close()
    lines = [
        f"{name}'s shape in {module.trainer.precision}, {problems} prompts of {_PROMPT_TOKENS} "
        f"tokens x {meter.group_size} replies of {tokens}"
    ]
    for phase, steps in meter.phases.items():
        speeds, peaks = zip(*steps[1:], strict=True)
        line = f"{phase}: {median(speeds):,.0f} reply tokens/s, peak memory {max(peaks):.1f} GB"
        lines.append(f"{line} in the trainer's process" if engine == "vllm" else line)
    if (base := module.cohort.bases[0]).compiles and not base.trains_compiled:
        lines.append("trained without compiled layers, which failed their trial")
    return "\n".join([*lines, meter.paths]).strip()


class _Meter(Alternating):
    """Keeps each phase's speed and peak memory."""

    def __init__(self, on_gpu: bool) -> None:
        super().__init__()
        self.phases: dict[str, list[tuple[float, float]]] = {"sampling": [], "training": []}
        self.memory = PeakMemory(on_gpu)
        self.paths = ""

    def score(self, episodes: Sequence[Episode]) -> None:
        self._sampling_peak = self.memory.reset()
        super().score(episodes)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, index: int
    ) -> None:
        tokens = sum(len(turn.token_ids) for episode in batch.episodes for turn in episode.turns)
        self.paths = fast_paths(cast(CohortModule, pl_module).sampler.engine)
        sampling, whole = batch.metrics["time/rollout"], batch.metrics["time/step"]
        self.phases["sampling"].append((tokens / sampling, self._sampling_peak))
        self.phases["training"].append((tokens / (whole - sampling), self.memory.reset()))
