"""Answer new questions with a checkpoint's policies. No Trainer is needed."""

from pathlib import Path
from typing import Any

from lightning.pytorch.plugins.io import CheckpointIO

from lightning_cohort.analysis.recommendation import recommend
from lightning_cohort.core.console import say, warn
from lightning_cohort.core.errors import require, suggest
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.core.quiet import quiet
from lightning_cohort.data.sources import read_source
from lightning_cohort.evaluation.answering import as_answered_by
from lightning_cohort.evaluation.predictions import prediction_row, team_episodes
from lightning_cohort.planning.checks import check_team_protocols
from lightning_cohort.planning.prepare import prepare
from lightning_cohort.rollout.collector import Collector
from lightning_cohort.run.checkpoints import read_checkpoint
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.run.json_lines import json_lines, require_new
from lightning_cohort.run.migrate.folders import best_logged_team
from lightning_cohort.training.deployable import make_deployable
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
    run = prepare(module, hardware, questions={"--questions": problems})
    checkpoint = read_checkpoint(path, plugin) if path else None
    module.use(run.starting_from(checkpoint, module.allow_changes))
    if checkpoint is None:
        warn("No --ckpt_path is given, so the policies answer as the recipe starts them.")
    if path and checkpoint:
        folder = RunFolder(path.parent.parent)
        if team is None:
            team = _best_team(module, folder, checkpoint["global_step"])
        make_deployable(checkpoint, folder, collector.teams.get(team or "", module.cohort.policies))
    team, rows = _default_team(collector) if team is None else team, []
    require(team in collector.teams, f"--team is '{team}'. {suggest(team, collector.teams)}")
    if team not in collector.cohort.policies:
        check_team_protocols(collector, module.validation)
    held = as_answered_by(collector, module.answering(problems), team, samples)
    with collector.sampler.running(hardware):
        if checkpoint:
            module.restore(checkpoint)
        write = json_lines(output)
        for episode in team_episodes(collector, held, team):
            rows.append(prediction_row(episode, team, collector.task))
            write(rows[-1])
    return rows


def _best_team(module: CohortModule, folder: RunFolder, step: int) -> str | None:
    """The policy or team that did best on data.val, whatever the new questions are."""
    (key, sign), averages = module.best_metric, bool(module.validation.average_samples)
    if folder.scores.exists():
        choice = recommend(folder.latest_scores(step, averages), key)
        if not choice or choice.team not in module.teams:
            return None
        say(" ".join([f"Answering with {choice}", *choice.scores.caveats]))
        return choice.team
    names = module.method.teams() or module.teams
    return best_logged_team(folder.validated_steps(), step, names, key, sign)


def _default_team(collector: Collector) -> str:
    first, *others = [*collector.method.teams(), *collector.cohort.policies]
    if others:
        say(f"Answering with {first}. No validation ranks these answers, so choose with --team.")
    return first
