"""The `plan` command."""

from lightning_cohort.core.errors import require
from lightning_cohort.recipe.parsed import Recipe


def run(recipe: Recipe, *, memory_gb: float | None = None) -> None:
    """Check a recipe, and estimate its memory.

    Args:
        memory_gb: The card to plan for. Null is this machine's.
    """
    import torch

    from lightning_cohort.training.plan import print_plan
    from lightning_cohort.training.strategies import hardware_of

    require(memory_gb is None or memory_gb > 0, "--memory_gb must be above 0.")
    module, trainer = recipe.module(), recipe.trainer(devices=1, num_nodes=1)
    hardware = hardware_of(trainer)
    if memory_gb is not None and not hardware.on_gpu:  # A plan for another machine's GPU
        dtype = hardware.dtype if recipe.config.trainer.precision else torch.bfloat16
        hardware = hardware._replace(device=torch.device("cuda"), dtype=dtype)
    if memory_gb is not None:
        hardware = hardware._replace(planned_bytes=int(memory_gb * 2**30))
    print_plan(trainer, module, recipe.data, hardware)
