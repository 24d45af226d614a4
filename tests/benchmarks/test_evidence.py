"""benchmarks/methods: its smoke setting, its data and its remedies."""

import json
import os
from itertools import islice

import pytest
import transformers

from benchmarks.methods import games, sums
from benchmarks.methods.__main__ import main
from benchmarks.methods.experiments import EXPERIMENTS
from benchmarks.methods.remedies import SurerPeer, SurerPeerOrSelf
from lightning_cohort import CohortError, Episode, Problem, Turn
from lightning_cohort.tasks import MathTask
from tests.in_process import sweeps_in_process


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evidence")
    (folder / "results.md").write_text("Before\n<!-- agon -->\nold\n<!-- /agon -->\nAfter\n")
    with sweeps_in_process(), pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
        main(["--smoke", "--workers=1", f"--folder={folder}"])
    return folder


def test_the_smoke_setting_writes_every_table(folder):
    text = (folder / "results.md").read_text()
    for name, experiment in EXPERIMENTS.items():
        block = text.partition(f"<!-- {name} -->")[2].partition(f"<!-- /{name} -->")[0]
        assert all(f"| {arm} | " in block for arm in experiment.arms)
    assert text.startswith("Before\n<!-- agon -->") and "<!-- /agon -->\nAfter\n" in text
    assert "\nold\n" not in text
    with pytest.raises(CohortError, match="holds other models, or a smoke run"):
        main([f"--folder={folder}", "agon"])


def test_every_arm_trains_on_as_many_replies(folder):
    def replies(experiment, arm, policy=None):
        [path] = (folder / experiment / arm).glob("*/transcripts/train-*")
        turns = map(json.loads, path.read_bytes().splitlines())
        return sum(policy in (None, t["policy"]) and not t["demonstration"] for t in turns)

    for name, policy in {"pretrained": None, "small": "a", "weak": None, "agon": None}.items():
        assert len({replies(name, arm, policy) for arm in EXPERIMENTS[name].arms}) == 1
    assert replies("cosir", "cosir") == 8 * replies("cosir", "outcome") > 0  # Only the played ones


def test_lessons_are_right_and_hold_no_test_problem():
    def numbers(question):
        return tuple(sorted(map(int, question.rpartition("What is ")[2][:-1].split(" + "))))

    lessons = list(islice(sums.lessons("train", 0, backwards=True, drafts=True), 600))
    assert all(MathTask().grade(reply, str(sum(numbers(prompt)))) for prompt, reply in lessons)
    tested = {numbers(row["question"]) for row in sums.problems("test", 4, 500)}
    assert not tested & {numbers(prompt) for prompt, _ in lessons}


def test_the_players_tokenizer_gives_back_what_it_was_given(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "models/player")
    for _, reply in islice(games.lessons("train", 0), 100):
        assert tokenizer.decode(tokenizer.encode(reply)) == reply


@pytest.mark.parametrize(
    ("remedy", "sure"), [(SurerPeer, [0] * 4), (SurerPeerOrSelf, [1, 1, 1, 0])]
)
def test_only_a_surer_peer_teaches(remedy, sure):
    method, answers = remedy(4), {"sure": "1112", "unsure": "2213"}
    method.bind(list(answers), MathTask())
    episode = Episode(Problem(""), [Turn(k, answer=x) for k, v in answers.items() for x in v])
    method.score([episode])
    assert [turn.reward for turn in episode.turns] == [*sure, 0, 0, 1, 0]
