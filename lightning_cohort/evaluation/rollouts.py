"""The metrics of a step's rollouts that every method logs for each policy."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, pstdev

from lightning_cohort.records import Episode, Problem, Turn
from lightning_cohort.tasks import Task


def rollout_metrics(episodes: Sequence[Episode], task: Task) -> dict[str, float]:
    values: dict[str, list[float]] = defaultdict(list)
    for episode in episodes:
        values["labeled"].append(episode.problem.answer is not None)
        for group in episode.groups():
            name = group[0].policy
            turns = [turn for turn in group if not turn.demonstration]
            if rewards := [_total_reward(t) for t in turns if t.is_scored]:
                values[f"{name}/reward"] += rewards
                values[f"{name}/reward_std"].append(pstdev(rewards))
            if pools := task.pool([turn.answer for turn in turns]):
                values[f"{name}/answer_diversity"].append(len(pools) / pools.total())
            for turn in turns:
                if (correct := task.check(turn, episode.problem)) is not None:
                    values[f"{name}/accuracy"].append(correct)
                if turn.expects_answer:
                    values[f"{name}/answered"].append(turn.answer is not None)
                values[f"{name}/grader_failed"].append(turn.grader_failed)
                if turn.token_ids:  # A served policy has none.
                    values[f"{name}/length"].append(len(turn.where_sampled(turn.token_ids)))
                for key, value in reply_scores(turn, episode.problem, task).items():
                    values[f"{name}/{key}"].append(value)
                if task.tool_settings:
                    outcomes = [call < turn.tool_failures for call in range(turn.tool_calls)]
                    values[f"{name}/tool_failures"] += outcomes
                values[f"{name}/truncated"].append(turn.truncated)
                # The mean -log p of sampled tokens estimates the entropy with no forward pass.
                values[f"{name}/entropy"] += [-x for x in turn.where_sampled(turn.logprobs)]
    means = {key: fmean(found) for key, found in values.items() if found}
    sampled = (turn for episode in episodes for turn in episode.turns if not turn.demonstration)
    means["tokens"] = sum(len(turn.where_sampled(turn.token_ids)) for turn in sampled)
    return {f"train/{key}": value for key, value in (means | task.metrics(episodes)).items()}


def reply_scores(turn: Turn, problem: Problem, task: Task) -> dict[str, float]:
    """A reply's scores other than accuracy, which training and validation both log."""
    scores = {f"rewards/{name}": value for name, value in turn.rewards.items()}
    if task.tool_settings:
        scores |= {"tool_use": float(turn.tool_calls > 0), "tool_calls": turn.tool_calls}
    return scores | task.extra_scores(turn, problem)


def _total_reward(turn: Turn) -> float:
    """The turn's reward plus its spans' rewards, unless the method set the turn's reward itself."""
    has_spans = turn.reward is None or turn.rewards
    return float((turn.reward or 0) + (sum(s.reward for s in turn.spans) if has_spans else 0))
