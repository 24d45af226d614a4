"""The three commands that `fit` suggests when it ends."""

import shlex
import shutil
import sys
from pathlib import Path

from lightning_cohort.analysis.recommendation import recommend
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.training.module import CohortModule


def next_commands(module: CohortModule, run: Path) -> str:
    """Each command for a shell, under a line that says what it does."""
    folder = RunFolder(run.absolute() if str(run).startswith("-") else run)
    commands: dict[str, list[object]] = {"see the curves and the replies": ["report", folder.root]}
    if folder.checkpoint.exists():
        commands |= _from_checkpoint(module, folder)
    return "\n".join(
        f"To {purpose}:\n  {shlex.join([*_program(), *map(str, words)])}"
        for purpose, words in commands.items()
    )


def _from_checkpoint(module: CohortModule, folder: RunFolder) -> dict[str, list[object]]:
    trained = [policy.name for policy in module.cohort.trainable]
    choice = recommend(folder.latest_scores())
    ranked = [name for name, _ in choice.ranking if name in trained] if choice else []
    policy, step = (ranked or trained)[0], module.completed_steps
    output = folder.root / "exports" / f"{policy}-step-{step}"
    commands: dict[str, list[object]] = {
        f"export {policy}": ["export", folder.root, "--policy", policy, "--output", output]
    }
    if module.task.is_multi_agent:  # `serve` answers only single questions.
        commands["train for as many steps again"] = [
            *("fit", "--config", folder.config, "--ckpt_path", "last"),
            *("--trainer.max_steps", 2 * step, "--model.allow_changes", "[max_steps]"),
        ]
    else:
        commands["ask questions through an OpenAI-compatible server"] = ["serve", folder.root]
    return commands


def _program() -> list[str]:
    """The script is on the path only in an activated environment, which `make` does not use."""
    if shutil.which("lightning-cohort") == sys.argv[0]:
        return ["lightning-cohort"]
    return [sys.orig_argv[0], "-m", "lightning_cohort"]
