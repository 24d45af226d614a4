"""The three commands that `fit` suggests when it ends."""

import shlex
import shutil
import sys
from pathlib import Path

from lightning_cohort.analysis.recommendation import recommend
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.training.module import CohortModule


def next_commands(module: CohortModule, run: Path) -> str:
    """Lines to paste into a shell, each under a comment that says what it does."""
    folder = RunFolder(run)
    trained = [policy.name for policy in module.cohort.trainable]
    choice = recommend(folder.latest_scores())
    ranked = [name for name, _ in choice.ranking if name in trained] if choice else []
    policy = (ranked or trained)[0]
    output = Path("exports", f"{run.resolve().name}-{policy}")
    commands = {
        "Write a page with the curves and the replies": ["report", run],
        f"Export the adapter of {policy}": ["export", run, "--policy", policy, "--output", output],
    }
    if module.task.is_multi_agent:  # `serve` answers only single questions.
        commands["Train for as many steps again"] = [
            *("fit", "--config", folder.config, "--ckpt_path", "last"),
            *("--trainer.max_steps", 2 * module.completed_steps),
            *("--model.allow_changes", "[max_steps]"),
        ]
    else:
        commands["Answer questions through OpenAI's API"] = ["serve", run]
    return "\n".join(
        f"  # {purpose}\n  {shlex.join([*_program(), *map(str, words)])}"
        for purpose, words in commands.items()
    )


def _program() -> list[str]:
    """The script is on the path only in an activated environment, which `make` does not use."""
    if shutil.which("lightning-cohort") == sys.argv[0]:
        return ["lightning-cohort"]
    return [sys.orig_argv[0], "-m", "lightning_cohort"]
