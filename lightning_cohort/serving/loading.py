"""Open a run folder for serving: check it, and load its last checkpoint."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning_cohort.core.console import showing
from lightning_cohort.core.quiet import quiet
from lightning_cohort.planning.checks import check_team_protocols, require_single_questions
from lightning_cohort.planning.prepare import prepare
from lightning_cohort.recipe.parsed import Recipe
from lightning_cohort.run.checkpoints import read_checkpoint
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.run.identity import stored_record
from lightning_cohort.serving.answers import Answerer
from lightning_cohort.training.deployable import make_deployable


@contextmanager
def loaded(run: str, overrides: Mapping[str, Any]) -> Iterator[Answerer]:
    folder = RunFolder(Path(run).expanduser())
    with quiet():
        recipe = Recipe.of_run(run, overrides)
        module = recipe.module()
        require_single_questions(module.task, "serve")
        checkpoint = read_checkpoint(folder.checkpoint)
        with_images = bool(stored_record(checkpoint)["identity"].get("images"))
        prepared = prepare(module, recipe.hardware(), with_images=with_images)
        module.use(prepared.starting_from(checkpoint, module.allow_changes))
        check_team_protocols(module.collector, module.validation)
        with module.sampler.running(module.prepared.hardware):
            make_deployable(checkpoint, folder, module.cohort.policies)
            module.restore(checkpoint)
            del checkpoint
            module.sampler.start_serving()
            with showing(None):  # Requests overlap, so none has its progress shown.
                yield Answerer(module.collector, module.answering())
