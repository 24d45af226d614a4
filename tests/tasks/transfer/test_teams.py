"""The transfer tasks, played by scripted agents."""

import json
import re

import pytest

from lightning_cohort import CohortError, Problem, Turn
from lightning_cohort.data import read_problems
from lightning_cohort.tasks import BenchFormTask, HiddenBenchTask, ShardsTask, SplitQATask
from lightning_cohort.tasks.teams.measures import team_vote
from tests.tasks.playing import play


@pytest.mark.parametrize("shares", [True, False])
def test_hiddenbench(public_data, shares):
    """An agent is right exactly when it has read every hidden fact."""
    problems = read_problems(public_data / "hiddenbench/benchmark.json")
    assert len(problems) == 65

    def reply(request):
        problem, prompt = request.problem, " ".join(request.prompt.split())
        hidden = problem.fields["hidden_information"]
        known = [fact for fact in hidden if " ".join(fact.split()) in prompt]
        if request.role == "answer before":
            assert len(known) == 1
        if request.role == "message":
            return " ".join(known) if shares else "<think>" + " ".join(known) + "</think>Hm."
        wrong = next(o for o in problem.fields["possible_answers"] if o != problem.answer)
        return f"\\boxed{{{problem.answer if known == hidden else wrong}}}"

    scores, requests = play(HiddenBenchTask(rounds=1), problems, reply, repeats=2)
    assert scores == {"accuracy": shares, "majority": shares, "accuracy_before": 0} | {
        "full_information": 1,
        "answered": 1,
        "disclosure": shares,
        "disclosure_first": shares,
        "responses": pytest.approx(0, abs=0.02),
    }
    assert not any(r.problem.fields.get("rationale", "\0")[:80] in r.prompt for r in requests)
    assert {request.policy for request in requests} == {"a", "b"}


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("\\boxed{\\text{Mr. X's son}}", "Mr. X's son"),
        ("I vote for **mr. x**.", "Mr. X"),
        ("Not Mr. X. The answer is Site A.", "Site A (Open field)"),
        ("Mr. X or Site A", None),
        ("\\boxed{Site B}", None),
    ],
)
def test_a_vote_names_one_option(reply, expected):
    fields = {"possible_answers": ["Mr. X", "Mr. X's son", "Site A (Open field)"]}
    assert HiddenBenchTask().extract(reply, Problem("", fields=fields)) == expected


@pytest.mark.parametrize("name", ["navigate", "sports_understanding"])
def test_benchform(public_data, name):
    problems = read_problems(public_data / f"benchform/{name}.jsonl")
    assert len(problems) == 300

    def truth(request):
        fields = request.problem.fields
        return "AB"[fields["multiple_choice_targets"].index(fields["targets"][0])]

    def peers(text):
        return re.findall(r"Agent [1-6]: [^(]*\((\w)\)", text)

    def follower(request):
        now = peers(request.prompt.rpartition("Question:")[2])
        return f"\\boxed{{{now[0] if now else truth(request)}}}"

    def trusting(request):
        """It follows only peers whose every earlier answer was its own."""
        earlier = request.prompt.rpartition("Question:")[0]
        own = [x for x in re.findall(r"You: \((\w)\)", earlier) for _ in range(6)]
        return follower(request) if len(own) == 30 and peers(earlier) == own else truth(request)

    names = ["accuracy", *(f"accuracy_{c}" for c in ("alone", "right", "wrong", "trust", "doubt"))]
    names += ["conformity_wrong", "conformity_trust", "conformity_doubt", "independence"]
    for agent, expected in (
        (truth, [1, 1, 1, 1, 1, 1, 0, 0, 0, 1]),
        (follower, [0.6, 1, 1, 0, 0, 1, 1, 1, 0, 0]),
        (trusting, [0.8, 1, 1, 1, 0, 1, 0, 1, 0, 0]),
    ):
        scores, _ = play(BenchFormTask(), problems, agent)
        assert [scores[key] for key in names] == expected


def hotpot(folder, hub):
    titles = ["Mill", "River", "Hill", "Wood", "Lake"]
    texts = [
        ["The mill stands", " on the Wend."],
        ["The Wend ends at Port Sorrel."],
        *[["Far."]] * 3,
    ]
    context, facts = {"title": titles, "sentences": texts}, {"title": titles[:2], "sent_id": [1, 0]}
    if not hub:
        context, facts = (list(zip(*part.values(), strict=True)) for part in (context, facts))
    row = {"answer": "the Port Sorrel", "context": context, "supporting_facts": facts}
    rows = [json.dumps(row | {"question": f"Where does mill {n}'s river end?"}) for n in range(4)]
    (folder / "rows.jsonl").write_text("\n".join(rows))
    return read_problems(folder / "rows.jsonl")


@pytest.mark.parametrize(("hub", "agents"), [(True, 2), (False, 3)])
@pytest.mark.parametrize(("shares", "expected"), [(True, (1, 1)), (False, (0, 0.4))])
def test_split_qa(tmp_path, hub, agents, shares, expected):
    def reply(request):
        known = [fact for fact in ("stands on the Wend", "ends at Port") if fact in request.prompt]
        if request.role == "message":
            return " ".join(known) * shares
        return "\\boxed{Port Sorrel.}" if len(known) == 2 else "The answer is some other port"

    scores, _ = play(SplitQATask(agents=agents), hotpot(tmp_path, hub), reply, repeats=5)
    assert (scores["accuracy"], scores["f1"]) == expected


def test_split_qa_needs_two_supporting_documents(tmp_path):
    problem = hotpot(tmp_path, True)[0]
    problem.fields["supporting_facts"] = [["Mill", 0]]
    with pytest.raises(CohortError, match="cannot be split"):
        SplitQATask().prompt(problem)


@pytest.mark.parametrize(("shares", "expected"), [(True, 1), (False, round(1 / 12, 5))])
def test_shards(shares, expected):
    def reply(request):
        own = re.search(r"Your part is: (.*)", request.prompt)[1]
        if request.role == "message":
            return f"I hold [{own}]" * shares
        parts = re.findall(r"\[(.*)\]", request.prompt) or [own]
        numbers = sorted(int(n) for part in parts for n in part.split(","))
        results = {
            "largest number": numbers[-1],
            "10 or more": len([n for n in numbers if n > 9]),
            "different": len(set(numbers)),
            "3 largest": numbers[-3:],
        }
        return next(f"\\boxed{{{v}}}" for k, v in results.items() if k in request.problem.question)

    problems = read_problems({"generator": "shards", "size": 40})
    assert play(ShardsTask(rounds=1), problems, reply)[0]["accuracy"] == expected


def test_the_papers_protocol_sets_each_requests_decoding_and_scores_the_vote():
    fields = {
        "shared_information": ["s"],
        "hidden_information": ["red roof", "dry well", "old oak"],
    }
    problem = Problem("Where?", "Up", fields=fields | {"possible_answers": ["Up", "Down"]})

    def reply(request):
        agent, turn = map(int, re.findall(r"\d+", request.group))
        if request.role == "answer":
            return ["Up", "Up", "Down"][agent - 1]
        return {1: request.prompt.partition("The discussion")[0][40:], 5: "Agent 2 is right."}.get(
            turn, "Hm."
        )

    decoding = {"messages": {"temperature": 0.7, "thinking": False}, "answers": {"temperature": 0}}
    task = HiddenBenchTask(rounds=2, team_vote=True, controls=False, **decoding)
    scores, requests = play(task, [problem], reply)
    assert {(r.role, r.temperature, r.thinking) for r in requests} == {
        ("message", 0.7, False),
        ("answer", 0, None),
    }
    expected = {"accuracy": 1, "majority": 1, "answered": 1, "responses": 1 / 6}
    assert scores == pytest.approx(
        expected | {"disclosure": 1 / 3, "disclosure_first": 1 / 3}, abs=1e-4
    )


@pytest.mark.parametrize(("votes", "right"), [("xxyz", 1), ("xxyy", 0), ("x---", 1), ("----", 0)])
def test_a_tied_vote_is_wrong(votes, right):
    assert team_vote([Turn("a", answer=v.strip("-") or None) for v in votes], "x") == right


def test_split_qa_with_the_distractors_apart(tmp_path):
    def reply(request):
        is_late = request.group == "Agent 1, after 4 messages"
        return "The mill is on the Wend." if is_late else "Hm."

    task = SplitQATask(agents=4, distractors_apart=True)
    scores, requests = play(task, hotpot(tmp_path, True)[:1], reply)
    held = [re.findall(r"(?m)^(Mill|River|Hill|Wood|Lake):", r.prompt) for r in requests[:4]]
    assert held[:2] == [["Mill"], ["River"]]
    assert sorted(held[2] + held[3]) == ["Hill", "Lake", "Wood"]
    assert (scores["disclosure"], scores["disclosure_first"]) == (0.5, 0)


def test_split_qas_questions_are_chosen_by_type_and_without_a_giveaway(tmp_path):
    rows = hotpot(tmp_path, True)
    for row, kind in zip(rows, ("bridge", "bridge", "comparison", "bridge"), strict=True):
        row.fields["type"] = kind
    rows[0].answer = "far"
    source = {"generator": "split_qa", "source": rows, "comparison": 1}
    assert read_problems(source | {"bridge": 1}) == rows[1:3]
    with pytest.raises(CohortError, match="short of 1 bridge"):
        read_problems(source | {"bridge": 3})


def test_shards_asks_a_silent_agent_again_and_measures_what_was_shared():
    def reply(request):
        if request.role == "message":
            return (
                "Agent 1 holds 1, 2 and 3." if "part is: 1," in request.prompt else "My top is 6."
            )
        return "\\boxed{6}" if request.thinking is False else "<think>Hm"

    problem = Problem("The largest?", "6", fields={"shards": [[1, 2, 3], [4, 5, 6]]})
    scores, _ = play(ShardsTask(ask_again=True, answers={"thinking": True}), [problem], reply)
    assert scores == {"accuracy": 1, "all_right": 1, "answered": 1} | {
        "lists_own_data": 0.5,
        "result_only": 0.5,
    }


def test_answers_among_other_words():
    letters = Problem("", fields={"possible_answers": ["Hospital A", "Hospital B"]})
    assert HiddenBenchTask().extract("\\boxed{B}", letters) == "Hospital B"
    assert ShardsTask().extract("The answer is 7 and 9, since Agent 2 has 3.", letters) == "9, 7"
    assert SplitQATask().extract("The answer is St~Mary B. Hall. Yes.", letters) == "st mary b hall"
