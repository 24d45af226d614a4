"""Images, against plain PEFT given the pixels of one unpadded sample at a time."""

import functools
import json

import datasets
import pytest
import torch
import transformers
from peft import PeftModel

from lightning_cohort import CohortError
from lightning_cohort.core.progress import Progress
from lightning_cohort.data import read_problems
from lightning_cohort.objective.packing import Sample
from lightning_cohort.rollout.engines.base import Job, Sampling
from lightning_cohort.rollout.engines.transformers.engine import TransformersEngine
from lightning_cohort.rollout.limits import MemoryLimits
from tests import tiny, tiny_vision

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    return functools.cache(lambda kind: tiny_vision.save_model(tmp_path_factory.mktemp(kind), kind))


def plain_logprobs(plain, policy, prompt, reply):
    if not hasattr(prompt, "images"):
        return tiny.plain_logprobs(plain, prompt, reply)
    inputs = dict(policy.source.process(prompt.text, prompt.images, {}))
    inputs.pop("attention_mask")
    for name in inputs.keys() & {"token_type_ids", "mm_token_type_ids"}:
        inputs[name] = torch.nn.functional.pad(inputs[name], (0, len(reply)))
    logits = plain(**inputs | {"input_ids": torch.tensor([prompt + reply])}).logits
    return logits[0, len(prompt) - 1 : -1].log_softmax(-1)[range(len(reply)), list(reply)]


@pytest.mark.parametrize("kind", tiny_vision.KINDS)
def test_a_mixed_batch_matches_each_sample_alone(seeing, tmp_path, kind):
    policy = tiny.load_cohort({"a": {"model": seeing(kind)}}, gradient_checkpointing=True).policies[
        "a"
    ]
    assert not any("vis" in name for name in policy.parameters)
    policy.save_adapter(tmp_path)
    base = transformers.AutoModelForImageTextToText.from_pretrained(seeing(kind))
    plain = PeftModel.from_pretrained(base, tmp_path, is_trainable=True).eval()
    chat, scorer, looks = policy.chat, policy.base.scorer, []
    prompts = [chat.encode_prompt(chat.render(p.question, p)) for p in tiny_vision.problems()]
    assert tuple(prompts[0]) == tuple(prompts[1])
    tower = next(m for name, m in scorer.model.named_modules() if "vis" in name)
    tower.register_forward_hook(lambda *_: looks.append(1))

    samples = [Sample(prompt, reply) for prompt in prompts for reply in ((5, 6, 7), (9,) * 30)]
    expected = [plain_logprobs(plain, policy, *sample) for sample in samples]
    assert (expected[0] - expected[2]).abs().mean() > 0.01  # The image matters.
    torch.cat(expected).sum().backward()
    with policy.scoring():
        logprobs, _ = scorer.score(samples, 1.0)
        logprobs.sum().backward()
    torch.testing.assert_close(logprobs, torch.cat(expected), rtol=0, atol=2e-4)
    tiny.assert_near(tiny.gradients(policy), tiny.plain_gradients(plain))

    policy.base.zero_grad()
    with policy.scoring():  # Each prompt is cached for its replies' passes.
        for batch, cache in policy.base.passes(samples, 1):
            assert cache is not None
            scorer.score(batch, 1.0, cache=cache)[0].sum().backward()
    tiny.assert_near(tiny.gradients(policy), tiny.plain_gradients(plain))

    jobs = [Job("a", prompt, n, n) for prompt in prompts for n in (3, 7)]
    replies = TransformersEngine({"a": policy}, MemoryLimits(2**30)).sample(
        jobs, Sampling(), Progress()
    )
    for job, reply in zip(jobs, replies, strict=True):
        if tiny_vision.PLACEHOLDER not in reply.ids:
            theirs = plain_logprobs(plain, policy, job.prompt, tuple(reply.ids))
            assert reply.logprobs == pytest.approx(theirs.tolist(), abs=2e-4)
    assert len(looks) == 4


@pytest.mark.parametrize(("quantization", "precision"), [(None, "32-true"), ("nf4", "bf16-mixed")])
def test_two_families_train_though_they_sample_placeholders(
    seeing, tmp_path, quantization, precision
):
    kinds = ("qwen2_5_vl", "idefics3")
    _, run = tiny.fit(
        tmp_path,
        {kind: {"model": seeing(kind), "quantization": quantization} for kind in kinds},
        method=tiny.HighFirst(8),
        rollout={"max_new_tokens": 24, "temperature": 3},
        data={"train": tiny_vision.problems(), "batch_size": 5},
        trainer={"precision": precision},
    )
    for kind in kinds:
        assert any(
            tiny_vision.PLACEHOLDER in ids for b in run.samples() for k, _, ids in b if k == kind
        )
        assert max(run.metric(f"train/{kind}/sampler_gap")) < (0.05 if quantization else 1e-4)
        assert min(run.metric(f"train/{kind}/grad_norm")) > 0


def test_images_come_from_paths_or_a_datasets_column(tmp_path):
    (tmp_path / "a.png").write_bytes(tiny_vision.picture(0))
    (tmp_path / "rows.csv").write_text("question,image_1,image_2\nWhy?,a.png,a.png\nHow?,,\n")
    assert [p.images for p in read_problems(tmp_path / "rows.csv")] == [
        (str(tmp_path / "a.png"),) * 2,
        (),
    ]
    table = datasets.Dataset.from_dict({"question": ["Why?"], "image": [str(tmp_path / "a.png")]})
    table.cast_column("image", datasets.Image()).save_to_disk(tmp_path / "saved")
    assert read_problems(tmp_path / "saved")[0].images == (tiny_vision.picture(0),)


@pytest.mark.parametrize(
    ("name", "cause"), [("gone.png", "does not exist"), ("cut.png", "is broken")]
)
def test_a_bad_image_is_reported_with_its_row(seeing, tmp_path, name, cause):
    (tmp_path / "cut.png").write_bytes(tiny_vision.picture(0)[:200])
    rows = [{"question": "Why?"}, {"question": "How?", "images": [name]}]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(CohortError, match=f"rows.jsonl, line 2: its image .*{name} {cause}"):
        data = {"train": tmp_path / "rows.jsonl"}
        tiny.fit(tmp_path / "run", {"a": {"model": seeing("idefics3")}}, data=data)


def test_what_cannot_see_is_refused(seeing, llama, tmp_path):
    data, policies = {"train": tiny_vision.problems()}, {"a": {"model": seeing("idefics3")}}
    with pytest.raises(CohortError, match="which b cannot see"):
        tiny.fit(tmp_path, policies | {"b": llama}, data=data)
    with pytest.raises(CohortError, match="cannot be trained on images"):
        tiny.fit(tmp_path, policies, data=data, share_prompts=False)


def test_images_that_no_policy_can_see_must_be_hidden(llama, tmp_path):
    (tmp_path / "rows.csv").write_text("question,answer,image\nWhy?,1,\nHow many?,2,a.png\n")
    source = {"path": str(tmp_path / "rows.csv")}
    with pytest.raises(CohortError, match=r"line 3 has images, which a cannot see.*images: null"):
        tiny.fit(tmp_path / "run", {"a": llama}, data={"train": source})
    hidden = source | {"columns": {"images": None}}
    _, run = tiny.fit(tmp_path / "run", {"a": llama}, data={"train": hidden}, steps=1)
    assert {problem.question for problem in run.batches[0].problems} == {"Why?", "How many?"}
