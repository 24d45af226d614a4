"""Open a run folder for serving: check it at once, and load its weights in the server's worker."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning_cohort.core.quiet import quiet
from lightning_cohort.planning.checks import require_single_questions
from lightning_cohort.planning.prepare import prepare
from lightning_cohort.recipe.parsed import Recipe
from lightning_cohort.run.checkpoints import read_checkpoint
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.run.identity import stored_record
from lightning_cohort.serving.answers import Answerer
from lightning_cohort.training.deployable import make_deployable
from lightning_cohort.training.module import CohortModule


@quiet()
def checked(run: str, overrides: Mapping[str, Any]) -> tuple[CohortModule, dict[str, Any]]:
    """The run's prepared module, with no weights yet, and its checkpoint."""
    recipe = Recipe.of_run(run, overrides)
    module = recipe.module()
    require_single_questions(module.task, "serve")
    checkpoint = read_checkpoint(RunFolder(Path(run).expanduser()).checkpoint)
    with_images = bool(stored_record(checkpoint)["identity"].get("images"))
    prepared = prepare(module, recipe.hardware(), with_images=with_images)
    module.use(prepared.starting_from(checkpoint, module.allow_changes))
    return module, checkpoint


@contextmanager
def loaded(run: str, overrides: Mapping[str, Any]) -> Iterator[Answerer]:
    module, checkpoint = checked(run, overrides)
    with quiet(), module.sampler.running(module.prepared.hardware):
        make_deployable(checkpoint, RunFolder(Path(run).expanduser()), module.cohort.policies)
        module.restore(checkpoint)
        del checkpoint
        yield Answerer(module.collector, module.answering())
