"""benchmarks/methods: its runner, its stored scores and the page that is built from them."""

import json
import os
import random
import re
import shutil
from dataclasses import replace
from itertools import islice

import pytest

from benchmarks.methods import page, sums
from benchmarks.methods.__main__ import PAGE, SCORES, main
from benchmarks.methods.design import GREEDY, Claim, Condition, Measure, gain
from benchmarks.methods.experiments import EXPERIMENTS, RETIRED_CLAIMS
from benchmarks.methods.score_table import Row, ScoreTable
from lightning_cohort import CohortError
from lightning_cohort.analysis.comparison.arms import group
from lightning_cohort.analysis.comparison.runs import Run
from lightning_cohort.analysis.comparison.table import compare
from lightning_cohort.tasks import MathTask
from tests.in_process import sweeps_in_process


def table_of(tmp_path, scores, **design):
    """`scores` has each "arm/team"'s runs, as texts with a value for each problem."""
    table = ScoreTable(replace(EXPERIMENTS["co-rl"], **design), tmp_path)
    count = len(next(iter(scores.values()))[0].split())
    table.rows = [Row("", "", "", "cluster", "", "test", "", " ".join(map(str, range(count))))]
    for name, runs in scores.items():
        arm, team = name.split("/")
        table.rows += [Row(arm, str(n), team, *GREEDY, "0", text) for n, text in enumerate(runs)]
    return table


def test_a_side_of_a_measure_is_its_teams_mean_on_the_problems_that_all_scored(tmp_path):
    scores = {"x/a": ["1 1 - 0"], "x/b": ["1 0 1 0"], "y/a": ["0 0 0 1"]}
    found = table_of(tmp_path, scores).estimate(Measure(("x/a", "x/b"), ("y/a",)))
    assert found.mean == pytest.approx((1 + 0.5 - 1) / 3)


@pytest.mark.parametrize(
    ("before", "after", "bar", "expected"),
    [
        ("0 ", "1 ", 0.5, "|+1.000 [+0.949, +1.000]|**supported**|"),
        ("1 ", "0 ", -2, "|-1.000 [-1.000, -0.949]|**contradicted**|"),
        ("0 ", "0 ", -1, "|+0.000 [-0.051, +0.051]|unclear|"),
        ("0 ", "1 ", 1.5, "|+1.000 [+0.949, +1.000]|no verdict|"),
    ],
)
def test_a_claim_is_judged_by_its_interval_and_only_on_all_its_seeds(
    tmp_path, before, after, bar, expected
):
    design = {
        "arms": {"x": {}},
        "claims": (Claim("It helps", gain("x/a")),),
        "conditions": (Condition("It moves", gain("x/a"), lambda found: found.mean > bar),),
    }
    scores = {"untrained/a": [before * 40], "x/a": [after * 40] * 3}
    assert f"|[co-rl](#co-rl)|It helps{expected}" in page.rebuilt(
        "", [table_of(tmp_path, scores, seeds=3, **design)]
    )
    assert "It helps" not in page.rebuilt("", [table_of(tmp_path, scores, seeds=4, **design)])


def test_conditions_targets_and_observations_have_rows_with_their_own_labels(tmp_path):
    def bar(least, row=""):
        return Condition("It moves", gain("x/a"), lambda found: found.mean > least, row)

    design = {"conditions": (bar(0.5, "Low"), bar(0)), "targets": (bar(1.5, "High"),)}
    design["observations"] = (Claim("Seen", gain("x/a")),)
    scores = {"untrained/a": ["0 " * 40], "x/a": ["1 " * 40] * 3}
    table = table_of(tmp_path, scores, arms={"x": {}}, seeds=3, claims=(), **design)
    assert re.findall(r"\)\|(.*)\|.*\|(.*)\|", page.rebuilt("", [table])) == [
        ("Low", "condition held"),
        ("High", "target failed"),
        ("Seen", "observed"),
    ]


def stored_tables():
    return [ScoreTable(each, SCORES) for each in EXPERIMENTS.values()]


def test_the_verdicts_allow_for_claims_that_left_the_table(monkeypatch):
    def verdict():
        return re.search(r"Co-RL beats TTRL\|.*\|(\S+)\|", page.rebuilt("", [co_rl]))[1]

    co_rl = ScoreTable(EXPERIMENTS["co-rl"], SCORES)
    monkeypatch.setattr(page, "RETIRED_CLAIMS", 0)
    assert verdict() == "**supported**"
    monkeypatch.setattr(page, "RETIRED_CLAIMS", 26)  # All but this experiment's five
    assert verdict() == "unclear"


def test_no_claim_leaves_the_table_uncounted():
    """If you removed a claim, raise RETIRED_CLAIMS. If you added one, raise the page's count."""
    text = PAGE.read_text(encoding="utf-8")
    shown = re.findall(r"\|(?:unclear|\*\*supported\*\*|\*\*contradicted\*\*)\|", text)
    assert f"all {len(shown) + RETIRED_CLAIMS} claims" in text


def test_the_page_shows_the_stored_scores():
    """If this fails, run `python -m benchmarks.methods --no-runs`."""
    text = PAGE.read_text(encoding="utf-8")
    assert page.rebuilt(text, stored_tables()) == text


def test_every_stored_score_belongs_to_an_arm():
    assert {path.stem for path in SCORES.iterdir()} == set(EXPERIMENTS)
    for table in stored_tables():
        assert {row.arm for row in table.rows} == {"", "untrained", *table.experiment.arms}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A smoke run of two of Agon's arms."""
    folder, whole = tmp_path_factory.mktemp("evidence"), EXPERIMENTS["agon"]
    (folder / "results.md").write_text("Before\n<!-- claims -->\nold\n<!-- /claims -->\nAfter\n")
    with sweeps_in_process() as started, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
        arms = {name: whole.arms[name] for name in ("grpo", "agon")}
        patch.setitem(EXPERIMENTS, "agon", replace(whole, arms=arms))
        for _ in range(2):
            main(["agon", "--smoke", "--workers=1", f"--folder={folder}"])
    (folder / "commands.json").write_text(json.dumps([arguments for arguments, _ in started]))
    return folder


@pytest.mark.slow
def test_a_smoke_run_rewrites_the_claims_and_no_prose(folder):
    text = (folder / "results.md").read_text()
    assert text.startswith("Before\n<!-- claims -->") and "<!-- /claims -->\nAfter\n" in text
    assert "\nold\n" not in text and "|Agon beats GRPO" in text
    text = page.details(ScoreTable(EXPERIMENTS["agon"], folder / "scores"))
    rows = re.findall(r"^\| (a|best) \| (\w+) \| 1 \|", text, re.MULTILINE)
    assert [" ".join(row) for row in rows] == [
        *("a untrained", "a grpo", "a agon", "best untrained", "best agon")
    ]
    with pytest.raises(CohortError, match="holds other models, or a smoke run"):
        main([f"--folder={folder}", "agon"])


@pytest.mark.slow
def test_a_run_meets_the_test_set_once_in_each_decoding(folder):
    commands = json.loads((folder / "commands.json").read_text())
    tests = [tuple(command) for command in commands if "sums-test" in " ".join(command)]
    assert len(tests) == len(set(tests)) == 3 * 2
    assert "sums-test" not in (folder / "agon/agon/seed-0/recipe.yaml").read_text()


@pytest.mark.slow
def test_the_stored_scores_give_the_differences_that_compare_gives(folder, tmp_path):
    root = tmp_path / "agon"
    shutil.copytree(folder, tmp_path, symlinks=True, dirs_exist_ok=True)
    for arm in ("grpo", "agon"):
        for seed in (1, 2):
            shutil.copytree(root / arm / "seed-0", run := root / arm / f"seed-{seed}")
            config = (run / "config.yaml").read_text()
            (run / "config.yaml").write_text(config.replace("everything: 0", f"everything: {seed}"))
    for path in root.glob("**/scores/*.json"):  # The smoke run's models are never right.
        scores, (arm, seed, *_) = json.loads(path.read_text()), path.relative_to(root).parts
        rng = random.Random(f"{arm} {seed} {path.name} {scores['measurement']['temperature']}")
        odds = [1, 3 if arm == "agon" else 1]
        scores["clusters"] = [str(n // 3) for n in range(60)]
        scores["values"] = {key: rng.choices([0, 1], odds, k=60) for key in scores["values"]}
        path.write_text(json.dumps(scores))
    ScoreTable(EXPERIMENTS["agon"], tmp_path).record(root)
    stored = ScoreTable(EXPERIMENTS["agon"], tmp_path)

    arms = group([Run(root / arm / f"seed-{n}") for arm in ("grpo", "agon") for n in range(3)])
    for team in ("a", "best"):
        for run in arms[1].runs:
            run.arm["team"] = team
        [row] = (r for r in compare(arms).rows if r.source.mode == "greedy" and r.difference)
        found = stored.estimate(Measure((f"agon/{team}",), ("grpo/a",)))
        assert found == pytest.approx(row.difference.estimate) and found.mean > 0


@pytest.mark.slow
def test_runs_from_other_small_models_are_never_compared(folder, tmp_path, capsys):
    def arms_after_recording():
        (table := ScoreTable(EXPERIMENTS["agon"], tmp_path / "scores")).record(tmp_path / "agon")
        return {row.arm for row in table.rows if row.arm}

    shutil.copytree(folder, tmp_path, symlinks=True, dirs_exist_ok=True)
    shutil.rmtree(tmp_path / "agon/untrained")
    assert arms_after_recording() == {"untrained", "grpo", "agon"}
    (tmp_path / "models/checker/model.safetensors").write_text("other weights")
    assert "Replacing" not in capsys.readouterr().out
    assert arms_after_recording() == {"grpo", "agon"}
    assert "Replacing all of" in capsys.readouterr().out


def test_lessons_are_right_and_hold_no_test_problem():
    def numbers(question):
        return tuple(sorted(map(int, question.rpartition("What is ")[2][:-1].split(" + "))))

    lessons = list(islice(sums.lessons("train", 0, (sums.EASY, sums.HARD), checks=0.5), 600))
    for prompt, reply in lessons:
        assert MathTask().grade(reply, str(sum(numbers(prompt))))
        for total, number, result, verdict in re.findall(r"(\d+) \+ (\d+) = (\d+) ?(\w*)", reply):
            assert (int(total) + int(number) == int(result)) == (verdict != "no")
            assert not verdict or f"{total} + {number} = {result}," in prompt
    assert 100 < sum(" no," in reply for _, reply in lessons) < 200
    tested = {numbers(row["question"]) for row in sums.problems("test", 500)}
    assert not tested & {numbers(prompt) for prompt, _ in lessons}
