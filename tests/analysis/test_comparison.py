import csv
import json
import re
import shutil
from pathlib import Path
from statistics import fmean

import pytest
from markdown_it import MarkdownIt

from lightning_cohort import CohortError, Problem
from lightning_cohort.analysis.comparison.runs import Run
from lightning_cohort.cli import compare, main
from lightning_cohort.evaluation.decoding import DecodedAs
from lightning_cohort.methods import GRPO, TTRL
from tests import tiny
from tests.fake_runs import right, write_run
from tests.reports import page_data


def rows_of(runs, tmp_path, **options):
    compare.run(runs, output=str(tmp_path / "out.csv"), **options)
    return list(csv.DictReader((tmp_path / "out.csv").open(newline="")))


def arm(folder, counts, key="val/a", **options):
    return [
        write_run(folder / str(seed), {key: right(n)}, seed=seed, start={key: right(50)}, **options)
        for seed, n in enumerate(counts)
    ]


def test_runs_are_grouped_by_what_differs_and_judged(tmp_path, capsys):
    runs = arm(tmp_path / "x", [50, 51, 52], optimizer={"lr": 1})
    runs += arm(tmp_path / "y", [80, 82, 81], optimizer={"lr": 2})
    runs += arm(tmp_path / "z", [20, 21, 22], optimizer={"lr": 3})
    runs += arm(tmp_path / "w", [55, 95, 75], optimizer={"lr": 4})
    rows = rows_of(runs, tmp_path)
    assert [(row["arm"], row["difference_verdict"], row["gain_verdict"]) for row in rows] == [
        ("lr=1", "", "unclear"),
        ("lr=2", "better", "better"),
        ("lr=3", "worse", "worse"),
        ("lr=4", "unclear", "unclear"),
    ]
    wanted = {"score": 0.81, "difference": 0.3, "gain": 0.31, "tokens": 1200, "seconds": 180}
    assert {key: float(rows[1][key]) for key in wanted} == pytest.approx(wanted)
    assert "one seed" not in capsys.readouterr().out
    assert rows_of(runs, tmp_path, baseline="lr=2")[1]["difference_verdict"] == "worse"


def leaders_in(runs, capsys):
    """The sentences on who leads, which `compare` and the report share."""
    compare.run(runs)
    [said] = re.findall("^val, 100 problems: (?!each seed)(.*)", capsys.readouterr().out, re.M)
    assert {"lead": f"Held out, 100 problems: {said}"} in page_data(*runs)["answer"]
    return said


def test_the_leader_is_named_only_where_there_is_a_verdict(tmp_path, capsys):
    counts = [[50, 51, 52], [80, 82, 81], [20, 21, 22], [55, 95, 75], [99], [90, 91, 92]]
    arms = [arm(tmp_path / str(lr), own, lr=lr) for lr, own in enumerate(counts)]
    assert leaders_in(arms[0] + arms[1], capsys) == "lr=1 leads lr=0."
    assert leaders_in([run for own in arms for run in own], capsys) == (
        "lr=1 leads lr=0. lr=5 leads lr=0. lr=0 leads lr=2, but lr=0 has no clear gain over its "
        "own start (+0.010). Between lr=3 and lr=0, there is no clear leader. "
        "Between lr=4 and lr=0, one seed is too few to name a leader. The arms that "
        "lead the baseline were not compared with each other."
    )
    Path(arms[1][0], "status.json").write_text('{"finished": false}')
    assert leaders_in(arms[0] + arms[1], capsys).endswith("before you rely on a lead.")


def test_a_lead_is_claimed_only_for_its_own_policy_and_score(tmp_path, capsys):
    def runs(metric):
        return [
            write_run(
                tmp_path / f"{metric}{lr}{seed}",
                {"val/a": right(50 + 40 * lr + seed), "val/b": right(50 + seed)},
                start={"val/a": right(50), "val/b": right(50)},
                **{"seed": seed, "lr": lr, "metric": metric},
            )
            for lr in (0, 1)
            for seed in range(3)
        ]

    assert leaders_in(runs("accuracy"), capsys) == (
        "lr=1 leads lr=0 for a. Between lr=1 and lr=0 for b, there is no clear leader."
    )
    assert leaders_in(runs("loss"), capsys).startswith(
        "lr=0 leads lr=1 in loss for a, but lr=0 has no"
    )


@pytest.mark.parametrize(
    ("first", "second", "doubts"),
    [
        (
            ("m", 90, 90),
            ("small", 10, 10),
            "their base models differ, they were not level before training (0.900 against 0.100) "
            "and x has no clear gain over its own start (+0.010)",
        ),
        (("m", 90, 60), ("m", 90, 10), "x is worse than at its own start (-0.290)"),
        (("m", 50, 90), ("m", 10, 50), "they were not level before training (0.500 against 0.100)"),
        (("m", None, 90), ("m", 10, 10), "it is unknown whether they were level before training"),
    ],
)
def test_a_lead_that_training_may_not_have_made_says_so(tmp_path, capsys, first, second, doubts):
    runs = [
        write_run(
            tmp_path / f"{name}{seed}",
            {"val/a": right(end + seed)},
            start=start and {"val/a": right(start)},
            **{"seed": seed, "arm": {"name": name}, "policies": {"a": {"model": model}}},
        )
        for name, (model, start, end) in (("x", first), ("y", second))
        for seed in range(3)
    ]
    for order in (runs, runs[::-1]):
        assert leaders_in(order, capsys) == f"x leads y, but {doubts}."


def test_policies_of_other_names_are_told_apart(tmp_path, capsys):
    one = write_run(tmp_path / "x", {"val/a": right(50)}, lr=1)
    two = write_run(tmp_path / "y", {"val/a": right(50), "val/b": right(50)}, lr=2)
    assert leaders_in([one, two], capsys) == (
        "Between lr=2 and lr=1 for a, one seed is too few to name a leader. "
        "Between b of lr=2 and a of lr=1, one seed is too few to name a leader."
    )


def test_it_says_when_one_seed_is_all_there_is(tmp_path, capsys):
    runs = arm(tmp_path / "x", [50], lr=1) + arm(tmp_path / "y", [90, 91, 92], lr=2)
    assert rows_of(runs, tmp_path)[1]["difference_verdict"] == "no verdict"
    assert "Two arms get no verdict while either has only one seed" in capsys.readouterr().out


def test_a_setting_is_chosen_on_validation_and_reported_on_the_test_set(tmp_path):
    runs = [
        write_run(
            tmp_path / f"{method}{lr}",
            {"val/a": right(val), "bench/test/a": right(test)},
            method={"class_path": method},
            optimizer={"lr": lr},
        )
        for method, lr, val, test in [
            ("A", 1, 9, 30),
            ("A", 2, 5, 99),
            ("B", 1, 1, 99),
            ("B", 2, 2, 40),
        ]
    ]
    rows = rows_of(runs, tmp_path, choose="model.optimizer.lr", baseline="method=B")
    assert [(row["set"], row["arm"], row["score"]) for row in rows] == [
        ("test", "method=B, lr=2", "0.4"),
        ("test", "method=A, lr=1", "0.3"),
    ]
    with pytest.raises(CohortError, match=r"picks on data.val, so its scores there"):
        compare.run(runs, choose="model.optimizer.lr", sets=["val"])


def test_the_best_team_is_picked_on_validation_and_faces_the_baselines_only_one(tmp_path):
    scores = {"val/a": right(99), "val/a+b": right(10), "val/b+a": right(20)}
    scores |= {"bench/t/a": right(99), "bench/t/a+b": right(90), "bench/t/b+a": right(60)}
    runs = [
        write_run(tmp_path / "x", {"bench/t/a": right(50)}),
        write_run(tmp_path / "y", scores, arm={"name": "agon", "team": "best"}, lr=2),
    ]
    assert float(rows_of(runs, tmp_path)[1]["difference"]) == pytest.approx(0.1)


def test_refusals(tmp_path, capsys):
    [first] = arm(tmp_path / "x", [50])
    [other] = arm(tmp_path / "y", [90], lr=2, measurement={"max_new_tokens": 99})
    with pytest.raises(CohortError, match=r"cannot be compared: .*max_new_tokens was 8, and is 99"):
        compare.run([first, other])
    with pytest.raises(CohortError, match="same recipe and seed"):
        compare.run([first, str(shutil.copytree(first, tmp_path / "copy"))])
    with pytest.raises(CohortError, match="Did you mean 'accuracy'"):
        compare.run([first], metric="acuracy")
    Path(other, "adapters").rmdir()
    compare.run([first, other])
    assert f"1 of 1 runs have failed or have not finished: {other}" in capsys.readouterr().out
    shutil.rmtree(Path(first, "scores"))
    with pytest.raises(CohortError, match=r"no held-out scores by problem.*validate"):
        compare.run([first])


NAME = "=1|*a*_<b>[x](y)`\\input{z}$&%#\x1b[2J\n"


def test_a_name_stays_text_in_every_format(tmp_path, capsys):
    runs = arm(tmp_path / "x", [50], arm={"name": NAME})
    assert rows_of(runs, tmp_path)[0]["arm"] == f"'{NAME}"
    assert "\x1b" not in capsys.readouterr().out
    compare.run(runs, output=str(tmp_path / "out.md"))
    tokens = MarkdownIt().enable("table").parse((tmp_path / "out.md").read_text())
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for each in inline for child in each} <= {
        "text",
        "strong_open",
        "strong_close",
    }
    assert NAME[:-5] + "\\x1b[2J\\n" in [
        "".join(child.content for child in each) for each in inline
    ]
    compare.run(runs, output=str(tmp_path / "out.tex"))
    text = (tmp_path / "out.tex").read_text()
    assert "\\input" not in text
    assert not re.search(r"(?<!\\)[$%#_]", text)


@pytest.mark.slow
def test_stored_scores_are_the_logged_ones_and_only_the_runs_own_count(pair, tmp_path):
    val = [Problem(f"{n}?", str(n % 2), fields={"cluster": n // 4}) for n in range(12)]
    options = {"method": TTRL(2), "task": tiny.FirstByte(), "data": {"val": val}}
    tiny.fit(tmp_path / "run", pair, **options)
    run = Run(tmp_path / "run")
    [final] = run.final_scores
    assert len(set(final.clusters)) == 3
    for step, scores in ((0, run.start_of(final)), (2, final)):
        for key, values in scores.values.items():
            assert fmean(values) == pytest.approx(run.metrics[step][f"val/{key}"], abs=1e-6)
    assert [row["decoded_as"] for row in rows_of([run.path], tmp_path)][1:] == [
        *("greedy", "vote of 4 at temperature 1")
    ]
    copy = shutil.copytree(tmp_path / "run", tmp_path / "copy") / "checkpoints/last.ckpt"
    sampled = ["validate", f"-c={run.path}/config.yaml", "--model.validation.temperature=1"]
    main([*sampled, f"--ckpt_path={copy}"])
    main([*sampled, "--ckpt_path=last", "--model.policies.a.system_prompt=Cheat."])
    assert Run(run.path).final_scores == [final]
    main([*sampled[:2], f"--model.policies.a.adapter={run.path}/adapters/a"])
    assert Run(run.path).start_of(final) == run.start_of(final)
    main([*sampled, "--ckpt_path=last"])
    assert [scores.mode for scores in Run(run.path).final_scores] == ["sampled", "greedy"]


def test_an_interrupted_extension_has_not_finished(llama, tmp_path):
    tiny.fit(tmp_path, {"a": llama}, steps=1)
    assert Run(tmp_path).is_finished
    with pytest.raises(tiny.Crash.Error):
        tiny.fit(
            tmp_path,
            {"a": llama},
            steps=9,
            ckpt_path="last",
            allow_changes=["max_steps"],
            trainer={"callbacks": [tiny.Crash(1)]},
        )
    assert not Run(tmp_path).is_finished


def test_the_report_judges_no_unfinished_run(tmp_path):
    runs = [*map(Path, arm(tmp_path / "x", [80, 81, 82], lr=1) + arm(tmp_path / "y", [30], lr=2))]
    for run in runs[2:]:
        (run / "status.json").write_text('{"finished": false}')
    data = page_data(*runs)
    assert data["comparison"] == []
    assert "have not finished" in data["answer"][0]["warning"]
    assert [row[2] for row in data["answer"][1]["table"][1:]] == [
        *("2 (+1 failed or unfinished)", "1", "1")
    ]


def test_runs_are_replicates_only_on_the_same_data(tmp_path):
    runs = [write_run(tmp_path / "a", {"val/a": right(5)}, arm={"name": "swept"})]
    runs += [write_run(tmp_path / "b", {"val/a": right(6)}, seed=1)]
    assert [(row["arm"], row["seeds"]) for row in rows_of(runs, tmp_path)] == [("swept", "2")]
    for run in runs:
        Path(run, "status.json").write_text(json.dumps({"finished": True, "data.train": run}))
    with pytest.raises(CohortError, match="changed between them"):
        compare.run(runs)


def test_a_benchmark_with_the_problems_of_val_is_no_test_set(tmp_path):
    same = dict.fromkeys(["data.val", "data.benchmarks.t"], "hash")
    scores = {"val/a": right(5), "bench/t/a": right(5)}
    runs = [write_run(tmp_path / str(lr), scores, measurement=same, lr=lr) for lr in (1, 2)]
    with pytest.raises(CohortError, match="bench/t has the same problems"):
        compare.run(runs, choose="model.lr")


def test_val_stands_in_where_no_benchmark_can_be_compared(tmp_path):
    runs = [write_run(tmp_path / "a", {"val/a": right(5), "bench/t/a": right(5)})]
    runs += [write_run(tmp_path / "b", {"val/a": right(6)}, lr=2)]
    assert [row["set"] for row in rows_of(runs, tmp_path)] == ["val", "val"]


@pytest.mark.parametrize(("size", "is_compared"), [(None, False), (4, False), (16, True)])
def test_a_vote_is_compared_only_with_a_vote_of_its_size(tmp_path, size, is_compared):
    def votes(size):
        return {"a": DecodedAs(1.0, 1.0, size, "vote")} if size else {}

    runs = arm(tmp_path / "x", [50, 51, 52], lr=1, decodings=votes(size))
    runs += arm(tmp_path / "y", [90, 91, 92], lr=2, decodings=votes(16))
    assert rows_of(runs, tmp_path)[1]["difference_verdict"] == ("better" if is_compared else "")


def test_a_collapsed_seed_and_a_failed_one_are_seen(tmp_path, capsys):
    runs = arm(tmp_path / "x", [80, 5, 81, 82], arm={"name": "x"})
    Path(runs[3], "adapters").rmdir()
    (never_began := tmp_path / "x/4").mkdir()
    (never_began / "arm.json").write_text('{"name": "x", "stages": ["fit"]}')
    [row] = rows_of([*runs, str(never_began)], tmp_path)
    assert (row["seed_scores"], row["unfinished"]) == ("0=0.8 1=0.05 2=0.81", "2")
    shown = " ".join(capsys.readouterr().out.split())
    assert "3 (+2 failed or unfinished)" in shown and "0.800 0.050 0.810" in shown


def test_lower_is_better_for_a_penalty(tmp_path):
    runs = [
        write_run(
            tmp_path / f"{lr}-{seed}",
            dict.fromkeys(["val/a", "bench/t/a"], right(count + seed)),
            seed=seed,
            metric="rewards/rude",
            measurement={"reward_funcs": {"rude": -1}},
            lr=lr,
        )
        for lr, count in ((1, 80), (2, 20))
        for seed in range(3)
    ]
    assert rows_of(runs, tmp_path, metric="rewards/rude")[1]["difference_verdict"] == "better"
    [chosen] = rows_of(runs, tmp_path, metric="rewards/rude", choose="model.lr")
    assert chosen["arm"] == "lr=2"


def test_functions_of_one_name_are_seeds_only_if_their_code_is_the_same(llama, tmp_path):
    def rewarding(letter):
        return lambda completions, **_: [float(letter in text) for text in completions]

    for seed, letter in enumerate("AAB"):
        options = {"method": GRPO(2, reward_funcs=rewarding(letter)), "task": tiny.FirstByte()}
        data = {"val": tiny.problems(2)}
        tiny.fit(tmp_path / str(seed), {"a": llama}, steps=1, seed=seed, data=data, **options)
    runs = [str(tmp_path / name) for name in "012"]
    assert [row["seeds"] for row in rows_of(runs, tmp_path)] == ["2", "1"]
    with pytest.raises(CohortError, match="lambda's code changed"):
        compare.run(runs, metric="reward")


def test_seeds_that_another_method_scored_are_not_pooled(tmp_path):
    runs = arm(tmp_path / "x", [10, 50])
    for run in runs:
        for path in Path(run, "scores").iterdir():
            policies = {"policies": {"the method's code": {"hash": run}}}
            path.write_text(json.dumps(json.loads(path.read_text()) | policies))
    with pytest.raises(CohortError, match="the method's code changed"):
        compare.run(runs)
