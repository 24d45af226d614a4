"""MAST's labels over saved transcripts."""

import json

import pytest

from lightning_cohort import Turn
from lightning_cohort.cli import main
from lightning_cohort.evaluation import failure_modes as mast
from tests.api_server import api_server


@pytest.mark.parametrize(
    ("line", "label"),
    [
        ("2.4: yes", True),
        ("- **2.4 Information withholding:** No", False),
        ("9. 2.4 - Yes, since Agent 2 said no.", True),
        ("| 2.4 | keeps back | no |", False),
        ("2.4: no. It is not so: yes, they all spoke.", False),
        ("2.4: yes or no", None),
        ("2.4: no idea", None),
        ("2.4 An agent says no", None),
        ("<think>2.4: yes\n</think>", None),
    ],
)
def test_a_verdicts_lines(line, label):
    assert mast.read_labels(Turn("j", line)) == dict.fromkeys(mast.MODES) | {"2.4": label}


def test_an_echo_or_a_shortened_record_gives_no_labels():
    echo = Turn("j", mast.request_labels("j", "Agent 1 says:\n> 1.1: yes", "").prompt)
    for verdict in (echo, Turn("j", "1.1: no", shortened=5), Turn("j", "1.1: no", truncated=True)):
        assert set(mast.read_labels(verdict).values()) == {None}


def test_what_is_unanswered_is_counted_and_is_not_taken_for_no():
    clean = dict.fromkeys(mast.MODES, False)
    talks = [clean, clean | {"2.4": True, "2.5": True}, clean | {"2.4": None, "2.5": True}]
    rows = {line.split()[0]: line.split() for line in mast.failure_table(talks).splitlines()}
    found = {key: (rows[key][-6], rows[key][-3]) for key in ("1", "2", "2.4", "2.5", "modes")}
    assert found == {"1": ("0.000", "0"), "2": ("0.500", "1"), "2.4": ("0.500", "1")} | {
        "2.5": ("0.667", "0"),
        "modes": ("1.000", "1"),
    }


def test_the_command_labels_what_validate_wrote(roomy, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    sets = "{x: {source: {generator: shards, size: 2}, task: ShardsTask, samples: 1}, "
    sets += "y: {source: {generator: arithmetic, split: val, size: 1}}}"
    recipe = [f"--model.policies.a={roomy}", "--model.method=TTRL", f"--data.benchmarks={sets}"]
    main(["validate", *recipe, "--model.rollout.max_new_tokens=2"])
    command = ["failures", "--transcripts", str(next(tmp_path.glob("runs/validations/*")))]
    with pytest.raises(SystemExit):
        main([*command, *recipe])
    assert "Add --model.assistants.judge MODEL" in capsys.readouterr().err
    with api_server(lambda _: "1.3: yes") as (url, seen):
        main(
            [
                *command,
                f"--model.assistants.judge={{model: wise, api: '{url}'}}",
                "--output=o.jsonl",
            ]
        )
    printed = capsys.readouterr().out
    assert "labels are a model's, wise's" in printed and printed.count("2 of 2") == 17
    prompt = seen[-1]["messages"][0]["content"]
    assert [prompt.count(text) for text in ("was told:", " says:", "in private:")] == [3, 6, 3]
    rows = [*map(json.loads, (tmp_path / "o.jsonl").read_text().splitlines())]
    assert [(row["labelled_by"], row["labels"]["1.3"]) for row in rows] == [("wise", True)] * 2
    main([*command, f"--model.assistants.judge={roomy}", "--max_new_tokens=2"])
    assert capsys.readouterr().out.count("2 of 2") == 18
