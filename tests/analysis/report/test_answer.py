"""What a report opens with."""

import json

import yaml

from lightning_cohort import RunReport
from lightning_cohort.run.folder import RunFolder
from tests.fake_runs import right, write_run
from tests.reports import page_data


def tables_of(*runs):
    parts = [part for part in page_data(*runs)["answer"] if "table" in part]
    tables = {part["title"]: part["table"] for part in parts}
    return {k: [dict(zip(v[0], row, strict=True)) for row in v[1:]] for k, v in tables.items()}


def test_a_run_that_has_only_its_first_score_shows_it_as_before(tmp_path):
    write_run(tmp_path, {}, start={"val/a": right(20)})
    (tmp_path / "status.json").write_text('{"finished": false}')
    [[row]] = tables_of(tmp_path).values()
    assert (row["accuracy before"][:7], row["after"]) == ("0.200 [", "not scored")


def test_other_problems_of_the_same_number_have_a_table_of_their_own(tmp_path):
    runs = [
        write_run(
            tmp_path / str(n), {"val/a": right(5)}, lr=n, measurement={"data.val": {"hash": x}}
        )
        for n, x in enumerate("aba")
    ]
    assert {title: [row["arm"] for row in rows] for title, rows in tables_of(*runs).items()} == {
        "Held out (set 1 of 2), 100 problems": ["lr=0", "lr=2"],
        "Held out (set 2 of 2), 100 problems": ["lr=1"],
    }


def test_the_validation_set_stays_beside_a_benchmark(tmp_path):
    start = {"val/a": [0.0], "bench/test/a": right(5)}
    write_run(tmp_path, {"val/a": [1.0], "bench/test/a": right(9)}, start=start)
    assert list(tables_of(tmp_path)) == ["Held out, 1 problem", "test, 100 problems"]
    assert page_data(tmp_path)["changes"][0]["text"].startswith("Of 1 problem, 1 became right")


def test_the_validation_set_costs_a_benchmark_none_of_its_verdict(tmp_path):
    start = {"val/a": right(5), "bench/test/a": right(5)}
    write_run(tmp_path, {"val/a": right(5), "bench/test/a": right(10)}, start=start)
    assert "better" in str(tables_of(tmp_path)["test, 100 problems"])


def test_a_rollback_is_told_once_and_the_steps_are_those_taken(tmp_path):
    write_run(tmp_path, {"val/a": right(5)})
    folder = RunFolder(tmp_path)
    folder.save_rollbacks([{"step": 2, "to_step": 0, "policy": "a", "message": "a went back."}])
    recipe = yaml.safe_load(folder.config.read_text())
    for planned, shown in ((2, "steps: 2"), (8, "steps: 2 of 8")):
        folder.config.write_text(yaml.safe_dump(recipe | {"trainer": {"max_steps": planned}}))
        assert shown in page_data(tmp_path)["about"][1].split(" · ")
    assert json.dumps(page_data(tmp_path)).count("a went back.") == 1
    assert RunReport(tmp_path).warnings() == ["At step 2, a went back."]


def test_scores_with_no_labels_are_called_out_beside_an_accuracy(tmp_path):
    runs = [
        write_run(
            tmp_path / metric, {"val/a": right(5)}, metric=metric, method={"class_path": name}
        )
        for metric, name in (("accuracy", "A"), ("reward", "B"), ("loss", "C"))
    ]
    data = page_data(*runs)
    assert data["about"][0].startswith("A, B and C trained")
    assert [part["warning"] for part in data["answer"] if "warning" in part] == [
        "The scores marked (reward) are rewards. With no labels, accuracy is unknown.",
        "The scores marked (loss) are losses. With no labels, accuracy is unknown.",
    ]


def test_the_headline_judges_the_leaders_gain_as_the_table_does(tmp_path):
    """The table has more rows than the comparison, so a gain needs more to be clear there."""
    verdicts = set()
    for gain in range(4, 12):
        runs = [
            write_run(
                tmp_path / f"{gain}-{lr}-{seed}",
                {"val/a": right(50), "bench/test/a": right(end)},
                start={"val/a": right(50), "bench/test/a": right(50)},
                **{"seed": seed, "lr": lr},
            )
            for lr, end in enumerate([10, 50 + gain])
            for seed in range(2)
        ]
        verdict = tables_of(*runs)["test, 100 problems"][1]["verdict"]
        assert ("no clear gain" in page_data(*runs)["answer"][0]["lead"]) == (verdict != "better")
        verdicts.add(verdict)
    assert verdicts == {"unclear", "better"}
