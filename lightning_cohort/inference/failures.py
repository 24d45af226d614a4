"""Have a judge label the discussions in saved transcripts with failure modes."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning_cohort.core.errors import require, suggest
from lightning_cohort.core.quiet import quiet
from lightning_cohort.evaluation import failure_modes as mast
from lightning_cohort.planning.checks import check_models
from lightning_cohort.policies.cohort import Cohort
from lightning_cohort.recipe.parsed import Recipe
from lightning_cohort.rollout.sampler import Sampler, SamplingContext
from lightning_cohort.run.json_lines import json_lines, require_new
from lightning_cohort.run.transcripts import read_turns

_BATCH = 64


def label_failures(
    recipe: Recipe, transcripts: list[str], judge: str, output: str | None, max_new_tokens: int
) -> str:
    """Write each discussion's labels to `output`, and return a table for each team and step."""
    require_new(output)
    assistants = recipe.model_arguments["assistants"] or {}
    hint = f" {suggest(judge, assistants)}" if assistants else ""
    require(
        judge in assistants,
        f"model.assistants has no '{judge}'. Add --model.assistants.{judge} MODEL.{hint}",
    )
    talks, hardware = _read_talks(transcripts), recipe.hardware()
    settings = replace(recipe.model_arguments["rollout"], max_new_tokens=max_new_tokens, stop=[])
    sampler = Sampler(Cohort({judge: assistants[judge]}), settings)
    check_models(sampler, hardware)
    labeller, labels, too_long = assistants[judge].model, defaultdict(list), 0
    with quiet(), sampler.running(hardware):
        write = json_lines(output)
        for start in range(0, len(talks), _BATCH):
            batch = talks[start : start + _BATCH]
            asked = [mast.request_labels(judge, mast.record_of(t), x["problem"]) for x, t in batch]
            context = SamplingContext("failures", "judging", temperature=0.0)
            for (about, _), [verdict] in zip(batch, sampler.generate(asked, context), strict=True):
                found = mast.read_labels(verdict)
                labels[about["step"], about["team"]].append(found)
                too_long += verdict.shortened > 0
                write(about | {"labelled_by": labeller, "labels": found, "verdict": verdict.text})
    lines = [
        f"{team} at step {step}, with 95% intervals\n{mast.failure_table(own)}\n"
        for (step, team), own in sorted(labels.items())
    ]
    lines.append(f"These labels are a model's, {labeller}'s. No person has checked them.")
    if too_long:
        lines.append(
            f"{too_long} of {len(talks)} talks did not fit its context, and count as unanswered."
        )
    return "\n".join(lines)


def _read_talks(names: list[str]) -> list[tuple[dict[str, Any], list[dict[str, Any]]]]:
    """Read each held-out game as a pair: where it is from, and its turns."""

    require(names, "Name the files or folders that `validate` wrote, with --transcripts.")
    files: list[Path] = []
    for path in (Path(name).expanduser() for name in names):
        require(path.exists(), f"{path} does not exist. Check the path.")
        if path.is_dir():
            folder = path / "transcripts" if (path / "transcripts").is_dir() else path
            files += sorted(folder.glob("*.jsonl"))
        else:
            files.append(path)
    episodes = defaultdict(list)
    for file in dict.fromkeys(file.resolve() for file in files):
        for turn in read_turns(file):
            if turn.get("teams") and "answered" in turn["episode_notes"]:  # Only a game has scores.
                episodes[file, turn["episode"]].append(turn)
    require(
        episodes,
        f"{' and '.join(names)} has no transcript of a team's game. Run `validate` with a task "
        "such as HiddenBenchTask, and name the folder that it prints.",
    )
    return [
        (
            {"file": str(file), "episode": number, "team": turns[0]["teams"][0]}
            | {key: turns[0][key] for key in ("step", "problem")},
            turns,
        )
        for (file, number), turns in episodes.items()
    ]
