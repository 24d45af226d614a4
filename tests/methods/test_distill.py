"""On-policy distillation, against plain transformers and PEFT."""

import re
from statistics import fmean

import pytest
import torch
import transformers

from lightning_cohort import CohortError, Problem, RunReport
from lightning_cohort.analysis.report.curves import panels
from lightning_cohort.methods import Distill
from lightning_cohort.objective.advantages import group_advantages, token_advantages
from lightning_cohort.policies import base_model
from lightning_cohort.records import Batch
from lightning_cohort.rollout.collector import Collector
from lightning_cohort.rollout.engines.base import Completion, Engine
from lightning_cohort.rollout.sampler import Sampler
from lightning_cohort.rollout.settings import RolloutSettings
from lightning_cohort.tasks import TextTask
from tests import own, tiny, tiny_vision


@pytest.fixture(scope="module")
def teacher(tiny_model):
    return tiny_model("qwen3")


@pytest.fixture(scope="module")
def plain_teacher(teacher):
    return transformers.AutoModelForCausalLM.from_pretrained(teacher).requires_grad_(False)


@pytest.fixture
def student(llama, adapter):
    return {"model": llama, "adapter": adapter}


def fit(folder, student, teacher, **options):
    given = {"method": Distill(teacher="t"), "assistants": {"t": teacher}, "task": TextTask()}
    given |= {"steps": 1, "data": {"train": tiny.problems(labeled=False)}}
    return tiny.fit(folder, {"s": student}, **(given | options))


def log_ratio(teacher, student, turn, temperature=1.0):
    ids = turn.prompt_ids, turn.token_ids, temperature
    return (tiny.plain_logprobs(teacher, *ids) - tiny.plain_logprobs(student, *ids)).detach()


@pytest.mark.parametrize("is_policy", [False, True])
def test_the_advantages_and_the_gradient_are_plain_pefts(
    student, teacher, plain_teacher, tmp_path, capsys, is_policy
):
    gradients, frozen = tiny.Gradients(), {"t": {"model": teacher, "frozen": True}}
    _, run = tiny.fit(
        tmp_path,
        {"s": student} | (frozen if is_policy else {}),
        assistants=None if is_policy else {"t": teacher},
        method=Distill(teacher="t"),
        task=TextTask(),
        rollout={"temperature": 0.8, "top_p": 0.9, "max_resample_times": 2},
        data={"train": tiny.problems(labeled=False)},
        trainer={"callbacks": [gradients]},
        steps=1,
    )
    [batch], plain = run.batches, tiny.plain_peft(**student)
    advantages = token_advantages(batch.episodes)
    assert [[turn.policy for turn in e.turns] for e in batch.episodes] == [["s"], ["s"]]
    assert any(turn.truncated for turn in advantages) and batch.metrics["train/s/signal"] == 1
    expected = {turn: log_ratio(plain_teacher, plain, turn, 0.8) for turn in advantages}
    tokens = torch.cat([*expected.values()])
    for turn, ratio in expected.items():
        assert advantages[turn] == pytest.approx(ratio.tolist(), abs=1e-4)
        logprobs = tiny.plain_logprobs(plain, turn.prompt_ids, turn.token_ids, 0.8)
        (-(ratio * logprobs).sum() / len(tokens)).backward()
    tiny.assert_near(gradients.raw[0]["s"], tiny.plain_gradients(plain), 1e-3)
    assert batch.metrics["train/s/teacher_kl"] == pytest.approx(-tokens.mean().item(), abs=1e-4)
    assert batch.metrics["train/s/reward"] == pytest.approx(tokens.sum().item() / 2, abs=1e-3)
    assert not re.search("not learning|no learning signal|nothing to", capsys.readouterr().err)


def test_the_expected_gradient_is_the_reverse_kls(student, teacher, plain_teacher):
    class EveryToken(Engine):
        def sample(self, jobs, *_):
            return [Completion([9, token], [0.0, 0.0]) for token in range(len(jobs))]

    method, task = Distill(tiny.VOCABULARY, teacher="t"), TextTask()
    method.bind(["s"], task)
    cohort = tiny.load_cohort({"s": student}, assistants={"t": teacher})
    sampler = Sampler(cohort, RolloutSettings())
    sampler.engine = EveryToken()
    Collector(sampler, method, task).collect(batch := Batch([Problem("Why?")]))
    advantages = torch.tensor([*token_advantages(batch.episodes).values()])[:, 1]
    plain, ids = tiny.plain_peft(**student), (batch.episodes[0].turns[0].prompt_ids, (9, 0))
    logp, logq = (tiny.plain_distribution(model, *ids)[1] for model in (plain, plain_teacher))
    (-(logp.exp().detach() * advantages * logp).sum()).backward(retain_graph=True)
    ours = tiny.plain_gradients(plain)
    plain.zero_grad()
    (logp.exp() * (logp - logq)).sum().backward()
    tiny.assert_near(ours, tiny.plain_gradients(plain), 1e-3)


def test_a_student_that_equals_its_teacher_gets_no_signal(student, tmp_path, capsys):
    options = {"rollout": {"top_p": 0.8, "temperature": 0.7}, "optimizer": {"lr": "auto"}}
    _, run = fit(tmp_path, student, student, steps=2, **options)
    for key in ("signal", "teacher_kl", "step_kl"):
        assert run.metric(f"train/s/{key}") == [0, 0]
    assert capsys.readouterr().err.count("has the same log-probs as its teacher 't'") == 1


def test_each_student_has_its_own_advantages_and_tools_output_has_none(tmp_path):
    caller, larger = own.save_caller(tmp_path / "s"), own.save_caller(tmp_path / "t", seed=1)
    calling = {"model": caller, "answer_prefix": own.CALL}
    _, run = tiny.fit(
        tmp_path / "run",
        {"s": calling, "twin": calling | {"model": larger}},
        assistants={"t": larger},
        method=Distill(teacher="t"),
        task=TextTask(tools=[own.multiply]),
        rollout={"max_new_tokens": 50},
        steps=1,
    )
    load = transformers.AutoModelForCausalLM.from_pretrained
    teacher, student = load(larger), load(caller)
    advantages = token_advantages(run.batches[0].episodes)
    assert any(turn.tool_mask and turn.policy == "s" for turn in advantages)
    for turn, found in advantages.items():
        is_trained = torch.tensor(turn.tool_mask or True) * (turn.policy == "s")
        expected = log_ratio(teacher, student, turn) * is_trained
        assert found == pytest.approx(expected.tolist(), abs=1e-4)


def test_reward_functions_add_their_group_advantage(student, teacher, plain_teacher, tmp_path):
    method = Distill(teacher="t", teacher_weight=0.25, reward_funcs=own.high_first)
    _, run = fit(tmp_path, student, teacher, method=method)
    episode, plain = run.batches[0].episodes[0], tiny.plain_peft(**student)
    advantages = token_advantages([episode])
    shifts = group_advantages([turn.token_ids[0] / 256 for turn in episode.turns])
    assert len(shifts) == 8 and any(shifts)
    for turn, shift in zip(episode.turns, shifts, strict=True):
        expected = shift + 0.25 * log_ratio(plain_teacher, plain, turn)
        assert advantages[turn] == pytest.approx(expected.tolist(), abs=1e-4)
    with pytest.raises(CohortError, match="group_size of 2 or more"):
        Distill(1, teacher="t", reward_funcs=own.high_first)


@pytest.mark.slow
def test_the_kl_falls_at_the_automatic_rate(llama, teacher, tmp_path, capsys):
    options = {"optimizer": {"lr": "auto"}, "rollout": {"max_new_tokens": 1}, "steps": 12}
    data = {"train": [Problem("Why?")], "batch_size": 1}
    _, run = fit(tmp_path, llama, teacher, method=Distill(64, teacher="t"), data=data, **options)
    kl, printed = run.metric("train/s/teacher_kl"), capsys.readouterr().err
    assert fmean(kl[-3:]) < 0.7 * fmean(kl[:3])
    assert "takes the learning rate" in printed and f"s: reward {-kl[0]:.2f}" in printed
    assert "signal" not in RunReport(tmp_path).summary()
    assert (
        "teacher_kl" in panels({"run": tiny.read_metrics(tmp_path / "metrics.csv")})["The method"]
    )


@pytest.fixture
def no_weights(monkeypatch):
    monkeypatch.setattr(base_model, "load_model", lambda *_: pytest.fail("weights were loaded"))


def test_another_tokenizer_is_refused_at_start_up(tmp_path, teacher, no_weights):
    student = tiny.save_model(tmp_path / "student")
    tokenizer = transformers.AutoTokenizer.from_pretrained(student)
    tokenizer.add_tokens(["<new>"])
    tokenizer.save_pretrained(student)
    message = f"model.assistants.t: '{teacher}' .* '{student}' has another tokenizer"
    with pytest.raises(CohortError, match=f"{message}.* CoRL, .*`frozen: true`"):
        fit(tmp_path / "run", student, teacher)
    with pytest.raises(pytest.fail.Exception):  # Only the teacher's vocabulary may be the larger.
        fit(tmp_path / "run", teacher, student)


def test_a_teachers_shorter_context_is_refused_at_start_up(roomy, teacher, tmp_path, no_weights):
    with pytest.raises(CohortError, match=r"model\.assistants\.t: .*row 1 .*context of 256"):
        fit(tmp_path, roomy, teacher, data={"train": [Problem("x" * 250)]})


SERVED = {"model": "any", "api": "http://127.0.0.1:1/v1"}  # It is never called.


@pytest.mark.parametrize(
    ("policies", "assistants", "message"),
    [
        ("s", {}, "no policy or assistant has that name"),
        ("st", {}, "model.policies.t: Distill needs this model to stay as it is"),
        ("t", {}, "a policy besides its teacher"),
        ("s", {"t": SERVED}, "model.assistants.t: a model behind `api` gives no log-probs"),
    ],
)
def test_a_teacher_that_cannot_score(llama, tmp_path, no_weights, policies, assistants, message):
    options = {"method": Distill(teacher="t"), "assistants": assistants}
    with pytest.raises(CohortError, match=message):
        tiny.fit(tmp_path, dict.fromkeys(policies, llama), **options)


def test_a_served_student_and_images_are_refused(llama, tmp_path, no_weights):
    options = {"method": Distill(teacher="t"), "assistants": {"t": llama}}
    with pytest.raises(CohortError, match=r"model\.policies\.far: Distill reads each policy's"):
        tiny.fit(tmp_path, {"s": llama, "far": SERVED}, **options)
    with pytest.raises(CohortError, match="teacher is not shown"):
        options["method"].check_problems(tiny_vision.problems())
