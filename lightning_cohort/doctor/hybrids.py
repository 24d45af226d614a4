"""Check a hybrid's fast paths on this device, by the trials that loading one runs."""

from pathlib import Path

from lightning_cohort.core.errors import require
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.doctor.random_models import SHAPES, save_random_model
from lightning_cohort.policies.cohort import Cohort
from lightning_cohort.policies.hybrid_kernels import lacks_kernels

# Qwen3.5's two kinds of layer, with heads of its size
_SHAPE = SHAPES["tiny"] | {"model_type": "qwen3_5_text", "head_dim": 256}
_SHAPE |= {"layer_types": ["linear_attention", "full_attention"]}
_SHAPE |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}


def check_kernels(folder: Path) -> str:
    cohort = Cohort({"policy": {"model": save_random_model(folder, _SHAPE)}})
    cohort.load(Hardware.choose())
    scorer = cohort.local_policies["policy"].base.scorer
    require(not lacks_kernels(scorer.model), "fla-core cannot be imported.")
    require(not scorer.kernel_fault, f"fla-core failed its trial: {scorer.kernel_fault}")
    require(scorer.shares_states, f"A group's prompt cannot be shared: {scorer.state_fault}")
    return "Qwen3.5's layers give plain PyTorch's log-probs and gradients, with a shared prompt too"
