"""Time a scripted tool loop, continuing from the KV cache and computing each context again.

    python benchmarks/tool_turns.py
    python benchmarks/tool_turns.py --model Qwen/Qwen3-0.6B --prompt 1000

Prompts and results are random tokens, and every message ends at a set length. Times are the
process's CPU seconds in the transformers engine.
"""

import argparse
import random
import time
from dataclasses import replace
from unittest.mock import patch

import torch

from lightning_cohort.core.hardware import Hardware
from lightning_cohort.core.progress import Progress
from lightning_cohort.objective.packing import Sample
from lightning_cohort.policies.cohort import Cohort
from lightning_cohort.policies.policy import Policy
from lightning_cohort.rollout.engines.base import Completion, Job, Sampling
from lightning_cohort.rollout.engines.transformers.engine import TransformersEngine
from lightning_cohort.rollout.engines.transformers.reply import Reply
from lightning_cohort.rollout.limits import MemoryLimits

END = 1


def tool_loop(
    engine: TransformersEngine, options: argparse.Namespace, may_continue: bool
) -> tuple[Job, Completion]:
    """Play all the rounds, and return the first reply's last message."""
    generator = random.Random(0)

    def tokens(count: int) -> tuple[int, ...]:
        return tuple(generator.choices(range(100, 10_000), k=count))

    prompt = tokens(options.prompt)
    jobs = [Job("a", prompt, 256, seed, may_continue) for seed in range(options.replies)]
    for _ in range(1 + options.rounds):
        replies = engine.sample(jobs, Sampling(), Progress())
        last = jobs[0], replies[0]
        jobs = [
            replace(job, prompt=(*job.prompt, *reply.ids, *tokens(options.result)))
            for job, reply in zip(jobs, replies, strict=True)
        ]
        engine.keep_for(jobs)
    engine.keep_for([])
    return last


@torch.no_grad()
def sampler_gap(policy: Policy, job: Job, message: Completion) -> float:
    """The mean difference from the trainer's log-probs. The scripted end token is left out."""
    with policy.scoring():
        plain, _ = policy.base.scorer.score([Sample(job.prompt, tuple(message.ids[:-1]))], 1.0)
    return float((plain - torch.tensor(message.logprobs[:-1])).abs().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--replies", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=3, help="of tool calls")
    for name, default in (("prompt", 300), ("message", 25), ("result", 40)):
        parser.add_argument(f"--{name}", type=int, default=default, help="tokens")
    options = parser.parse_args()

    cohort = Cohort({"a": options.model})
    cohort.load(Hardware(torch.device("cpu"), torch.float32))
    policy = cohort.local_models["a"]
    policy.chat.end_ids = frozenset([END])
    engine = TransformersEngine(cohort.local_models, MemoryLimits(2 * 2**30))
    add, fed = Reply.add, list[int]()

    def add_scripted(reply: Reply, token: int, logprob: float) -> None:
        is_last = len(reply.completion.ids) == options.message - 1
        add(reply, END if is_last else token, logprob)

    embedding = cohort.bases[0].scorer.model.get_input_embeddings()
    embedding.register_forward_pre_hook(lambda _, args: fed.append(args[0].numel()))
    for name, may_continue in (("from the cache", True), ("computed again", False)):
        fed.clear()
        start = time.process_time()
        with patch.object(Reply, "add", add_scripted):
            last = tool_loop(engine, options, may_continue)
        print(f"{name}: {time.process_time() - start:.1f} CPU seconds, {sum(fed)} tokens fed")
        print(f"  sampler_gap of one last message: {sampler_gap(policy, *last):.1e}")


if __name__ == "__main__":
    main()
