"""SplitQATask's plain layout, its sentences, and the generated problems and lessons."""

import json
import re

import numpy as np
import pytest

from lightning_cohort import CohortError, Problem, Turn
from lightning_cohort.data import read_problems
from lightning_cohort.methods import Agon
from lightning_cohort.tasks import MathTask, RatingTableTask, Seating, SplitQATask
from lightning_cohort.tasks.documents import Source, sentences_in
from lightning_cohort.tasks.documents.sentences import unwrapped
from lightning_cohort.tasks.rating import Game
from lightning_cohort.toolkit import parsed_cell
from tests import tiny

HANDS = [["One is here. So is two.", "Three."], ["Four."]]


def briefings(agents=2, **fields):
    problem = Problem("Which?", "x", fields=fields)
    return SplitQATask(agents=agents).opening(Seating(problem, ["a"])).briefings


def test_each_agent_is_told_its_own_documents_alone_in_any_plain_layout():
    first, second = expected = briefings(documents=HANDS)
    assert "One is here. So is two.\n\nThree.\n\n" in first and "Four" not in first
    assert "Four." in second and "Three" not in second
    assert briefings(documents=json.dumps(HANDS)) == expected
    assert briefings(documents=[HANDS[0], "Four."]) == expected
    assert briefings(documents_2="Four.", documents_1=json.dumps(HANDS[0])) == expected
    assert briefings(documents_2="Four.", documents_1=repr(HANDS[0])) == expected
    assert briefings(documents_2="Four.", documents_1=str(np.array(HANDS[0]))) == expected
    nested = np.array([np.array(hand, dtype=object) for hand in HANDS], dtype=object)
    assert briefings(documents=str(nested)) == expected
    titled = briefings(documents=[{"title": "T", "text": "One."}, "Four."])
    assert "T: One." in titled[0]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "needs a column documents"),
        ({"documents": "One text."}, "needs a column documents"),
        ({"documents": ["a", "b", "c"]}, "for 3 agent.*set the task's `agents`"),
        ({"documents_1": "One.", "documents_2": " "}, "no document for Agent 2"),
        ({"documents": HANDS, "supporting_facts": ["Five."]}, "'Five.' is in no document"),
        ({"documents": [[1], "b"]}, "it has the document 1"),
    ],
)
def test_a_row_that_cannot_be_dealt_is_refused(fields, message):
    with pytest.raises(CohortError, match=message):
        briefings(**fields)


@pytest.mark.parametrize(
    "expected",
    [
        ["John F. Kennedy met Dr. Who in the U.S. state of Ohio.", "It cost 1.5 m.", "Why?"],
        ['He said "Go."', "She went"],
        ["- one", "- two"],
        ["1. One is here.", "2. So is two."],
        ["他在北京。", "她在上海。"],
    ],
)
def test_sentences(expected):
    text = ("\n" if expected[0][0] == "-" else " ").join(expected)
    assert [text[start:end] for _, start, end in sentences_in(f"{text}\n")] == expected


@pytest.mark.parametrize(
    ("said", "number", "support"),
    [
        ("Ed Wood was born in Poughkeepsie in 1924.", 0, 1),
        ("Ed Wood made cheap films.", 1, 1),
        ("Reportedly Ed Wood made cheap films.", 1, 5 / 6),
        ("Ed Wood.", None, 0),
        ("The answer is Poughkeepsie.", None, 0),
    ],
)
def test_a_sentence_is_matched_to_the_one_that_it_restates(said, number, support):
    texts = ["He was born in Poughkeepsie in 1924.", "He made cheap films."]
    sources = [Source("Ed Wood", text) for text in texts]
    [sentence] = sentences_in(said)
    expected = None if number is None else sources[number]
    assert sentence.source_among(sources) == (expected, pytest.approx(support))


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\x85"])
@pytest.mark.parametrize(
    "sentences",
    [
        ["The firm that Mira works for, the\nCorvex Group, is \nbased in\nLisbon.", "No."],
        ["Mira is at Corvex.", "Its seat\nis in Lisbon. ", "mira is there", "tom is not"],
        ["Staff", "mira works at corvex", "tom works at helix"],
        ["Staff", "mira works at corvex", "anna lives in St. Louis"],
        ['Mira said "I work at Corvex."', "eBay is in San Jose.[1]", "van Dijk is not."],
        ["Staff:", "mira works at corvex", "tom works at helix."],
        ["Galaxy is made by Samsung", "eBay is based in San Jose"],
        ["Mira works at Corvex,", "Tom works at Helix,", "Anna works at Zenith."],
        ["Mira is logged in", "Tom is on leave"],
        ["Staff", "o Mira works at Corvex.", "+ Tom is logged in", "+ Anna is not."],
        ["Mira Voss works at Corvex Industries in Lisbon", "Tom Reed works for Nordwind Inc."],
        ["Staff", "name: Mira", "a) one", "| Tom | Helix |", "# Notes", "none were kept."],
        ["It employs about\nforty people.[1]", "Page 3"],
        ["Mira Voss works at Corvex", "Anna Berg works at Helix"],
        ["mira works at corvex", "anna works at helix"],
        [f"{name} has worked at the Lisbon office of Corvex for years" for name in ("Mira", "Tom")],
        ["Name: Mira Voss", "Employer: Corvex", "She is in Lisbon."],
        ["These are the people who have worked at Corvex", "- Mira.", "- Tom."],
        ["Corvex is\nin Lisbon.", "", "Mira works there", "Tom does not"],
    ],
)
def test_wrapped_prose_is_joined_and_a_fact_a_line_is_not(sentences, newline):
    expected = [" ".join(sentence.split()) for sentence in sentences if sentence]
    text = "\n".join(sentences).replace("\n", newline)
    fields = {"documents": [text, "Four."], "supporting_facts": expected[:1]}
    game = SplitQATask().opening(Seating(Problem("Which?", "x", fields=fields), ["a"]))
    assert [" ".join(source.text.split()) for source in game.hands[0][0].sources] == expected
    assert game.private == [expected[:1], []]


def test_a_break_that_is_kept_does_not_cut_the_later_sentences():
    text = "It makes:\npumps. The firm was\nfounded in Lisbon. It is\nsmall."
    assert unwrapped(text) == "It makes:\npumps. The firm was founded in Lisbon. It is small."


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("[list(['a']) list(['b', 'c'])]", [["a"], ["b", "c"]]),
        ("[12] # of staff is 40", "[12] # of staff is 40"),
        ("[1] 2", "[1] 2"),
    ],
)
def test_a_cell_is_a_list_only_if_all_of_it_is(cell, value):
    assert parsed_cell(cell) == value


def test_a_text_context_is_not_shown_to_every_agent(tmp_path):
    context = [["A", ["Mira works at Corvex."]], ["B", ["Corvex is in Lisbon."]]]
    row = {"question": "Where?", "answer": "A", "context": json.dumps(context)}
    row["supporting_facts"] = "[['A', 0], ['B', 0]]"
    (path := tmp_path / "rows.jsonl").write_text(json.dumps(row))
    task, [folded] = SplitQATask(), read_problems(str(path))
    with pytest.raises(CohortError, match="'context' would open the question"):
        task.prompt(folded)
    [problem] = read_problems({"path": str(path), "columns": {"question": "question"}})
    told = task.opening(Seating(problem, ["a"])).briefings
    assert sorted(("Mira" in text, "Lisbon" in text) for text in told) == [(0, 1), (1, 0)]
    assert task.label(problem) == task.extract("\\boxed{A}", problem) == "a"


def generated(name, split="train", **options):
    return read_problems({"generator": name, "split": split, "size": 60} | options)


def test_a_two_hop_question_needs_a_fact_of_each_agents_and_no_split_shares_its_chain():
    chains = []
    for split in ("train", "test"):
        for problem in generated("two_hop", split):
            first, second = problem.fields["documents"]
            [hop] = [fact for fact in first if fact.split()[0] in problem.question]
            [last] = [fact for fact in second if fact.split()[0] == hop.split()[-1][:-1]]
            assert last.endswith(f" {problem.answer}.") and problem.answer not in " ".join(first)
            assert problem.fields["supporting_facts"] == [hop, last]
            chains.append((split, hop, last))
    assert len({chain[1:] for chain in chains}) == len({*chains})


def test_a_two_hop_lesson_states_an_own_fact_or_an_answer_that_it_was_given():
    for lesson in generated("two_hop_lessons"):
        reply = lesson.fields["completion"]
        assert ("\\boxed" in reply) == ("in private" in lesson.question)
        assert reply.removeprefix("\\boxed{").rstrip("}") in lesson.question


def test_a_rating_lessons_totals_are_those_of_the_ratings_in_its_prompt():
    parser, answers = RatingTableTask.parser, 0
    for lesson in generated("rating_lessons", options=3, attributes=2, agents=2, turns=2):
        if "In private" not in lesson.question:
            continue
        names = re.search(r"are (\w+), (\w+) and (\w+)\..* on (\w+) and (\w+)\.", lesson.question)
        game = Game(names.groups()[:3], names.groups()[3:], ((0, 0),) * 3, ((), ()), 2)
        told = lesson.question.partition("You are Agent")[2].partition("The discussion is over")[0]
        totals = game.totals({s.cell: s.value for s in parser.message(told, game).statements})
        verdict = parser.answer(lesson.fields["completion"], game)
        assert [verdict.totals[option].value for option in range(3)] == totals
        assert totals[verdict.choice.value] == max(totals)
        answers += 1
    assert answers > 40


def test_a_check_of_a_long_sum_has_agons_prompt_and_judges_the_draft():
    task, verdicts = MathTask(instruction=""), set()
    for problem in generated("long_sums", checks=0.5):
        numbers = [*map(int, re.findall(r"\d+", problem.question.rpartition("What is")[2]))]
        task.read(reply := Turn("", problem.fields["completion"]), problem)
        assert reply.answer == problem.answer == str(sum(numbers))
        is_right = f"= {sum(numbers[:2])}," in problem.question
        verdict = ("ok" if is_right else "no") if problem.question.startswith("Draft") else None
        assert re.findall("ok|no", reply.text) == [verdict] * bool(verdict)
        verdicts.add(verdict)
        if is_right:
            plain = Problem(problem.question.rpartition("\n")[2])
            method = Agon(2, challenge_prompt="Draft: {summary}\n\n{problem}")
            method.bind(["a", "b"], task)
            draft = reply.text.replace(" ok", "")
            method.rollout([plain], generate := tiny.scripted_generate(task, lambda *_, x=draft: x))
            assert generate.requests[-1].prompt == problem.question
    assert verdicts == {"ok", "no", None}
