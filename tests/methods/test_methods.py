import math
import random

import pytest

from lightning_cohort import CohortError, Episode, Problem, Turn
from lightning_cohort.methods import GRPO, RENT, TTRL, CoRL, Intuitor
from lightning_cohort.objective.advantages import token_advantages
from lightning_cohort.tasks import GradingError, MathTask
from tests import tiny

TASK = MathTask(time_limit=1)


def play(method, problems, policies, reply):
    """Roll out and score with `reply(policy, index)` in place of a model."""
    generate = tiny.scripted_generate(TASK, lambda request, index: reply(request.policy, index))
    method.bind(policies, TASK)
    episodes = method.rollout(problems, generate)
    method.score(episodes)
    return episodes


def scripted(method, label=None, **replies):
    [episode] = play(
        method, [Problem("?", label)], list(replies), lambda p, i: replies[p].split()[i]
    )
    return episode, {name: [turn.reward for turn in episode.by(name)] for name in replies}


def test_a_ring_teaches_each_policy_by_the_one_before():
    _, rewards = scripted(CoRL(4), a="1 1 3 2", b="2 2 1 3", c="3 3 2 1")
    assert rewards == {"a": [0, 0, 1, 0], "b": [0, 0, 1, 0], "c": [0, 0, 1, 0]}


def test_a_subclass_may_choose_the_teacher_but_not_one_that_does_not_exist():
    class FollowLeader(CoRL):
        def teachers(self, policy):
            return ["strong"]

    _, rewards = scripted(FollowLeader(3), strong="1 1 2", weak="2 2 1")
    assert rewards == {"strong": [1, 1, 0], "weak": [0, 0, 1]}
    with pytest.raises(CohortError, match=r"FollowLeader.teachers names 'strong'.* big, weak"):
        scripted(FollowLeader(3), big="1 1 2", weak="2 2 1")


def test_a_ring_of_three_trains_and_each_target_is_its_predecessors_vote(pair, llama, tmp_path):
    data = {"batch_size": 6}
    options = {"method": CoRL(5), "task": tiny.FirstByte(), "data": data}
    _, run = tiny.fit(tmp_path, pair | {"c": llama}, **options)
    disputed = 0
    for episode in (episode for batch in run.batches for episode in batch.episodes):
        answers = {name: [turn.answer for turn in episode.by(name)] for name in "abc"}
        leads = {name: found.count("1") - found.count("0") for name, found in answers.items()}
        for student, teacher, third in ("bac", "cba", "acb"):
            target = str(int(leads[teacher] > 0)) if leads[teacher] else "a tie"
            rewards = [turn.reward for turn in episode.by(student)]
            assert rewards == [answer == target for answer in answers[student]]
            disputed += leads[teacher] * leads[third] < 0
    assert disputed
    assert all(min(run.metric(f"train/{name}/grad_norm")) > 0 for name in "abc")


def test_an_ensemble_shares_the_budget_of_one_policy():
    method = TTRL()
    method.bind(["a", "b"], TASK)
    generate = tiny.scripted_generate(TASK, lambda request, index: str(index))
    [episode] = method.answer([Problem("?")], generate, {"a": ["a"]} | method.teams(), 4)
    assert [turn.policy + turn.text for turn in episode.finals["ensemble"]] == [
        "a0",
        "a1",
        "b0",
        "b1",
    ]
    assert len(episode.finals["a"]) == 4


def test_pooled_counts_all_the_others_samples_and_not_ones_own():
    episode, rewards = scripted(CoRL(4, topology="pooled"), a="1 1 1 3", b="2 2 3 1", c="3 3 4 4")
    assert episode.notes["targets"] == {"a": "3", "b": None, "c": "1"}
    assert rewards["a"] == [0, 0, 0, 1]


def test_equivalent_answers_earn_and_unanswered_replies_stay_at_zero():
    _, rewards = scripted(CoRL(3), a="1/2 0.5 7", b="\\boxed{\\frac12} dunno 7")
    assert rewards == {"a": [0, 0, 0], "b": [1, 0, 0]}  # b's vote is a tie


def test_the_threshold_counts_unanswered_samples():
    replies = {"a": "1 1 no no", "b": "1 2 2 2"}
    assert scripted(CoRL(4, vote_threshold=0.5), **replies)[1]["b"] == [1, 0, 0, 0]
    assert scripted(CoRL(4, vote_threshold=0.51), **replies)[1]["b"] == [0, 0, 0, 0]


def test_vote_diagnostics():
    method = CoRL(3)
    episodes = [
        scripted(method, "1", a="1 1 2", b="2 2 1")[0],
        scripted(method, None, a="5 5 5", b="5 5 4")[0],
        scripted(method, "9", a="9 9 9", b="1 2 3")[0],
    ]
    expected = {
        **{"a/abstained": 0, "a/no_target": 1 / 3, "a/vote_accuracy": 1, "a/target_accuracy": 0},
        **{"b/abstained": 1 / 3, "b/no_target": 0, "b/vote_accuracy": 0, "b/target_accuracy": 1},
        **{"a/vote_agreement": 0.5, "b/vote_agreement": 0.5},
    }
    assert method.metrics(episodes) == pytest.approx(expected)


def test_co_rl_needs_a_peer():
    with pytest.raises(CohortError, match="at least 2 policies"):
        CoRL().bind(["alone"], TASK)


def test_ttrl_follows_its_own_vote():
    assert scripted(TTRL(3), a="1 1 2", b="2 2 1")[1] == {"a": [1, 1, 0], "b": [1, 1, 0]}


def test_a_reply_that_stalls_the_grader_is_no_better_off_than_a_wrong_one():
    _, rewards = scripted(GRPO(4), "0", a="0 1 dunno \\boxed{9^{9^{9^9}}}")
    assert rewards["a"] == [1, 0, 0, 0]


def test_grpo_leaves_out_only_what_the_grader_failed_on(monkeypatch):
    def matches(self, answer, label):
        if answer == "99":
            raise GradingError
        return answer == label

    monkeypatch.setattr(MathTask, "matches", matches)
    assert scripted(GRPO(4), "0", a="0 1 dunno 99")[1]["a"] == [1, 0, 0, None]


def test_rent_and_intuitor_average_their_statistic():
    turn = Turn("a", stats={"entropy": [1.0, 2.0], "self_certainty": [3.0, 5.0]})
    RENT().score([Episode(Problem("?"), [turn])])
    assert turn.reward == -1.5
    Intuitor().score([Episode(Problem("?"), [turn])])
    assert turn.reward == 4.0


def converge(method, start):
    """Policy gradient on coins that say 1 (right) or 2, through the real rewards and advantages."""
    rng = random.Random(0)
    logits = {name: math.log(p / (1 - p)) for name, p in zip("ab", start, strict=True)}

    def chance(name):
        return 1 / (1 + math.exp(-logits[name]))

    for _ in range(150):
        episodes = play(
            method, [Problem("?")] * 16, "ab", lambda p, _: "1" if rng.random() < chance(p) else "2"
        )
        steps = dict.fromkeys("ab", 0.0)
        for turn, [advantage] in token_advantages(episodes).items():
            steps[turn.policy] += advantage * ((turn.text == "1") - chance(turn.policy))
        for name, step in steps.items():
            logits[name] += 0.3 * step / (16 * method.group_size)
    return [chance(name) for name in "ab"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "start", "end"),
    [(CoRL, (0.3, 0.8), [1, 1]), (TTRL, (0.3, 0.8), [0, 1]), (CoRL, (0.3, 0.6), [0, 0])],
)
def test_a_peer_rescues_or_drags_down_where_self_reward_only_sharpens(method, start, end):
    assert converge(method(8), start) == pytest.approx(end, abs=0.03)
