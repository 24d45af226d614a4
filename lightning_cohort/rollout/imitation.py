"""Hold the policies to the replies that they gave to general prompts when training began."""

from dataclasses import replace
from typing import Any

from lightning import Callback

from lightning_cohort.records import Batch, Request, Turn

_PROMPTS_A_STEP = 4


class Imitation(Callback):
    """It samples every reply that the run will need at its first step, and keeps their ids."""

    def __init__(self) -> None:
        self._replies: dict[str, list[tuple[list[int], list[int]]]] = {}

    def on_train_batch_start(
        self, trainer: Any, pl_module: Any, batch: Batch, batch_idx: int
    ) -> None:
        problems = trainer.datamodule.imitation_problems[: _PROMPTS_A_STEP * trainer.max_steps]
        if not problems:
            return
        if not self._replies:
            generate = pl_module.rollout.generator(pl_module, "imitation", "general prompts")
            options: dict[str, Any] = {"answer_prefix": "", "expects_answer": False}
            replies = {
                policy.name: generate(
                    [
                        Request(policy.name, replace(p, images=()), prompt=p.question, **options)
                        for p in problems
                    ]
                )
                for policy in pl_module.cohort.trainable
            }
            self._replies = {
                name: [(list(turn.prompt_ids), list(turn.token_ids)) for [turn] in groups]
                for name, groups in replies.items()
            }
        first = _PROMPTS_A_STEP * trainer.global_step
        batch.imitated = [
            Turn(name, prompt_ids=tuple(prompt), token_ids=tuple(reply), demonstration=True)
            for name, kept in self._replies.items()
            for prompt, reply in (
                kept[n % len(kept)] for n in range(first, first + _PROMPTS_A_STEP)
            )
        ]

    def state_dict(self) -> dict[str, Any]:
        return self._replies

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._replies = state_dict
