"""A short run that gives every reply an advantage, whatever a random model writes."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning import seed_everything

from lightning_cohort.data.datamodule import CohortDataModule
from lightning_cohort.methods import Method
from lightning_cohort.records import Episode, Problem
from lightning_cohort.tasks import TextTask
from lightning_cohort.training.module import CohortModule
from lightning_cohort.training.trainer import CohortTrainer

POLICY = "policy"


class Alternating(Method):
    """A group's replies earn 0 and 1 in turn."""

    def score(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            for number, turn in enumerate(episode.turns):
                turn.reward = number % 2


def fit(
    folder: Path,
    policy: Any,
    trainer: dict[str, Any],
    *,
    problems: int = 2,
    prompt_tokens: int = 12,
    **options: Any,
) -> CohortModule:
    """Train, or resume the run in `folder`. `options` are the module's."""
    seed_everything(0, verbose=False)
    options.setdefault("method", Alternating())
    options.setdefault("rollout", {"engine": "transformers", "max_new_tokens": 8})
    module = CohortModule({POLICY: policy}, task=TextTask(), **options)
    words, rng = [f"w{number}" for number in range(3, 500)], random.Random(0)
    # Real prompts differ in length too.
    texts = [rng.choices(words, k=prompt_tokens + n % 5 - 2) for n in range(4 * problems)]
    data = CohortDataModule([Problem(" ".join(text)) for text in texts], batch_size=problems)
    CohortTrainer(default_root_dir=folder, **trainer).fit(module, data, ckpt_path="last")
    return module
