"""An assistant that is asked only for log-probs takes no place in an engine."""

import pytest
import torch

from lightning_cohort import CohortError, CohortModule, Problem, Request
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.methods import Distill
from lightning_cohort.rewards import Judge
from lightning_cohort.rollout.engine_choice import check_engine
from lightning_cohort.rollout.memory import GB, SamplingMemory
from lightning_cohort.rollout.settings import RolloutSettings
from lightning_cohort.tasks import RatingTableTask

CPU = Hardware.choose("cpu")


@pytest.fixture
def module_of(llama, tiny_model):
    def make(**options):
        method, assistants = Distill(teacher="t", **options), {"t": tiny_model("gpt2")}
        return CohortModule(
            {"a": llama}, method, assistants=assistants, rollout={"max_new_tokens": 2}
        )

    return make


def test_the_engine_leaves_it_out_and_it_cannot_be_sampled(module_of):
    with module_of().sampler.running(CPU) as sampler:
        assert len(sampler.engine.decoders) == 1
        [[turn]] = sampler.generate([Request("t", Problem("?"), continuation="x")])
        assert turn.logprobs[0] < 0
        with pytest.raises(CohortError, match=r"model\.assistants\.t: .*add a second assistant"):
            sampler.generate([Request("t", Problem("?"))])


@pytest.mark.parametrize("caller", ["judge", "benchmark"])
def test_one_that_is_also_called_for_replies_stays_in_the_engine(module_of, caller):
    module = module_of(reward_funcs=Judge("Kind?", assistant="t") if caller == "judge" else None)
    module.sampler.tasks = [RatingTableTask(extractor="t")] if caller == "benchmark" else []
    with module.sampler.running(CPU) as sampler:
        assert sampler.generate([Request("t", Problem("?"))])[0][0].token_ids


def test_vllm_needs_no_server_and_no_memory_for_it_but_its_weights_count(module_of):
    models = module_of().cohort.local_models
    check_engine(RolloutSettings(vllm={"servers": {"a": "http://127.0.0.1:1"}}), models, CPU)
    card = Hardware(torch.device("cuda"), torch.bfloat16, planned_bytes=16 * GB)
    both, alone = (SamplingMemory(RolloutSettings(), x, card) for x in (models, {"a": models["a"]}))
    assert both.vllm_bytes(dequantized=False) == alone.vllm_bytes(dequantized=False)
    assert both.room() < alone.room()
