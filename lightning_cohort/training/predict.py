"""Answer new questions with a checkpoint's policies. It needs no Trainer."""

from pathlib import Path
from typing import Any

from lightning.pytorch.plugins.io import CheckpointIO

from lightning_cohort.core.console import warn
from lightning_cohort.core.errors import require
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.core.quiet import quiet
from lightning_cohort.data.held_out import HeldOutSet
from lightning_cohort.data.sources import read_source
from lightning_cohort.evaluation.predictions import pick_team, prediction_row, team_episodes
from lightning_cohort.run.checkpoints import read_checkpoint
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.run.json_lines import json_lines, require_new
from lightning_cohort.run.preflight import check_models, check_questions
from lightning_cohort.training.module import CohortModule


@quiet()
def predict(
    module: CohortModule,
    hardware: Hardware,
    questions: Any,
    path: Path | None,
    output: str | None,
    team: str | None,
    samples: int | None,
    plugin: CheckpointIO | None = None,
) -> list[dict[str, Any]]:
    require(samples is None or samples >= 1, "--samples must be at least 1.")
    require_new(output)
    problems, collector = read_source(questions, "--questions"), module.collector
    check_questions(collector, problems, "--questions")
    check_models(collector.sampler, hardware)
    checkpoint, scores = path and read_checkpoint(path, plugin), {}
    if path and checkpoint:
        module.verify(checkpoint)
        scores = RunFolder(path.parent.parent).scores_at(checkpoint["global_step"])
    else:
        warn("No --ckpt_path is given, so the policies answer as the recipe starts them.")
    team, rows = pick_team(collector, team, scores, module.best_metric), []
    samples = samples or collector.method.default_samples(collector.teams[team])
    temperature, top_p = module.validation.temperature, module.validation.top_p
    held = HeldOutSet(problems, module.task, samples, temperature=temperature, top_p=top_p)
    with collector.sampler.running(hardware):
        if checkpoint:
            module.load_state_dict(checkpoint["state_dict"])
        write = json_lines(output)
        for episode in team_episodes(collector, held, team):
            rows.append(prediction_row(episode, team, collector.task))
            write(rows[-1])
    return rows
