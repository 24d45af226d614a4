"""What a report opens with: what was run, whether it improved, and how the arms compare."""

import re
from collections.abc import Sequence
from typing import Any

from lightning_cohort.core.errors import CohortError
from lightning_cohort.evaluation.conditions import first_and_last
from lightning_cohort.evaluation.tables import cell
from lightning_cohort.run.comparison import formats
from lightning_cohort.run.comparison.arms import Arm, differing_keys, format_setting, plain_key
from lightning_cohort.run.comparison.formats import (
    Table,
    format_estimate,
    format_verdict,
    team_label,
)
from lightning_cohort.run.comparison.runs import Run
from lightning_cohort.run.comparison.selection import VOTE
from lightning_cohort.run.comparison.table import VOTE_NOTE, Row, compare

Part = dict[str, Any]
"""A `title` with a `table`, a `text` or a `warning`."""

_SETTINGS = {
    "model.task": "task",
    "trainer.max_steps": "steps",
    "data.batch_size": "problems a step",
    "model.method.group_size": "replies a problem",
    "model.optimizer.lr": "learning rate",
    "model.rollout.max_new_tokens": "token limit",
}


def answer(arms: Sequence[Arm]) -> list[Part]:
    """An arm with no scores by problem, as from an earlier release, shows its logged ones."""
    rows: list[Row] = []
    parts: list[Part] = []
    for arm in arms:
        try:
            own = compare([arm]).rows
            has_val = all(any(s.set == "val" for s in run.final_scores) for run in arm.runs)
            if has_val and not any(row.gain or row.set == "val" for row in own):
                own = compare([arm], sets=["val"]).rows + own
            rows += own
        except CohortError as error:
            parts += [part for run in arm.runs for part in _unpaired(run, str(error))]
    tables = [
        {"title": title, "table": _gains(own, len(arms) > 1)} for title, own in formats.views(rows)
    ]
    if any(row.seeds == 1 and row.gain for row in rows):
        text = "With one seed, an interval covers the choice of problems and not that of the seed."
        tables.append({"text": text})
    if any(row.metric == VOTE for row in rows):
        tables.append({"text": VOTE_NOTE})
    if rows and all(row.metric.startswith("reward") for row in rows):
        tables.append({"warning": "These are rewards. With no labels, accuracy is unknown."})
    return tables + parts


def unfinished(runs: Sequence[Run]) -> list[Part]:
    steps = ", ".join(f"{run.path} (step {max(run.metrics)})" for run in runs)
    text = f"These have not finished, so each stands alone and is compared with no other: {steps}."
    return [{"warning": text}] if runs else []


def what_was_run(arms: Sequence[Arm]) -> list[str]:
    """What the arms have in common."""
    settings = {plain_key(key): format_setting(arms[0].settings, key) for key in arms[0].settings}
    if not settings:
        return []
    varied = {plain_key(key) for key in differing_keys(arms)}
    same = {key: value for key, value in settings.items() if key not in varied}
    models = [
        f"{match[1]} ({value})"
        for key, value in same.items()
        if (match := re.fullmatch(r"model\.policies\.([\w-]+)\.model", key))
    ]
    if any(re.fullmatch(r"model\.policies\.[\w-]+\.model", key) for key in varied):
        models = ["several models"]
    sources = [f"data.train{end}" for end in ("", ".path", ".generator", ".stored")]
    data = next((same[key] for key in sources[:3] if key in same), "problems from Python")
    data = "several data sets" if varied.intersection(sources) else data
    methods = dict.fromkeys(format_setting(arm.settings, "model.method.class_path") for arm in arms)
    facts = [f"{v}: {settings[k]}" for k, v in _SETTINGS.items() if k in settings.keys() - varied]
    runs = sum(len(arm.runs) for arm in arms)
    count = f" There are {runs} runs in {len(arms)} arm{'s' * (len(arms) > 1)}." * (runs > 1)
    return [
        f"{' and '.join(methods)} trained {' and '.join(models)} on {data}.{count}",
        " · ".join(facts),
    ]


def comparison(arms: Sequence[Arm]) -> list[Part]:
    if len(arms) < 2:
        return []
    keys = differing_keys(arms)
    recipes = [
        [plain_key(key), *(format_setting(arm.settings, key) for arm in arms)] for key in keys
    ]
    header = ["setting", *(arm.name for arm in arms)]
    differences = [{"title": "How their recipes differ", "table": [header, *recipes]}] * bool(keys)
    try:
        result = compare(arms)
    except CohortError as error:
        return [{"warning": str(error)}, *differences]
    parts: list[Part] = []
    for title, rows in formats.views(result.rows):
        table = [["arm", "policy", "against", "difference", "verdict"]]
        for row in rows:
            if other := row.versus:
                names = [row.arm.name, team_label(row), f"{other.arm.name}: {team_label(other)}"]
                table.append(
                    [
                        *names,
                        format_estimate(row.difference, "+"),
                        format_verdict(row.difference, row, other),
                    ]
                )
        parts += [{"title": title, "table": table}] * (len(table) > 1)
    parts += [{"text": note} for note in result.notes]
    cost = {"title": "The cost of training one run", "table": formats.cost_table(result)}
    return [*parts, *differences, cost]


def _gains(rows: list[Row], with_arms: bool) -> Table:
    header = ["arm", "policy", "seeds", f"{formats.score_name(rows)} before", "after"]
    header += ["gain, with its 95% interval", "verdict"]
    table = [[*header, "of which from answering more often"]]
    for row in rows:
        table.append(
            [
                *(row.arm.name * with_arms, team_label(row), str(row.seeds)),
                f"{row.start.mean:.3f}" if row.start else "not scored",
                f"{row.score.mean:.3f}" if row.start else format_estimate(row.score),
                *(format_estimate(row.gain, "+"), format_verdict(row.gain, row)),
                "" if row.from_answering is None else f"{row.from_answering:+.3f}",
            ]
        )
    return formats.without_empty_columns(table)


def _unpaired(run: Run, reason: str) -> list[Part]:
    rows, history, found = run.metrics, run.folder.conditions(), []
    for key in sorted({k for row in rows.values() for k in row if f"{k}_low" in row}):
        steps = first_and_last((step for step, row in rows.items() if key in row), history)
        cells = [f"{cell(rows[n], key)} at step {n}" for n in (steps[0], steps[-1])]
        found += [[key, *cells]] if re.search("/(accuracy|f1|sum|reward|rewards/.+)$", key) else []
    if not found:
        text = (
            "no labeled validation ran, so accuracy is unknown. A rising reward is no proof of it."
        )
        return [{"warning": f"{run.path.name}: {text}"}]
    table = [["with 95% intervals", "first", "last"], *found]
    return [{"title": run.path.name, "table": table}, {"text": f"No gain is given. {reason}"}]
