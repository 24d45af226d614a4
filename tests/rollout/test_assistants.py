"""Frozen models that are called, and never play; and a request's own way of sampling."""

import pytest
import yaml

from lightning_cohort import CohortError, Problem, Request
from lightning_cohort.cli import main
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.policies.cohort import Cohort
from lightning_cohort.rollout.sampler import Sampler
from lightning_cohort.rollout.settings import RolloutSettings
from tests import tiny


class AsksAJudge(tiny.HighFirst):
    def __init__(self, judge="judge"):
        super().__init__()
        self.judge, self.verdicts = judge, []

    def rollout(self, problems, generate):
        [verdicts] = generate([Request(self.judge, Problem("Well?"), n=2, temperature=0)])
        self.verdicts += [turn.token_ids for turn in verdicts]
        return super().rollout(problems, generate)


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_an_assistant_answers_and_is_never_trained_scored_or_stored(
    llama, tiny_model, tmp_path, kind
):
    method, model = AsksAJudge(), llama if kind == "llama" else tiny_model(kind)
    options = {"assistants": {"judge": model}, "data": {"val": tiny.problems(2)}}
    module, run = tiny.fit(tmp_path, {"a": llama}, method=method, **options)
    assert len(method.verdicts) == 4
    assert len(set(method.verdicts)) == 1
    assert len(module.cohort.bases) == 1 + (kind == "gpt2")
    assert min(run.metric("train/a/grad_norm")) > 0
    assert "judge" not in (tmp_path / "metrics.csv").read_text()
    assert not any("judge" in key for key in tiny.checkpoint(tmp_path)["state_dict"])
    assert [path.name for path in (tmp_path / "adapters").iterdir()] == ["a"]


def test_a_recipe_names_one_and_a_resume_notices_another(roomy, llama, tmp_path, capsys):
    task = {"class_path": "RatingTableTask", "init_args": {"extractor": "reader"}}
    method = {"class_path": "CoSIR", "init_args": {"group_size": 2}}
    model = {
        "policies": {"a": roomy},
        "method": method,
        "task": task,
        "rollout": {"max_new_tokens": 4},
    }
    trainer = {"max_steps": 1, "default_root_dir": str(tmp_path / "run")}
    recipe = {"model": model, "trainer": trainer, "data": {"train": tiny.GAMES, "batch_size": 1}}
    (tmp_path / "r.yaml").write_text(yaml.safe_dump(recipe))
    for command in ("plan", "fit"):
        main([command, "-c", str(tmp_path / "r.yaml"), f"--model.assistants.reader={roomy}"])
    resume = ["fit", "-c", str(tmp_path / "run/config.yaml"), "--ckpt_path=last"]
    with pytest.raises(SystemExit):
        main([*resume, f"--model.assistants.reader.model={llama}"])
    assert "reader.revision was" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"assistants": {"a": "x"}}, "model.assistants.a: a policy has that name"),
        ({"assistants": {"judge": "./absent"}}, "model.assistants.judge: the model folder"),
        ({"method": AsksAJudge("a")}, "cannot set temperature"),
    ],
)
def test_refusals(llama, tmp_path, options, message):
    with pytest.raises(CohortError, match=message):
        tiny.fit(tmp_path, {"a": llama}, **options)


def test_requests_in_one_call_are_each_sampled_in_their_own_way(llama):
    template = "{{ messages[0].content }}{% if enable_thinking %}<think>{% endif %}"
    kwargs = {"chat_template": template, "enable_thinking": True}
    cohort = Cohort({"a": {"model": llama, "chat_template_kwargs": kwargs}})
    ways = [{}, {"temperature": 0, "thinking": False}, {"top_p": 1e-6, "thinking": False}]
    with Sampler(cohort, RolloutSettings(max_new_tokens=5)).running(
        Hardware.choose("cpu")
    ) as sampler:
        free, greedy, cut = sampler.generate(
            [Request("a", Problem("Why?"), n=3, **w) for w in ways]
        )
    assert len({turn.token_ids for turn in free}) == 3
    assert len({turn.token_ids for turn in greedy + cut}) == 1
    assert (free[0].prompt, greedy[0].prompt) == ("Why?<think>", "Why?")
