"""Each arm's scores, its gain over its start, and its difference from a baseline."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from lightning_cohort.analysis.comparison.arms import Arm, require_replicates
from lightning_cohort.analysis.comparison.best_team import alike_scores, choose
from lightning_cohort.analysis.comparison.rows import Row, add_differences, arm_rows
from lightning_cohort.analysis.comparison.runs import Run
from lightning_cohort.core.errors import require, suggest
from lightning_cohort.evaluation.differences import verdicts
from lightning_cohort.evaluation.text_tables import verdict_notes
from lightning_cohort.run.scores import Scores


@dataclass
class Comparison:
    """The first of `arms` is the baseline. `failed` are the arms with no finished run."""

    arms: list[Arm]
    failed: list[Arm]
    notes: list[str]
    rows: list[Row] = field(default_factory=list)


def compare(
    arms: Sequence[Arm],
    *,
    metric: str | None = None,
    baseline: str | None = None,
    sets: Sequence[str] = (),
    chosen_key: str | None = None,
) -> Comparison:
    failed, arms = [arm for arm in arms if not arm.runs], [arm for arm in arms if arm.runs]
    unfinished = ", ".join(str(run.path) for arm in failed for run in arm.unfinished)
    require(arms, f"{unfinished} has not finished. Resume it, or see its progress with `report`.")
    for arm in arms:
        require_replicates(arm)
        for run in arm.runs:
            require(
                run.final_scores,
                f"{run.path} has no held-out scores by problem. Give it a data.val or "
                f"data.benchmarks, and run: lightning-cohort validate -c {run.path}/config.yaml "
                "--ckpt_path last --compare true",
            )
    kept, notes = choose(arms, chosen_key, metric) if chosen_key else (list(arms), [])
    names = [arm.name for arm in kept]
    # The name may be given without the value that --choose picks.
    begun = [name for name in names if name.startswith(f"{baseline}, ")]
    if len(begun) == 1 and baseline not in names:
        baseline = begun[0]
    baseline = baseline or names[0]
    require(
        baseline in names or baseline not in [arm.name for arm in failed],
        f"--baseline is '{baseline}', of which no run has finished. Name another arm.",
    )
    require(baseline in names, f"--baseline is '{baseline}'. {suggest(baseline, names)}")
    result = Comparison(sorted(kept, key=lambda arm: arm.name != baseline), failed, notes)
    runs, refusals = [run for arm in kept for run in arm.runs], []
    scored = {(scores.set, scores.mode) for run in runs for scores in run.final_scores}
    views = _views(scored, sets, leaves_out_val=bool(chosen_key))
    fallback = [] if sets or chosen_key else [("val", "greedy"), ("val", "sampled")]
    for name, mode in [*views, *(view for view in fallback if view in scored - {*views})]:
        if (name, mode) not in views and any(row.set != "val" for row in result.rows):
            continue  # data.val is shown only if no benchmark can be compared.
        scores = alike_scores(runs, name, mode, metric)
        if isinstance(scores, str):
            refusals.append(f"The {mode} scores on {name} cannot be compared: {scores}.")
            continue
        if name != "val" and any(_is_val(run, scores[run]) for run in runs):
            require(
                not chosen_key, f"--choose picks on data.val, and {name} has the same problems."
            )
            result.notes.append(f"{name} has the same problems as data.val, so it is no test set.")
        rows: list[Row] = []
        for arm in result.arms:
            own, left_out = arm_rows(arm, scores, metric)
            rows += own
            refusals += left_out
        add_differences(rows, result.arms[0])
        result.rows += rows
    known = {key.partition("/")[2] for s in runs[0].final_scores for key in s.values}
    hint = f"No policy has the score '{metric}'. {suggest(metric or '', sorted(known))}"
    if not metric:
        hint = "These runs have no accuracy, reward or loss. Give them labeled held-out problems."
    advice = " `validate` can score each run again, with the same keys under model.validation."
    require(result.rows, " ".join(refusals) + advice if refusals else hint)
    judge(result.rows, result.rows)
    result.notes = [*dict.fromkeys([*result.notes, *refusals, *_cautions(result)])]
    return result


def _views(
    found: set[tuple[str, str]], asked: Sequence[str], leaves_out_val: bool
) -> list[tuple[str, str]]:
    """The (set, decoding) pairs to compare. The default is the benchmarks, or else data.val."""
    names = {name.removeprefix("bench/"): name for name, _ in sorted(found)}
    for name in asked:
        require(name in names, f"--sets has '{name}', which was not scored. {suggest(name, names)}")
    wanted = {names[name] for name in asked} or {name for name, _ in found} - {"val"} or {"val"}
    require(
        not (leaves_out_val and "val" in wanted),
        "--choose picks on data.val, so its scores there would be too high. Report on a set under "
        "data.benchmarks.",
    )
    return sorted(view for view in found if view[0] in wanted)


def problems_of(scores: Scores) -> object:
    """The fingerprint of the set's problems, or None if it was not stored."""
    name = scores.set.removeprefix("bench/")
    return scores.measurement.get("data.val" if scores.set == "val" else f"data.benchmarks.{name}")


def _is_val(run: Run, scores: Scores) -> bool:
    problems = problems_of(scores)
    return bool(problems) and any(
        s.measurement.get("data.val") == problems for s in run.final_scores
    )


def judge(gains: Sequence[Row], differences: Sequence[Row]) -> None:
    """Set the rows' verdicts, with one multiple-comparison correction over both lists."""
    found = iter(verdicts([*(row.gain for row in gains), *(row.difference for row in differences)]))
    for row in gains:
        row.gain_verdict = next(found)
    for row in differences:
        row.difference_verdict = next(found)


def row_notes(rows: Sequence[Row]) -> list[str]:
    """The caveats of the rows' scores, and the notes that explain their verdicts."""
    notes = []
    for caveat in dict.fromkeys(caveat for row in rows for caveat in row.caveats):
        arms = dict.fromkeys(row.arm for row in rows if caveat in row.caveats)
        is_of_all = all(row.arm in arms for row in rows)
        notes.append(caveat if is_of_all else f"{', '.join(arm.name for arm in arms)}: {caveat}")
    judged = [(row.gain, row.gain_verdict) for row in rows]
    return notes + verdict_notes(judged + [(r.difference, r.difference_verdict) for r in rows])


def _cautions(result: Comparison) -> Iterator[str]:
    if any(len(arm.runs) == 2 for arm in result.arms):
        yield "With only two seeds, the intervals are wide. A third seed narrows them a lot."
    for arm in result.arms[1:]:
        rows = [row for row in result.rows if row.arm is arm]
        if lone := [*dict.fromkeys(row.team for row in rows if not row.difference)]:
            yield (
                f"'{arm.name}' has no difference for {', '.join(lone)}: the baseline has no policy "
                "or team of that name that answers in the same way. A vote is compared only with "
                "a vote of its size. To compare two that have other names, give each arm a `team`."
            )
    for arm in (*result.arms, *result.failed):
        if paths := ", ".join(str(run.path) for run in arm.unfinished):
            bias = " If they failed because of their settings, the arm's scores are too high."
            yield (
                f"In '{arm.name}', {len(arm.unfinished)} of {len(arm.all_runs)} runs have failed "
                f"or have not finished: {paths}.{bias if arm.runs else ''}"
            )
    for arm in result.arms:
        if count := sum(bool(run.folder.rollbacks()) for run in arm.runs):
            yield (
                f"In '{arm.name}', a policy went back to an earlier adapter in {count} of "
                f"{len(arm.runs)} runs. A report on each run says when and why."
            )
    for run in (run for arm in result.arms for run in arm.runs):
        if run.step < run.last_step:
            yield f"{run.path} was last scored at step {run.step}, and has trained further."
        if run.was_changed:
            yield f"{run.path} was resumed with another recipe, and is grouped by its last one."
        code = run.status["code"] or {}
        if edited := ", ".join(name for name, versions in code.items() if len(versions) > 1):
            yield f"{run.path} was resumed after an edit to the code of {edited}."
