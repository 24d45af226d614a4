import pytest

from lightning_cohort import CohortError, Episode, Problem, Span, Turn
from lightning_cohort.objective.advantages import group_advantages, token_advantages


def advantages(*episodes, scale=False):
    found = token_advantages([Episode(Problem("?"), turns) for turns in episodes], scale)
    return [found.get(turn) for turns in episodes for turn in turns]


def turn(reward=None, length=1, policy="a", **fields):
    return Turn(policy, reward=reward, token_ids=(0,) * length, **fields)


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("rewards", [[0.35] * 8, [-1, -1, None], [0.7], [None], [0.1 + 0.2, 0.3]])
def test_no_spread_gives_exactly_zero(rewards, scale):
    assert group_advantages(rewards, scale) == [0.0] * len(rewards)


def test_values():
    assert group_advantages([1, 0, 0, 0, None]) == pytest.approx(
        [0.75 / 0.5001, *[-0.25 / 0.5001] * 3, 0]
    )
    assert group_advantages([1, 0, 0, 0], scale=False) == [0.75, -0.25, -0.25, -0.25]


def test_groups_are_by_episode_policy_role_and_key_but_not_by_prompt():
    first = [turn(1, prompt_ids=(1,)), turn(0, prompt_ids=(2,))]
    others = [turn(5, policy="b"), turn(6, role="drafter"), turn(7, group="second")]
    assert advantages(first + others, [turn(9)]) == [[0.5], [-0.5], [0], [0], [0], [0]]


def test_unscored_and_untrained_turns_are_left_out():
    assert advantages([turn(1), turn(0), turn(), turn(9, trainable=False)]) == [
        [0.5],
        [-0.5],
        None,
        None,
    ]


def test_spans_are_taken_as_they_are_or_centred_by_baseline():
    one = turn(length=4, spans=[Span(0, 2, 0.3), Span(3, 4, 1.0, baseline="action")])
    two = turn(length=2, spans=[Span(1, 2, 0.0, baseline="action")])
    assert advantages([one, two], scale=True) == [[0.3, 0.3, 0, 0.5], [0, -0.5]]


@pytest.mark.parametrize("bad", [turn(float("nan")), turn(spans=[Span(0, 2, 1.0)])])
def test_impossible_rewards_are_refused(bad):
    with pytest.raises(CohortError, match="The method"):
        advantages([bad])
