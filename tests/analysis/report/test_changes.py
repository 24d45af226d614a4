"""The problems that changed agree with the opening table, and with the replies shown for them."""

import json
import tarfile
from pathlib import Path
from statistics import fmean

import pytest
from lightning import Callback

from lightning_cohort import Problem
from lightning_cohort.cli import main
from lightning_cohort.methods import GRPO, SFT, CoRL
from lightning_cohort.run.metrics_file import read_metrics
from lightning_cohort.run.transcripts import read_episodes, read_turns
from lightning_cohort.tasks import Task, TeamTask, TextTask
from lightning_cohort.tasks.teams.meeting import Meeting, accuracy, discuss, poll
from tests import tiny
from tests.fake_runs import right, write_run
from tests.reports import page_data, run_with_replies, run_with_voters

# The last four repeat a question, with the other label.
VAL = [Problem(f"{n % 12} and {n % 12 * 7}?", str((n + n // 12) % 2)) for n in range(16)]
FAST = {"optimizer": {"lr": 0.1}}


class Checksum(Task):
    """An answer that any change to the reply may flip."""

    def extract(self, text, problem):
        return str(sum(map(ord, text)) % 2)

    extract_unfinished = extract


class Spoil(Callback):
    """Changes every policy's answers."""

    def on_train_batch_end(self, trainer, pl_module, *_):
        for name, weight in pl_module.cohort.stored_tensors().items():
            if "lora_B" in name:
                weight.data.normal_()


def problems_of(row):
    return [(k, x) for run in row["runs"] for k, own in run["shown"].items() for x in own]


def checked(data):
    """Each row of "What changed" with its gain, once it is seen to add up to the table's."""
    found, rows = {}, {row["name"]: row for row in data["changes"]}
    for header, *lines in (part["table"] for part in data["answer"] if "table" in part):
        for cells in (dict(zip(header, line, strict=True)) for line in lines):
            gained, lost = cells["problems that changed"]
            row = rows.pop(gained["row"])
            moves = [
                (k, x["sides"][1]["score"] - x["sides"][0]["score"]) for k, x in problems_of(row)
            ]
            counts = [sum(kind == link["show"] for kind, _ in moves) for link in (gained, lost)]
            assert [int(link["text"].split()[0]) for link in (gained, lost)] == counts
            assert all((kind in ("gained", "lost")) == bool(move) for kind, move in moves)
            net = counts[0] - counts[1] if row["is_graded"] else sum(move for _, move in moves)
            gain = net / len(moves)
            assert float(cells["gain, with its 95% interval"].split()[0]) == pytest.approx(
                gain, abs=6e-4
            )
            assert f"= {gain:+z.3f}," in row["text"]
            found[row["name"]] = row | {"gain": gain, "changed": sum(counts)}
    assert found and not rows
    return found


def assert_replies_give_the_scores(row, score_of):
    for _, problem in problems_of(row):
        for side in problem["sides"]:
            assert score_of(side) == pytest.approx(side["score"])


def first_is_right(side):
    return side["shown"][0][-1]["correct"]


def logged_gain(folder, key):
    values = [row[key] for row in read_metrics(folder / "metrics.csv").values() if key in row]
    return pytest.approx(values[-1] - values[0])


@pytest.mark.slow
@pytest.mark.parametrize("method", [CoRL(3), tiny.short_agon()], ids=["votes", "cascades"])
def test_each_team_is_listed_with_the_reply_that_was_scored(pair, tmp_path, method):
    options = {"method": method, "task": Checksum(), "data": {"train": VAL, "val": VAL}}
    options |= {"validation": {"samples": 3, "rollback": False}}
    tiny.fit(tmp_path, pair, trainer={"callbacks": [Spoil()]}, **options)
    rows = checked(page_data(tmp_path))
    assert [name.split()[0] for name in rows] == ["a", "b", *method.teams()]
    for name, row in rows.items():
        team = name.split()[0]
        assert row["changed"] and row["gain"] == logged_gain(tmp_path, f"val/{team}/accuracy")
        assert_replies_give_the_scores(row, first_is_right)
        assert sorted((x["question"], x["label"]) for _, x in problems_of(row)) == sorted(
            (problem.question, problem.answer) for problem in VAL
        )
        for side in (side for _, problem in problems_of(row) for side in problem["sides"]):
            thread = side["shown"][0]
            if team == "ensemble":
                assert (side["of"], thread[0]["wins"]) == (6, [team])
            else:
                assert ("+".join(turn["policy"] for turn in thread), side["of"]) == (team, 1)


@pytest.mark.slow
def test_each_set_of_a_later_validate_has_its_own_replies(llama, tmp_path):
    data = {"train": VAL, "val": VAL[:4]}
    options = {"method": GRPO(4), "task": Checksum(), "data": data}
    tiny.fit(tmp_path, {"a": llama}, validation={"rollback": False}, **options, **FAST)
    sets = {"one": VAL[:10], "two": VAL[6:]}
    for name, own in sets.items():
        lines = (json.dumps({"question": x.question, "answer": x.answer}) for x in own)
        (tmp_path / f"{name}.jsonl").write_text("\n".join(lines))
    named = json.dumps({name: {"source": str(tmp_path / f"{name}.jsonl")} for name in sets})
    command = ["validate", f"-c={tmp_path}/config.yaml", f"--data.benchmarks={named}"]
    command += ["--ckpt_path=last", "--compare=true"]
    main(command)
    main([*command, "--model.validation.average_samples=true", "--model.validation.samples=4"])
    rows = checked(page_data(tmp_path))
    for how in ("greedy", "sampled"):
        assert len(problems_of(rows.pop(f"a · Held out, 4 problems, {how}"))) == 4
    assert list(rows) == [
        f"a · {k}, 10 problems, {how}" for k in sets for how in ("greedy", "sampled")
    ]
    for name, row in rows.items():
        assert {x["question"] for _, x in problems_of(row)} == {x.question for x in sets[name[4:7]]}
        assert_replies_give_the_scores(
            row, lambda side: sum(count * ok for _, count, ok in side["tally"]) / side["of"]
        )
        is_sampled = name.endswith("sampled")
        assert row["words"]["lost"] == ("fell in accuracy" if is_sampled else "became wrong")
        assert ("by chance" in row["text"]) == is_sampled


class Guessing(TeamTask):
    extract = extract_unfinished = Checksum.extract

    def play_games(self, seatings, generate):
        meetings = [Meeting(each, [each.problem.question, "Hm"]) for each in seatings]
        discuss(meetings, generate, 1, "Talk")
        answers = poll(meetings, generate, "Answer")
        return [
            meeting.episode({"accuracy": accuracy(turns, meeting.seating.problem.answer)})
            for meeting, turns in zip(meetings, answers, strict=True)
        ]


@pytest.mark.slow
def test_a_problems_games_are_listed_together(roomy, tmp_path):
    options = {"method": GRPO(2), "task": Guessing(), "data": {"train": VAL, "val": VAL[:5]}}
    validation = {"samples": 2, "temperature": 1.0, "rollback": False}
    tiny.fit(tmp_path, {"a": roomy, "b": roomy}, validation=validation, **options, **FAST)
    rows = checked(page_data(tmp_path))
    assert len(rows) == 3
    for name, row in rows.items():
        team = name.split()[0]
        assert row["changed"] and row["gain"] == logged_gain(tmp_path, f"val/{team}/accuracy")
        assert_replies_give_the_scores(
            row, lambda side: fmean(t["correct"] for game in side["shown"] for t in game[2:])
        )
        assert {side["of"] for _, x in problems_of(row) for side in x["sides"]} == {2}


def first_code(completions, **_):
    return [ord(text[0]) % 7 if text else 0 for text in completions]


@pytest.mark.slow
def test_with_no_labels_nothing_is_called_right(llama, tmp_path):
    unlabeled = [Problem(problem.question) for problem in VAL]
    options = {"data": {"train": unlabeled, "val": unlabeled}, "validation": {"rollback": False}}
    tiny.fit(tmp_path, {"a": llama}, method=GRPO(4, reward_funcs=first_code), **options, **FAST)
    [row] = checked(page_data(tmp_path)).values()
    assert list(row["words"].values()) == ["rose in reward", "fell in reward", "did not change"]
    assert row["changed"] and row["gain"] == logged_gain(tmp_path, "val/a/reward")
    assert_replies_give_the_scores(row, lambda side: side["shown"][0][0]["reward"])


@pytest.mark.slow
def test_a_loss_that_falls_is_the_gain(llama, tmp_path):
    rows = [{"question": problem.question, "completion": "yes"} for problem in VAL[:4]]
    tiny.fit(
        tmp_path, {"a": llama}, method=SFT(), task=TextTask(), data={"train": rows, "val": rows}
    )
    data = page_data(tmp_path)
    [row] = checked(data).values()
    assert (row["words"]["gained"], row["runs"][0]["counts"]["gained"]) == ("fell in loss", 4)
    assert row["gain"] == logged_gain(tmp_path, "val/a/loss")
    assert row["text"].endswith("and not of the reply shown.")
    [turn] = data["runs"][0]["transcripts"]["train-000001"]["episodes"][0]["turns"]
    assert turn["demonstration"] and turn["reward"] is None


@pytest.mark.slow
def test_the_weights_that_were_kept_are_listed_and_not_the_best_or_the_undone(llama, tmp_path):
    def fit(name, val, rollback):
        options = {"task": Checksum(), "data": {"val": val}, "steps": 1}
        options |= {"validation": {"rollback": rollback}, "trainer": {"callbacks": [Spoil()]}}
        tiny.fit(tmp_path / name, {"a": llama}, **options)
        [row] = checked(page_data(tmp_path / name)).values()
        assert_replies_give_the_scores(row, first_is_right)
        return row["runs"][0]["counts"]

    fit("first", [Problem(f"{n}?", "0") for n in range(60)], False)
    turns = read_turns(tmp_path / "first/transcripts/val-000000.jsonl")
    all_right = [Problem(turn["question"], turn["answer"]) for turn in turns if turn["answer"]]
    assert fit("kept", all_right, False)["lost"] > 10
    assert fit("undone", all_right, True) == {
        "gained": 0,
        "lost": 0,
        "right": len(all_right),
        "wrong": 0,
    }
    assert (tmp_path / "undone/rollbacks.jsonl").exists()


def test_seeds_add_up_and_each_has_its_own_best_team(tmp_path):
    runs = [
        run_with_replies(tmp_path / str(seed), right(5, 10), after, seed=seed)
        for seed, after in enumerate([right(8, 10), right(6, 10)[::-1]])
    ]
    [row] = checked(page_data(*runs)).values()
    assert row["text"].startswith("Of 10 problems in each of 2 seeds, 8 became right and 4 became")
    assert_replies_give_the_scores(row, first_is_right)
    start = {"val/a+b": right(50), "val/b+a": right(60)}
    runs = [
        write_run(tmp_path / f"best{n}", start | better, start=start, seed=n, arm={"team": "best"})
        for n, better in enumerate([{"val/a+b": right(70)}, {"val/b+a": right(65)}])
    ]
    [row] = page_data(*runs)["changes"]
    assert [(x["team"], x["counts"]["gained"]) for x in row["runs"]] == [("a+b", 20), ("b+a", 5)]


def test_a_problem_that_lacks_a_score_counts_as_in_the_gain(tmp_path):
    run = run_with_replies(tmp_path, [None, 0.0, 1.0, 0.0], [1.0, 1.0, None, 0.0])
    [row] = checked(page_data(run)).values()
    assert [(k, x["problem"]) for k, x in problems_of(row)] == [("gained", "p1"), ("wrong", "p3")]


@pytest.mark.parametrize(("room", "kept"), [(0, 1), (52_000, 5)])
def test_a_small_page_counts_every_problem_and_shows_both_directions(tmp_path, room, kept):
    run_with_replies(tmp_path, right(10), [0.0] * 10 + right(80, 90), padding="x" * 800)
    [listed] = page_data(tmp_path, transcript_bytes=room)["changes"][0]["runs"]
    assert listed["counts"] == {"gained": 80, "lost": 10, "right": 0, "wrong": 10}
    assert [len(own) for own in listed["shown"].values()] == [kept, kept, 0, 0]
    assert listed["left_out"]["lost"] == [f"p{n}" for n in range(kept, 10)]


@pytest.mark.parametrize("fault", ["missing", "short", "other questions"])
def test_replies_that_are_not_the_scored_ones_are_never_shown(tmp_path, fault):
    run_with_replies(tmp_path, right(2, 4), right(3, 4))
    (tmp_path / "status.json").write_text('{"finished": false}')
    path = tmp_path / "transcripts/val-000002.jsonl"
    text = path.read_text()
    path.write_text(text.partition("\n")[2] if fault == "short" else text.replace("What", "Who"))
    if fault == "missing":
        path.unlink()
    [listed] = page_data(tmp_path)["changes"][0]["runs"]
    assert listed["counts"]["gained"] == 1
    assert not (listed["has_replies"] or any(listed["shown"].values()))


def test_the_last_releases_runs_add_up_too(tmp_path):
    with tarfile.open(Path(__file__).parents[2] / "release/ed11979.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    runs = [tmp_path / "runs" / name for name in ("co-rl", "agon", "cosir", "rewards")]
    rows = checked(page_data(*runs, *tmp_path.glob("runs/sweep/*/seed-*")))
    assert any(row["changed"] for row in rows.values())
    assert all(run["has_replies"] for row in rows.values() for run in row["runs"])
    message = read_episodes(runs[2] / "transcripts/train-000001.jsonl")[0]["turns"][0]
    assert message["demonstration"] and message["reward"] == pytest.approx(-0.01 + 0.145675 + 1)


@pytest.mark.parametrize(
    ("answers", "score", "shown", "is_tie"),
    [
        ([None, None, "0"], 1.0, "0", False),
        ([None, None, "7"], 0.0, "7", False),
        (["7", "0"], 1.0, "0", True),
        (["0", "7"], 0.0, "7", True),
        (["7", "7", "0", "0.0", "-0"], 1.0, "0", False),
    ],
)
def test_a_vote_with_no_marked_winner_agrees_with_its_score(
    tmp_path, answers, score, shown, is_tie
):
    run_with_voters(tmp_path, answers, score)
    [(_, problem)] = problems_of(page_data(tmp_path)["changes"][0])
    side = problem["sides"][1]
    assert (side["shown"][0][0]["answer"], side["is_tie"]) == (shown, is_tie)
