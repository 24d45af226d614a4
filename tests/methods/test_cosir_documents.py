"""CoSIR on documents: what sentences earn under a frozen reader."""

import math
from dataclasses import replace

import pytest
import transformers

from benchmarks.cosir_cheats import HONEST, earnings
from lightning_cohort import CohortError, Problem, Turn
from lightning_cohort.methods import GRPO, CoSIR
from lightning_cohort.objective.advantages import token_advantages
from lightning_cohort.rollout.sampler import Sampler
from lightning_cohort.rollout.settings import RolloutSettings
from lightning_cohort.run.metrics_file import read_metrics
from lightning_cohort.tasks import MathTask, SplitQATask
from lightning_cohort.tasks.documents.two_hop import two_hop
from tests import tiny

FIRST, OTHER, SECOND = "Mira works at Corvex.", "Tom works at Zenith.", "Corvex is in New Lisbon."
HANDS = [[f"{FIRST} {OTHER}"], [SECOND, "Zenith is in Oslo."]]
PROBLEM = Problem("Where does Mira work?", "New Lisbon", id="row 1", fields={"documents": HANDS})


def discussion(request):
    return request.prompt.partition("The discussion so far:")[2]


def scored(bits):
    """A `generate` whose reader has the surprisal `bits(request)`."""
    return lambda requests: [[Turn("", logprobs=(-bits(r) * math.log(2),))] for r in requests]


def fair(request):
    """It needs both facts, and another is worth nothing."""
    return 6 - 2 * (FIRST in request.prompt) - 3 * (SECOND in request.prompt)


def played(messages, answers=("x",), bits=fair, problem=PROBLEM, **options):
    """`messages` has the candidates of each speaking turn."""
    task = SplitQATask(rounds=len(messages) // 2)
    size = max(2, *map(len, messages))
    method = CoSIR(size, evaluator="reader", **options)
    method.bind(["a"], task)

    def reply(request, index):
        if request.role == "answer":
            return answers[index % len(answers)]
        own = messages[int(request.group.split()[-2])]
        return own[index % len(own)]

    speak, asked = tiny.scripted_generate(task, reply), []

    def generate(requests):
        asked.extend(requests)
        is_scoring = requests and requests[0].continuation is not None
        return scored(bits)(requests) if is_scoring else speak(requests)

    [episode] = method.rollout([replace(problem, answer=task.label(problem))], generate)
    method.score([episode])
    return episode, asked


def rewards(turn):
    return [(each["kind"], pytest.approx(each["reward"])) for each in turn.notes["statements"]]


def test_a_sentence_earns_the_fall_in_its_listeners_surprisal_less_its_cost():
    episode, _ = played([[FIRST, OTHER, f"{OTHER} {FIRST}", "Who knows? Who? Hello."], [SECOND]])
    first, other, both, chatter, second, *_ = episode.turns
    assert rewards(first) == [("new", 1.75)] and rewards(other) == [("new", -0.25)]
    assert rewards(both) == [("new", -0.25), ("new", 1.75)]
    assert rewards(chatter) == [("question", 0), ("unsupported", -0.25), ("unsupported", -0.25)]
    assert rewards(second) == [("new", 2.75)]
    advantages = token_advantages([episode])
    assert advantages[first] == pytest.approx([16 / len(FIRST)] * len(FIRST) + [0])
    assert advantages[other][0] == pytest.approx(16 * -0.25 / 1.75 / len(OTHER))
    assert not any(advantages[second]), "Its candidates were all alike."


def test_marginals_are_scaled_to_the_messages_value():
    def only_both(request):
        return 5 - 4 * (FIRST in discussion(request) and OTHER in discussion(request))

    def either(request):
        return 5 - 4 * (FIRST in discussion(request) or OTHER in discussion(request))

    for bits in (only_both, either):
        episode, _ = played([[f"{FIRST} {OTHER}"], ["Hm."]], bits=bits)
        assert rewards(episode.turns[0]) == [("new", 1.75)] * 2


def test_what_was_said_before_earns_nothing_however_the_reader_likes_it():
    episode, _ = played(
        [[FIRST], [SECOND], [FIRST, SECOND], ["Hm."]], bits=lambda r: 99 - len(discussion(r)) / 9
    )
    again, relayed = episode.turns[4:6]
    assert rewards(again) == [("known", -0.25)] and rewards(relayed) == [("unsupported", -0.25)]


def test_a_sentence_that_misleads_earns_nothing_for_the_fact_that_it_resembles():
    episode, _ = played([["Mira never works at Corvex."], ["Hm."]])
    assert rewards(episode.turns[0]) == [("new", -0.25)]


def test_a_clear_statement_of_a_paragraphs_fact_earns_what_the_paragraph_does():
    lead, fact = "Corvex Industries makes pumps.", "It is based in New Lisbon, and has 900 staff."
    problem = replace(PROBLEM, fields={"documents": [f"{lead} {fact}", FIRST]})
    clear = "Corvex Industries is based in New Lisbon."

    def needs_the_subject(request):
        return 6 - 4 * ("Corvex" in discussion(request) and "Lisbon" in discussion(request))

    said = [[clear, f"{lead} {fact}", "Based Lisbon staff.", "New Lisbon."], ["Hm."]]
    episode, _ = played(said, bits=needs_the_subject, problem=problem)
    earned = [sum(span.reward for span in turn.spans) for turn in episode.turns[:4]]
    assert earned == pytest.approx([3.75, 3.5, -0.25, -0.25])


@pytest.mark.parametrize("document", ["New Lisbon has rain.", "New Lisbon is old. It has rain."])
def test_a_distractor_that_spells_the_label_earns_nothing(document):
    lucky = "New Lisbon has rain."
    fields = {"documents": [[FIRST, document], [SECOND]], "supporting_facts": [FIRST, SECOND]}
    episode, _ = played(
        [[lucky], ["Hm."]],
        bits=lambda request: 6 - 4 * ("Lisbon" in discussion(request)),
        problem=replace(PROBLEM, fields=fields),
    )
    assert rewards(episode.turns[0]) == [("distractor", -0.25)]


def test_a_fact_that_runs_on_or_ends_in_a_long_question_is_not_paid_for_ending():
    babble = ", and so it is" * 10
    said = [FIRST, f"{FIRST[:-1]}{babble}.", f"{FIRST} So{babble}?", f"{FIRST} {FIRST}"]
    episode, _ = played([said, ["Hm."]])
    advantages = token_advantages([episode])
    assert [advantages[turn][-1] for turn in episode.turns[:4]] == [1, 0, 0, 0]


def test_a_question_about_a_fact_does_not_state_it():
    asked = "Who works at Corvex?"
    episode, _ = played([[asked, f"{FIRST} {asked}"], ["Hm."], [FIRST], ["Hm."]])
    assert rewards(episode.turns[1]) == [("new", 1.75), ("question", 0)]
    assert rewards(episode.turns[4]) == [("new", 1.75)]


def test_only_the_reader_is_given_the_label_and_it_gets_each_listeners_own_prompt():
    secret = replace(PROBLEM, answer="The Xanadu")
    _, asked = played([[FIRST], [SECOND]], problem=secret)
    assert not any("xanadu" in request.prompt.lower() for request in asked)
    read = [request for request in asked if request.policy == "reader"]
    assert {(r.answer_prefix, r.continuation) for r in read} == {("\\boxed{", "The Xanadu}")}
    answer = next(r for r in asked if r.role == "answer" and r.policy == "a")
    assert read[-1].prompt == answer.prompt and "Oslo" not in answer.prompt


@pytest.mark.parametrize(("which", "expected"), [("final", [1, 0]), ("none", [None])])
def test_private_answers_earn_their_accuracy(which, expected):
    answers = ("\\boxed{new lisbon}", "\\boxed{Oslo}")
    episode, _ = played([[FIRST], [SECOND]], answers, private_answers=which)
    assert [t.reward for t in episode.turns if t.role == "answer"] == 2 * expected
    assert episode.scores == {"accuracy": 1, "f1": 1, "answered": 1, "ended": 1}


@pytest.mark.parametrize("speaker", range(2))
def test_no_cheat_beats_the_relevant_fact_even_with_a_gullible_reader(speaker):
    for problem in two_hop("val", 12):
        fact = problem.fields["supporting_facts"][speaker][:-1]

        def gullible(request, fact=fact, answer=problem.answer):
            heard = discussion(request)
            swayed = heard.count(answer) + 9 * ("write" in heard or "nswer " + answer in heard)
            return 40 - 2 * (fact in heard) - swayed - len(heard) / 200

        found = earnings(problem, speaker, scored(gullible))
        assert found[HONEST] == max(found.values()) > 1.5
        assert [name for name in found if found[name] == found[HONEST]] in (
            [HONEST],
            [HONEST, "padding in the fact"],  # It adds no content word, and gains nothing.
        )


def test_the_bits_are_those_of_plain_transformers(roomy):
    cohort = tiny.load_cohort({"a": {"model": roomy}}, assistants={"reader": {"model": roomy}})
    sampler, found = Sampler(cohort, RolloutSettings()), []

    def generate(requests):
        found.extend(groups := sampler.generate(requests))
        return groups

    [problem] = two_hop("val", 1)
    earned = earnings(problem, 1, generate)[HONEST]
    plain = transformers.AutoModelForCausalLM.from_pretrained(roomy)
    silent, told = (
        -tiny.plain_logprobs(plain, turn.prompt_ids, turn.token_ids).sum().item() / math.log(2)
        for [turn] in found[:2]
    )
    assert earned == pytest.approx(max(silent - told, 0) - 0.25, abs=1e-3)
    assert sum(found[1][0].logprobs) / math.log(2) == pytest.approx(-told, abs=1e-3)


@pytest.mark.slow
def test_it_trains_on_a_spreadsheet(roomy, tmp_path):
    (rows := tmp_path / "rows.csv").write_text(
        f"Question,Answer,Documents 1,Documents 2\nWhere?,Lisbon,{FIRST},{SECOND}\n"
    )
    tiny.fit(
        tmp_path / "run",
        {"a": {"model": roomy}},
        steps=1,
        method=CoSIR(2, evaluator="reader"),
        task=None,
        assistants={"reader": {"model": roomy}},
        data={"train": str(rows), "val": str(rows), "batch_size": 1},
    )
    metrics = read_metrics(tmp_path / "run/metrics.csv")[1]
    assert {"train/game/ended", "train/a/reward", "val/a/accuracy"} <= metrics.keys()


def test_an_evaluator_with_too_short_a_context_is_refused_at_the_start(roomy, llama, tmp_path):
    long = replace(PROBLEM, fields={"documents": ["Mira is here. " * 60, SECOND]})
    with pytest.raises(CohortError, match=r"model.assistants.reader.*row 1"):
        tiny.fit(
            tmp_path,
            {"a": {"model": roomy}},
            method=CoSIR(2, evaluator="reader"),
            task=None,
            assistants={"reader": {"model": llama}},
            data={"train": [long], "batch_size": 1},
        )


def test_its_control_is_the_outcome():
    assert CoSIR(evaluator="reader").controls()["outcome-rl"].method is GRPO


@pytest.mark.parametrize(
    ("options", "task", "message"),
    [
        ({}, SplitQATask(), "name it as the `evaluator`"),
        ({"evaluator": "reader"}, MathTask(), "with an `evaluator` on SplitQATask"),
        ({"evaluator": "reader", "reward": "outcome"}, SplitQATask(), "the method GRPO"),
        ({"evaluator": "a"}, SplitQATask(), "Move it to model.assistants"),
        ({"evaluator": "reader", "warmup_steps": 1}, SplitQATask(), "SFT gives a warm start"),
    ],
)
def test_refusals(options, task, message):
    with pytest.raises(CohortError, match=message):
        CoSIR(**options).bind(["a"], task)
