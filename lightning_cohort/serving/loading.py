"""Open a run folder for serving: check it at once, and load its weights in the server's worker."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning_cohort.core.hardware import Hardware
from lightning_cohort.core.quiet import quiet
from lightning_cohort.planning.checks import check_models, require_single_questions
from lightning_cohort.recipe.parsed import Recipe
from lightning_cohort.run.checkpoints import read_checkpoint
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.run.identity import stored_record
from lightning_cohort.serving.answers import Answerer
from lightning_cohort.training.module import CohortModule


@quiet()
def checked(
    run: str, overrides: Mapping[str, Any]
) -> tuple[CohortModule, Hardware, dict[str, Any]]:
    """The run's module with no weights yet, its hardware and its checkpoint."""
    recipe = Recipe.of_run(run, overrides)
    module, hardware = recipe.module(), recipe.hardware()
    require_single_questions(module.task, "serve")
    check_models(module.sampler, hardware)
    checkpoint = read_checkpoint(RunFolder(Path(run).expanduser()).checkpoint)
    module.verify(checkpoint)
    return module, hardware, checkpoint


@contextmanager
def loaded(run: str, overrides: Mapping[str, Any]) -> Iterator[Answerer]:
    module, hardware, checkpoint = checked(run, overrides)
    had_images = bool(stored_record(checkpoint)["identity"].get("images"))
    for policy in module.cohort.local_policies.values():
        policy.is_shown_images = policy.source.has_vision and had_images
    with quiet(), module.sampler.running(hardware):
        module.restore(checkpoint)
        del checkpoint
        yield Answerer(module.collector, module.answering())
