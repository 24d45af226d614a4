"""The `failures` command."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning_cohort.core.errors import require, suggest
from lightning_cohort.recipe.parsed import Recipe

DEFAULTS = {"policies": {}, "method": {"class_path": "TTRL"}}  # Only the judge is needed.
_BATCH = 64


def run(
    recipe: Recipe,
    *,
    transcripts: list[str] | None = None,
    judge: str = "judge",
    output: str | None = None,
    max_new_tokens: int = 2048,
) -> None:
    """Have a model label discussions with failure modes.

    Args:
        transcripts: Files that `validate` wrote, or their folders.
        judge: A name under model.assistants.
        output: A new JSONL file, for each talk's labels and the judge's own words.
        max_new_tokens: The longest verdict.
    """
    from lightning_cohort.core.quiet import quiet
    from lightning_cohort.core.validation import build
    from lightning_cohort.evaluation import failure_modes as mast
    from lightning_cohort.planning.checks import check_models
    from lightning_cohort.policies.cohort import Cohort
    from lightning_cohort.rollout.sampler import RolloutSettings, Sampler, SamplingContext
    from lightning_cohort.run.json_lines import json_lines, require_new

    require_new(output)
    require(max_new_tokens >= 1, "--max_new_tokens must be at least 1.")
    model = recipe.config.model.as_dict()
    assistants = model["assistants"] or {}
    require(
        judge in assistants,
        f"model.assistants has no '{judge}'. Add --model.assistants.{judge} MODEL. "
        + suggest(judge, assistants) * bool(assistants),
    )
    talks, hardware = _read_talks(transcripts or []), recipe.hardware()
    rollout = build(RolloutSettings, model["rollout"], "model.rollout")
    settings = replace(rollout, max_new_tokens=max_new_tokens, stop=[])
    sampler = Sampler(Cohort({judge: assistants[judge]}), settings)
    check_models(sampler, hardware)
    labeller, labels, too_long = sampler.policy(judge).settings.model, defaultdict(list), 0
    with quiet(), sampler.running(hardware):
        write = json_lines(output)
        for batch in (talks[start : start + _BATCH] for start in range(0, len(talks), _BATCH)):
            asked = [
                mast.request_labels(judge, mast.record_of(t), t[0]["problem"]) for _, t in batch
            ]
            verdicts = sampler.generate(
                asked, SamplingContext("failures", "judging", temperature=0.0)
            )
            for (about, _), [verdict] in zip(batch, verdicts, strict=True):
                found = mast.read_labels(verdict)
                labels[about["step"], about["team"]].append(found)
                too_long += verdict.shortened > 0
                write(about | {"labelled_by": labeller, "labels": found, "verdict": verdict.text})
    for (step, team), own in sorted(labels.items()):
        print(f"{team} at step {step}, with 95% intervals\n{mast.failure_table(own)}\n")
    print(f"These labels are a model's, {labeller}'s. No person has checked them.")
    if too_long:
        print(f"{too_long} of {len(talks)} talks did not fit its context, and count as unanswered.")


def _read_talks(names: list[str]) -> list[tuple[dict[str, Any], list[dict[str, Any]]]]:
    """Each held-out game: where it is from, and its turns."""
    from lightning_cohort.run.transcripts import read_turns

    require(names, "Name the files or folders that `validate` wrote, with --transcripts.")
    files: list[Path] = []
    for path in (Path(name).expanduser() for name in names):
        require(path.exists(), f"{path} does not exist. Check the path.")
        files += (
            sorted(path.glob("transcripts/*.jsonl")) + sorted(path.glob("*.jsonl"))
            if path.is_dir()
            else [path]
        )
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
