"""What a step's rollouts say about each policy, whatever the method."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, pstdev

from lightning_cohort.records import Episode, Turn
from lightning_cohort.tasks import Task


def rollout_metrics(episodes: Sequence[Episode], task: Task) -> dict[str, float]:
    values: dict[str, list[float]] = defaultdict(list)
    for episode in episodes:
        values["labeled"].append(episode.problem.answer is not None)
        for group in episode.groups():
            name = group[0].policy
            turns = [turn for turn in group if not turn.demonstration]
            if rewards := [_total_reward(t) for t in turns if t.reward is not None or t.spans]:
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
                values[f"{name}/length"].append(len(turn.token_ids))
                values[f"{name}/truncated"].append(turn.truncated)
                # The mean -log p of sampled tokens estimates the entropy with no forward pass.
                values[f"{name}/entropy"] += [-logprob for logprob in turn.logprobs]
    means = {key: fmean(found) for key, found in values.items() if found}
    return {f"train/{key}": value for key, value in (means | task.metrics(episodes)).items()}


def _total_reward(turn: Turn) -> float:
    return float(sum(s.reward for s in turn.spans) if turn.reward is None else turn.reward)
