"""Have a module's policies ready to sample, before or outside Lightning's loops."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning_cohort import ranks
from lightning_cohort.quiet import quiet


def join_ranks(trainer: Any, module: Any) -> None:
    """Start the other processes now, before Lightning would, to agree on a folder."""
    module.trainer = trainer
    trainer.strategy.connect(module)
    if trainer.strategy.launcher is not None:
        trainer.strategy.launcher.launch(lambda: None, trainer=trainer)
    trainer.strategy.setup_environment()


@contextmanager
def loaded(module: Any, weights: Any = None) -> Iterator[None]:
    """Weights and engine. Enter it before anything is written: a failure leaves the folder free."""
    ranks.on_each(module.configure_model)
    module.trainer.strategy.model_to_device()  # Lightning leaves it on the CPU after each loop.
    if weights:
        module.load_state_dict(weights)
    with module.rollout.running(module):
        yield


@contextmanager
def serving(trainer: Any, module: Any, weights: Any = None) -> Iterator[None]:
    with quiet():
        join_ranks(trainer, module)
        with loaded(module, weights):
            yield
