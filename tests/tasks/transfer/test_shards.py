"""SILO-BENCH's kinds and files."""

import json
import re

import numpy as np
import pytest

from lightning_cohort import CohortError, Problem
from lightning_cohort.data import read_problems
from lightning_cohort.tasks import ShardsTask
from tests.tasks.playing import play

PROBLEMS = read_problems({"generator": "shards", "size": 100, "agents": 4, "kinds": "all"})


def solve(question, items):
    numbers = np.array([int(item) for item in items if item.isdigit()] or [0])
    results = {
        "largest number": numbers.max(),
        "10 or more": (numbers > 9).sum(),
        "different": len({*items}),
        "3 largest": np.sort(numbers)[-3:],
        "plum": items.count("plum"),
        "most often": f"\\text{{{max(items, key=items.count)}}}",
        "error": "Yes" if "error" in items else "False",
        "XOR": np.bitwise_xor.reduce(numbers),
        "mean": f"{numbers.mean():.2f}",
        "deviation": f"{numbers.std():.2f}",
    }
    return next(f"\\boxed{{{value}}}" for key, value in results.items() if key in question)


@pytest.mark.parametrize("shares", [True, False])
def test_the_ten_kinds_need_all_the_shards(shares):
    def reply(request):
        own = re.search(r"Your part is: (.*)", request.prompt)[1]
        if request.role == "message":
            return f"I hold [{own}]" * shares
        parts = re.findall(r"\[(.*)\]", request.prompt) or [own]
        return solve(request.problem.question, ", ".join(parts).split(", "))

    by_kind = {
        p.fields["kind"]: play(ShardsTask(rounds=1), PROBLEMS[n::10], reply)[0]
        for n, p in enumerate(PROBLEMS[:10])
    }
    assert {scores["lists_own_data"] for scores in by_kind.values()} == {shares}
    right = {kind: scores["accuracy"] for kind, scores in by_kind.items()}
    if shares:
        assert list(right.values()) == [1] * 10
    else:
        assert right.pop("vote") <= 0.5
        assert {k: v for k, v in right.items() if v} == {"maximum": 0.25, "any": 0.625}


def case(folder, name, shards, outputs):
    agents = [
        {"agent_id": n, "user_prompt": f"Agent {n} holds {shard}.", "input_shard": shard}
        | {"expected_output": output}
        for n, (shard, output) in enumerate(zip(shards, outputs, strict=True))
    ]
    row = {"case_id": name, "case_name": "Test", "task_description": "", "agent_configs": agents}
    (folder / f"{name}_n{len(shards)}.json").write_text(json.dumps(row, indent=2))
    return {"generator": "silo_bench", "path": str(folder)}


@pytest.mark.parametrize(
    ("expected", "right", "wrong"),
    [
        (-990, "\N{MINUS SIGN}990", "990"),
        ([], "[]", "[0]"),
        (True, "\\text{yes}", "no"),
        (50.1, "50.10", "50.11"),
        (2e-06, "0.000002", "0"),
        ("Candidate_A", "\\text{Candidate\\_A}", "Candidate_B"),
        ([[1, 2.0], [30, 4]], "\\left[[1,2], [30,4]\\right]", "[[2, 1], [30, 4]]"),
        ({"max": 3, "min": 1}, '\\{"min": 1, "max": 3\\}', '\\{"min": 3, "max": 1\\}'),
    ],
)
def test_a_files_results_are_compared_by_value(tmp_path, expected, right, wrong):
    problems = read_problems(case(tmp_path, "I-01", [[1], [2]], [expected] * 2))
    scores, _ = play(
        ShardsTask(), problems, lambda r: f"\\boxed{{{right if r.policy == 'a' else wrong}}}"
    )
    assert (scores["accuracy"], scores["all_right"], scores["answered"]) == (0.5, 0, 1)


def test_a_files_agents_keep_their_order_their_numbers_and_their_own_results(tmp_path):
    case(tmp_path, "II-11", [[1]] * 3, [[1], [2], [3]])
    source = case(tmp_path, "II-11", [[1, 2], [3, 4]], [[1, 3], [6, 10]])

    def reply(request):
        return "\\boxed{1, 3}" if request.prompt.startswith("Agent 0 holds") else "\\boxed{6, 10}"

    problems = read_problems(source | {"agents": 2})
    scores, requests = play(ShardsTask(rounds=1), problems, reply, repeats=4)
    assert scores["all_right"] == 1 and "so far:\nAgent 0: \\boxed{1, 3}" in requests[-1].prompt
    (tmp_path / "x_n2.json").write_text('{"case_id": "x"}')
    with pytest.raises(CohortError, match=r"x_n2\.json is not a case of SILO-BENCH"):
        read_problems(source)


@pytest.mark.parametrize(
    ("kind", "reply", "answer"),
    [
        ("mean", "\\boxed{\\bar{x} = \\frac{185}{16} \\approx 11.56}", "11.56"),
        ("mean", "The answer is approximately 11.50.", "11.5"),
        ("deviation", "\\boxed{3.1 or 3.2}", None),
        ("vote", "The answer is Elm, with 6 votes.", "elm"),
        ("vote", "\\boxed{Elm or Yew}", None),
        ("any", "The answer is no, it does not occur.", "false"),
        ("any", "\\boxed{yes or no}", None),
    ],
)
def test_one_result_is_read_among_other_words(kind, reply, answer):
    assert ShardsTask().extract(reply, Problem("?", fields={"kind": kind})) == answer
