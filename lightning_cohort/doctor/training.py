"""Check that training on this device computes what plain PEFT does on the CPU."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

import torch
from lightning import Callback, LightningModule, Trainer
from peft import PeftModel
from torch import Tensor
from transformers import AutoModelForCausalLM

from lightning_cohort.core.errors import require
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.doctor.workload import POLICY, fit
from lightning_cohort.records import Batch
from lightning_cohort.training.module import CohortModule

_RANK = 32  # bitsandbytes keeps the optimizer's state of a smaller tensor in fp32.
_RATE = 1e-3


def check_update(
    model: str,
    folder: Path,
    precision: str | None = None,
    quantization: str | None = None,
    optimizer: str = "adamw",
) -> str:
    """Train two steps, and compare the second's gradient and update with plain PEFT's gradient."""
    step = _SecondStep(folder / "adapter")
    module = fit(
        folder / "run",
        {"model": model, "quantization": quantization, "lora": {"rank": _RANK}},
        {"max_steps": 2, "precision": precision, "callbacks": [step]},
        optimizer={"name": optimizer, "lr": _RATE},
        gradient_checkpointing=True,
    )
    require(not step.batch.metrics[f"train/{POLICY}/skipped"], "The gradient is not finite.")
    expected = _plain_gradient(model, folder / "adapter", step.batch)
    cosine = _cosine(step.gradient, expected)
    least = 0.999 if module.trainer.precision == "32-true" else 0.98
    if quantization:
        least = 0.8
    require(
        cosine >= least,
        f"The gradient's cosine with plain PEFT's on the CPU is {cosine:.3f}, under {least}.",
    )
    move = _weights(module) - step.weights
    require(
        _cosine(move, -expected) > 0.2 and move.abs().max() < 3 * _RATE,
        "The optimizer did not move the adapter down its gradient.",
    )
    gap = step.batch.metrics[f"train/{POLICY}/sampler_gap"]
    return f"sampler gap {gap:.1g}; the gradient's cosine with plain PEFT's is {cosine:.3f}"


def check_resuming(model: str, folder: Path) -> str:
    def train(name: str, steps: int) -> Tensor:
        trainer = {"max_steps": steps, "precision": "32-true"}
        options: dict[str, Any] = {"optimizer": {"lr": _RATE}, "allow_changes": ["max_steps"]}
        return _weights(fit(folder / name, {"model": model}, trainer, **options))

    whole, before, resumed = train("whole", 3), train("parts", 2), train("parts", 3)
    # A GPU's kernels may add in any order.
    error = float((resumed - whole).norm() / (whole - before).norm())
    require(
        error <= (0 if Hardware.choose().device.type == "cpu" else 0.05),
        f"A resumed run's weights differ from an unbroken one's by {error:.1%} of a step.",
    )
    closeness = f"to {error:.2%} of a step" if error else "bit for bit"
    return f"a resumed run has an unbroken one's weights, {closeness}"


class _SecondStep(Callback):
    def __init__(self, adapter: Path) -> None:
        self._adapter = adapter

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Batch, index: int
    ) -> None:
        module = cast(CohortModule, pl_module)
        self.batch, self.weights = batch, _weights(module)
        self._policy = module.cohort.local_policies[POLICY]
        self._policy.save_adapter(self._adapter)

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: torch.optim.Optimizer
    ) -> None:
        parameters = self._policy.parameters.values()
        self.gradient = _flat(torch.zeros_like(p) if p.grad is None else p.grad for p in parameters)


def _plain_gradient(model: str, adapter: Path, batch: Batch) -> Tensor:
    """The policy gradient, from one unpadded sequence at a time. Only its direction is used."""
    base = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    plain = PeftModel.from_pretrained(base, adapter, is_trainable=True, torch_device="cpu").eval()
    for turn in (turn for episode in batch.episodes for turn in episode.turns):
        ids = torch.tensor([turn.prompt_ids + turn.token_ids])
        logits = plain(input_ids=ids).logits[0, len(turn.prompt_ids) - 1 : -1]
        loss = torch.nn.functional.cross_entropy(
            logits, torch.tensor(turn.token_ids), reduction="sum"
        )
        (loss if turn.reward else -loss).backward()
    return _flat(p.grad for p in plain.parameters() if p.requires_grad)


def _weights(module: CohortModule) -> Tensor:
    return _flat(module.cohort.local_policies[POLICY].parameters.values())


def _flat(tensors: Iterable[Any]) -> Tensor:
    return torch.cat([tensor.detach().flatten().cpu() for tensor in tensors])


def _cosine(first: Tensor, second: Tensor) -> float:
    return float(torch.cosine_similarity(first, second, dim=0))
