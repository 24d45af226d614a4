"""The `serve` command."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning_cohort.core.console import say, warn
from lightning_cohort.core.errors import require
from lightning_cohort.recipe.parsed import Recipe

if TYPE_CHECKING:
    from lightning_cohort.serving.answers import Answerer

_KEY_VARIABLE = "COHORT_API_KEY"


def run(
    run: str,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    api_key: str | None = None,
    overrides: list[str] | None = None,
) -> None:
    """Serve a run's policies and teams by OpenAI's API.

    Args:
        run: A run folder. Its last checkpoint is served.
        host: 127.0.0.1, or 0.0.0.0 to let other machines in.
        port: From 1024 to 65535.
        api_key: What clients must send. Null is $COHORT_API_KEY, if that is set.
        overrides: Recipe keys to change, such as model.validation.temperature=0.7.
    """
    require(find_spec("litserve"), "serve needs: pip install 'lightning-cohort[serve]'")
    require(host in ("127.0.0.1", "0.0.0.0"), f"--host is {host}. Give 127.0.0.1 or 0.0.0.0.")
    require(1024 <= port <= 65535, "--port must be from 1024 to 65535.")
    from lightning_cohort.planning.checks import check_team_protocols
    from lightning_cohort.policies.chat import prefix_columns
    from lightning_cohort.serving.server import serve

    key = api_key or os.environ.get(_KEY_VARIABLE)
    if host != "127.0.0.1" and not key:
        warn(f"Anyone who reaches this machine can use the models. Set a key in ${_KEY_VARIABLE}.")
    module, _, _ = _checked(run, overrides or [])
    check_team_protocols(module.collector, module.validation)
    policies = module.cohort.local_policies.values()
    if names := sorted({x for p in policies for x in prefix_columns(p.settings.answer_prefix)}):
        example = ", ".join(f'"{name}": ...' for name in names)
        say(f'An answer_prefix reads other columns, so each request needs "fields": {{{example}}}')
    max_bytes = (20 if any(policy.source.has_vision for policy in policies) else 1) << 20
    serve(partial(_loaded, run, overrides or []), list(module.teams), host, port, key, max_bytes)


def _checked(run: str, overrides: list[str]) -> tuple[Any, Any, dict[str, Any]]:
    """The module with no weights yet, its hardware and its checkpoint."""
    from lightning_cohort.core.quiet import quiet
    from lightning_cohort.planning.checks import require_single_questions
    from lightning_cohort.planning.prepare import prepare
    from lightning_cohort.run.checkpoints import read_checkpoint
    from lightning_cohort.run.folder import RunFolder

    folder = RunFolder(Path(run).expanduser())
    require(
        folder.config.is_file(),
        f"{run} has no config.yaml. Name a run folder; a sweep has one for each arm and seed.",
    )
    with quiet():
        recipe = Recipe([f"--config={folder.config}", *(f"--{x.lstrip('-')}" for x in overrides)])
        module, hardware = recipe.module(), recipe.hardware()
        require_single_questions(module.task, "serve")
        checkpoint = read_checkpoint(folder.checkpoint)
        run_ = prepare(module, hardware, with_images=_was_shown_images(checkpoint))
        module.use(run_.starting_from(checkpoint, module.allow_changes))
    return module, hardware, checkpoint


@contextmanager
def _loaded(run: str, overrides: list[str]) -> Iterator["Answerer"]:
    from lightning_cohort.core.quiet import quiet
    from lightning_cohort.serving.answers import Answerer

    module, hardware, checkpoint = _checked(run, overrides)
    with quiet(), module.sampler.running(hardware):
        module.restore(checkpoint)
        del checkpoint
        yield Answerer(module.collector, module.answering())


def _was_shown_images(checkpoint: dict[str, Any]) -> bool:
    from lightning_cohort.run.identity import stored_record

    return bool(stored_record(checkpoint)["identity"].get("images"))
