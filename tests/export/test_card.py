"""The card, its snippet and the generation config, against `predict`."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
import transformers
import yaml
from huggingface_hub import ModelCard
from jinja2 import TemplateError

from lightning_cohort import Problem, predict
from lightning_cohort.cli import main
from lightning_cohort.core.images import open_image
from lightning_cohort.export.card_settings import without_paths
from lightning_cohort.methods import GRPO, SFT
from lightning_cohort.policies.source import EXPORTED_STOPS, ModelSource
from lightning_cohort.tasks import MathTask, TextTask
from tests import tiny, tiny_vision

PROBLEMS = [Problem(f"{n} + 1?", str(n + 1), fields={"sum": f"{n} + 1"}) for n in range(12)]
STOP = [*"aeiouAEIOU", "zz"]
LICENCE = "---\nlicense: other\nlicense_name: tiny-1\nlicense_link: https://example.org/l\n---\n"


def export(run, output, *more):
    main(["export", str(run), f"--output={output}", *more])
    return (output / "README.md").read_text()


def run_snippet(card, folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    exec(re.search(r"```python\n(.*?)```", card, re.S)[1], names := {})
    return names["answer"]


def prompt_of(folder, question, **arguments):
    return transformers.AutoTokenizer.from_pretrained(folder).apply_chat_template(
        [{"role": "user", "content": question}],
        chat_template="trained",
        tokenize=False,
        **arguments,
    )


def as_earlier(run):
    """Make a run's checkpoint one of an earlier release."""
    stored = tiny.checkpoint(run)
    del stored["lightning_cohort"]["export"]
    torch.save(stored, run / "checkpoints/last.ckpt")
    return run


def fit(folder, model, policy=(), **options):
    policy = {"model": model, "system_prompt": "Add.", "answer_prefix": "{sum} =", **dict(policy)}
    options = {"task": MathTask(instruction="Be {brief}."), "steps": 1} | options
    options.setdefault("rollout", {"max_new_tokens": 12, "stop": STOP})
    tiny.fit(folder, {"a": policy}, data={"train": PROBLEMS[:4], "val": PROBLEMS[:2]}, **options)
    return folder


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    tiny.save_model(folder, **tiny.WIDE)
    advice = {"do_sample": True, "temperature": 5.0, "repetition_penalty": 9.0}
    transformers.GenerationConfig(**advice, eos_token_id=tiny.EOS).save_pretrained(folder)
    (folder / "README.md").write_text(LICENCE)
    return str(folder)


@pytest.fixture(scope="module")
def run(base, tmp_path_factory):
    start = tiny.save_adapter(tmp_path_factory.mktemp("start"), base)
    return fit(tmp_path_factory.mktemp("run"), base, {"adapter": start})


@pytest.fixture(scope="module")
def rows(run):
    rows = predict(run, PROBLEMS)
    assert {row["truncated"] for row in rows} == {False, True}
    return rows


@pytest.mark.parametrize("more", [[], ["--merge"]], ids=["adapter", "merged"])
def test_the_snippet_gives_predicts_replies(run, rows, tmp_path, monkeypatch, more):
    answer = run_snippet(export(run, tmp_path / "out", *more), tmp_path / "out", monkeypatch)
    assert [answer(p.question, **p.fields) for p in PROBLEMS] == [row["reply"] for row in rows]


def test_a_pipeline_needs_no_setting_and_a_new_run_forgets_the_stops(base, run, rows, tmp_path):
    export(run, tmp_path, "--merge")
    pipeline = transformers.pipeline("text-generation", str(tmp_path))
    for problem, row in zip(PROBLEMS, rows, strict=True):
        options = {"chat_template": "trained", "add_generation_prompt": True, **problem.fields}
        given = pipeline.tokenizer.apply_chat_template(
            problem.dialogue, return_tensors="pt", **options
        )
        ids = pipeline.model.generate(**given)[0, given["input_ids"].shape[1] :]
        text = re.sub("</?s>|<end>", "", pipeline.tokenizer.decode(ids))
        assert f"{problem.fields['sum']} ={text}".startswith(row["reply"])
        assert len(text) - len(row["reply"].partition("=")[2]) <= 1  # The token "ab" holds a stop.
    assert pipeline(PROBLEMS[0].dialogue)[0]["generated_text"][-1]["role"] == "assistant"
    assert ModelSource(str(tmp_path)).end_ids == {tiny.EOS, tiny.END}


@pytest.mark.slow
@pytest.mark.parametrize(
    "policy", [{"quantization": "nf4"}, {"chat_template_kwargs": {"think": True}}], ids=str
)
def test_the_snippet_with_a_quantized_or_a_thinking_policy(base, tmp_path, monkeypatch, policy):
    run = fit(tmp_path / "run", base, policy, rollout={})
    answer = run_snippet(export(run, tmp_path / "out"), tmp_path / "out", monkeypatch)
    expected = [row["reply"] for row in predict(run, PROBLEMS[:3])]
    assert [answer(p.question, **p.fields) for p in PROBLEMS[:3]] == expected


@pytest.mark.slow
def test_the_snippet_with_images(tmp_path, monkeypatch):
    model, problems = tiny_vision.save_model(tmp_path / "base", "idefics3"), tiny_vision.problems()
    tiny.fit(tmp_path / "run", {"a": model}, steps=1, data={"train": problems})
    expected = [row["reply"] for row in predict(tmp_path / "run", problems)]
    for name, more in {"adapter": [], "merged": ["--merge"]}.items():
        card = export(tmp_path / "run", tmp_path / name, *more)
        answer = run_snippet(card, tmp_path / name, monkeypatch)
        assert [answer(p.question, [*map(open_image, p.images)]) for p in problems] == expected


def test_a_model_with_no_template_trains_on_after_a_merge_with_the_same_prompts(tmp_path):
    model = tiny.save_model(tmp_path / "base", template=None)
    _, first = tiny.fit(tmp_path / "run", {"a": model}, steps=1)
    export(tmp_path / "run", tmp_path / "out", "--merge")
    _, second = tiny.fit(tmp_path / "next", {"a": str(tmp_path / "out")}, steps=1)
    assert [x[1] for x in second.samples()[0]] == [x[1] for x in first.samples()[0]]


def test_the_metadata_the_settings_and_no_path(run, tmp_path, capsys):
    card = export(run, tmp_path / "out", "--merge")
    data = ModelCard(card).data
    assert (data.library_name, data.pipeline_tag) == ("transformers", "text-generation")
    assert (data.license, data.license_name, data.base_model) == ("other", "tiny-1", None)
    assert "grpo" in data.tags and "## Citation" not in card
    assert "replies of at most 12 tokens" in card and "float32" in card
    settings = yaml.safe_load(re.search(r"```yaml\n(.*?)```", card, re.S)[1])["model"]
    assert settings["policies"]["a"]["system_prompt"] == "Add."
    assert "loss" not in settings and "api_timeout" not in card and "tool_timeout" not in card
    parent = str(tmp_path.parent).encode()
    assert not [p for p in tmp_path.rglob("*") if p.is_file() and parent in p.read_bytes()]
    assert str(tmp_path.parent) not in export(run, tmp_path / "adapter")
    assert "names the base model by its folder" in capsys.readouterr().err


def test_a_hub_models_card_names_it_and_its_licence(base, tmp_path, monkeypatch):
    commit, repository = "c" * 40, tmp_path / "hub/models--someone--tiny"
    snapshot = shutil.copytree(base, repository / "snapshots" / commit)
    (snapshot / "README.md").write_text(LICENCE.replace("https://example.org/l", "LICENSE"))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    run = fit(tmp_path / "run", "someone/tiny", method=GRPO(2))
    card = export(run, tmp_path / "out")
    data = ModelCard(card).data
    assert (data.base_model, data.base_model_relation) == ("someone/tiny", "adapter")
    assert data.license_link == f"https://huggingface.co/someone/tiny/blob/{commit}/LICENSE"
    assert "arxiv.org/abs/2402.03300" in card
    (snapshot / "README.md").unlink()
    card = export(run, tmp_path / "other")
    assert ModelCard(card).data.license is None and "licence is unknown" in card


def test_sft_is_a_stored_fact(llama, tmp_path):
    data = {"train": [Problem("Hi", fields={"completion": "Hello"})] * 2}
    tiny.fit(tmp_path / "run", {"a": llama}, method=SFT(), task=TextTask(), data=data, steps=1)
    alone = shutil.copy(tmp_path / "run/checkpoints/last.ckpt", tmp_path / "alone.ckpt")
    assert ModelCard(export(alone, tmp_path / "out")).data.tags[-1] == "sft"


def test_a_loss_has_no_decoding(llama, tmp_path):
    rows = [Problem(f"Hi {n}", fields={"completion": "Hello"}) for n in range(4)]
    data = {"train": rows[:2], "val": rows[2:]}
    tiny.fit(tmp_path / "run", {"a": llama}, method=SFT(), task=TextTask(), data=data, steps=1)
    assert "| loss | none |" in export(tmp_path / "run", tmp_path / "out")


def test_a_frozen_policy_claims_no_training(llama, tmp_path):
    tiny.fit(tmp_path / "run", {"a": llama, "b": {"model": llama, "frozen": True}}, steps=1)
    card = export(tmp_path / "run", tmp_path / "out", "--policy=b")
    assert "was frozen" in card and "No training was kept" in card and "after 1" not in card
    assert "grpo" not in ModelCard(card).data.tags


class Mine(GRPO):
    pass


def test_a_subclass_builds_on_the_cited_class(base, tmp_path):
    card = export(fit(tmp_path / "run", base, method=Mine(2)), tmp_path / "out")
    assert "`Mine` builds on `GRPO`, which follows this paper" in card


@pytest.mark.parametrize("more", [[], ["--merge"]], ids=["adapter", "merged"])
def test_the_cards_pipeline_and_the_manuals(base, tmp_path, monkeypatch, more):
    start = tiny.save_adapter(tmp_path / "start", base)
    run = fit(tmp_path / "run", base, {"adapter": start}, rollout={"max_new_tokens": 9})
    card = export(run, tmp_path / "out", *more)
    [row] = predict(run, [Problem("Your question", fields={"sum": "..."})])
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", card, re.S)), names := {})
    assert "... =" + names["output"]["generated_text"][-1]["content"] == row["reply"]

    manual = (Path(__file__).parents[2] / "docs/export.md").read_text()
    [code] = [x for x in re.findall(r"```python\n(.*?)```", manual, re.S) if "pipeline(" in x]
    code = code.replace("sums-adapter", "out").replace("What is 59 + 63?", "Your question")
    exec(code.replace("59 + 63", "..."), names := {})
    assert "... =" + names["output"]["generated_text"][-1]["content"] == row["reply"]


def test_the_card_and_the_console_say_how_to_lift_the_stops(run, tmp_path, capsys):
    card = export(run, tmp_path, "--merge")
    override = f"`eos_token_id={[tiny.EOS, tiny.END]}`"
    for text in (card, capsys.readouterr().err):
        assert "ends the reply to every prompt after 12 tokens" in text and override in text


def test_a_publishers_stop_token_ids_stay_end_tokens(tmp_path):
    model = tiny.save_model(tmp_path)
    ids = [tiny.EOS, 100]
    transformers.GenerationConfig(eos_token_id=ids, stop_token_ids=ids).save_pretrained(model)
    assert ModelSource(model).end_ids >= set(ids)
    ours = {"eos_token_id": ids, EXPORTED_STOPS: ids}
    transformers.GenerationConfig(**ours).save_pretrained(model)
    assert ModelSource(model).end_ids & set(ids) == {tiny.EOS}


def test_only_the_stop_text_from_the_environment_is_left_out(llama, tmp_path, monkeypatch):
    monkeypatch.setenv("WORDS", "hush7")
    run = fit_by_command(tmp_path, llama, "--model.rollout.stop=[zz, '${oc.env:WORDS}']")
    for name in ("today", "earlier"):
        card = export(run, tmp_path / name)
        assert transformers.GenerationConfig.from_pretrained(tmp_path / name).stop == ["zz"]
        assert "a reply may run on past it" in card and "as the run does" not in card
        if name == "today":
            as_earlier(run)


def test_relative_paths_are_shortened_wherever_the_export_runs():
    given = {"model": "alice/base", "adapter": "runs/alice/a", "train": ["alice/x.csv", "o/gsm8k"]}
    given |= {"other": "Qwen/Qwen2.5-1.5B", "rubric": "../alice/r.txt", "file": "/home/alice/f"}
    assert without_paths(given, ["alice/base"]) == {
        **{"model": ".../base", "adapter": ".../a", "train": [".../x.csv", "o/gsm8k"]},
        **{"other": "Qwen/Qwen2.5-1.5B", "rubric": ".../r.txt", "file": ".../f"},
    }


def test_a_rival_is_exported_as_it_answers_alone(pair, tmp_path):
    tiny.fit(tmp_path / "run", pair, method=tiny.short_agon(), task=MathTask(), steps=1)
    card = export(tmp_path / "run", tmp_path / "out", "--policy=b")
    assert "also answers after reading another reply" in card and "2607.07690" in card
    card = export(as_earlier(tmp_path / "run"), tmp_path / "old", "--policy=b")
    assert "also answers after reading another reply" in card


def test_an_earlier_checkpoint_gets_its_template_from_the_recipe(run, tmp_path, capsys):
    old = as_earlier(shutil.copytree(run, tmp_path / "run"))
    export(run, tmp_path / "new")
    assert "was not checked on its data" in export(old, tmp_path / "old")
    new, recovered = (tmp_path / name / "generation_config.json" for name in ("new", "old"))
    assert recovered.read_text() == new.read_text()
    assert prompt_of(tmp_path / "old", "1 + 1?", sum="1") == prompt_of(
        tmp_path / "new", "1 + 1?", sum="1"
    )
    assert "Read.\n\n1 + 1?" in prompt_of(tmp_path / "old", "1 + 1?", sum="1", context="Read.")
    recipe = old / "config.yaml"
    recipe.write_text(recipe.read_text().replace("Add.", "Edited."))
    assert "its own config.yaml is not beside it" in export(old, tmp_path / "edited")
    recipe.unlink()
    assert "config.yaml is not beside it" in export(old, tmp_path / "alone")
    assert "warning: The `trained` template cannot write" in capsys.readouterr().err


def fit_by_command(folder, llama, *more):
    (folder / "rows.jsonl").write_text(json.dumps({"question": "1 + 1?", "answer": "2"}))
    model = {"policies": {"a": {"model": llama}}, "method": "GRPO", "task": "MathTask"}
    recipe = {"model": model | {"rollout": {"max_new_tokens": 2}}}
    recipe["data"] = {"train": str(folder / "rows.jsonl"), "batch_size": 1}
    recipe["trainer"] = {"max_steps": 1, "default_root_dir": str(folder / "run")}
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    main(["fit", f"--config={folder / 'recipe.yaml'}", *more])
    return folder / "run"


def test_a_question_template_from_the_environment_is_left_out(llama, tmp_path, monkeypatch):
    monkeypatch.setenv("WORDS", "hush7 {question}")
    columns = {"question": "${oc.env:WORDS}"}
    source = json.dumps({"path": str(tmp_path / "rows.jsonl"), "columns": columns})
    card = export(fit_by_command(tmp_path, llama, f"--data.train={source}"), tmp_path / "out")
    assert "Build the question as the run did" in card and "has not been verified" in card
    assert not [p for p in (tmp_path / "out").rglob("*.*") if b"hush7" in p.read_bytes()]


@pytest.mark.parametrize("key", ["policies.a.system_prompt", "task.instruction"])
def test_a_prompt_from_the_environment_is_left_out(llama, tmp_path, monkeypatch, capsys, key):
    monkeypatch.setenv("WORDS", "hush7")
    fit_by_command(tmp_path, llama, f"--model.{key}=${{oc.env:WORDS}}")
    card = export(tmp_path / "run", tmp_path / "out")
    assert all("value from the environment" in text for text in (card, capsys.readouterr().err))
    assert "hush7" not in str(tiny.checkpoint(tmp_path / "run")["lightning_cohort"]["export"])
    assert not [p for p in (tmp_path / "out").rglob("*.*") if b"hush7" in p.read_bytes()]
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    with pytest.raises(TemplateError, match="from the environment"):
        tokenizer.apply_chat_template(PROBLEMS[0].dialogue, chat_template="trained")
