"""Plant a secret in each kind of place, and search every byte that is written."""

import csv
import json
import os
import zipfile
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
import yaml

from lightning_cohort.cli import main
from lightning_cohort.core import masking
from lightning_cohort.core.hashing import fingerprint
from lightning_cohort.core.masking import masked
from lightning_cohort.core.secrets import SECRET, is_secret_name
from lightning_cohort.methods import GRPO
from lightning_cohort.recipe.parsed import Recipe
from lightning_cohort.rewards.weighted import WeightedRewards
from lightning_cohort.run import migrate
from tests import tiny
from tests.api_server import api_server
from tests.in_process import sweeps_in_process

MARK = "madeup"


class Keyed(tiny.FirstByte):
    def __init__(self, endpoint: str = "", judge_token: str = "", headers: dict | None = None):
        self.instruction = endpoint

    def prompt(self, problem):
        return f"{problem.question} {self.instruction}"


def keyed_reward(**given):
    assert not any("oc.env" in str(value) or SECRET in str(value) for value in given.values())
    return lambda completions, **_: [*map(len, completions)]


def leaks(*roots):
    def contents(path):
        if not zipfile.is_zipfile(path):
            return path.read_bytes()
        with zipfile.ZipFile(path) as archive:
            return b"".join(map(archive.read, archive.namelist()))

    files = [p for root in map(Path, roots) for p in [root, *root.rglob("*")] if p.is_file()]
    assert files
    return [str(p) for p in files if MARK in str(p) or MARK.encode() in contents(p)]


@pytest.fixture
def recipe(llama, tmp_path, monkeypatch):
    """Writes a recipe whose reward function has these arguments, and returns its flag."""
    monkeypatch.chdir(tmp_path)
    rows = [{"question": f"{n}?", "answer": "1"} for n in range(4)]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))

    def write(arguments, policies=(), method="GRPO", **task):
        function = {"class_path": f"{__name__}.keyed_reward", "init_args": arguments}
        options = {"group_size": 2, "reward_funcs": [function]}
        model = {
            "policies": {"a": {"model": llama}} | dict(policies),
            "method": {"class_path": method, "init_args": options},
            "task": {"class_path": f"{__name__}.Keyed", "init_args": task},
            "rollout": {"max_new_tokens": 2},
        }
        data = {"train": "rows.jsonl", "val": "rows.jsonl", "batch_size": 2}
        trainer = {"max_steps": 1, "default_root_dir": "run"}
        Path("r.yaml").write_text(json.dumps({"trainer": trainer, "model": model, "data": data}))
        return "--config=r.yaml"

    with patch.dict(os.environ, {name: f"{MARK}-{name}" for name in "ABCDEF"}):
        yield write


def test_the_names_of_secrets():
    names = """api_key apiKey X-Api-Key Authorization judge_token HF_TOKEN token client_secret auth
    password openai_key Ocp-Apim-Subscription-Key Cookie credentials aws_secret_access_key"""
    given = dict.fromkeys(names.split(), "abc-123")
    assert masked({"more": [given]}) == {"more": [dict.fromkeys(given, SECRET)]}
    others = """api_key_env max_tokens eos_token answer_key tokenizer keywords author secretary
    monkey password_file pass_at_k"""
    assert [name for name in others.split() if is_secret_name(name)] == []


def test_what_is_a_secret_by_its_place_or_its_form():
    kept = {
        "policies": {"secret": {"model": "org/name"}},
        "filter": {"token": "abc"},
        "judge_token": "<|judge|>",
        "url": "https://host:80/v1?page=2",
        "api_key": None,
        "rank_key": "score",
        "first_pass": "draft",
        "fields": ["password", "username"],
    }
    assert masked(kept) == kept
    given = {"auth": ["me", "pw"], "a": "https://me:pw@host/x", "b": "http://h/?api_key=1"}
    given |= {"c": "Bearer abcdefgh", "password": 123456}
    given |= {"d": "Authorization: Bearer abcdefgh", "e": "--api-key=abcdefgh"}
    assert masked(given) == dict.fromkeys(given, SECRET) | {"auth": [SECRET] * 2}
    pairs = [["X-Api-Key", MARK], ["-v", "--hf-token", MARK], {"name": "Cookie", "value": MARK}]
    assert masked(pairs) == json.loads(json.dumps(pairs).replace(MARK, SECRET))


def test_just_the_keys_that_read_the_environment_keep_their_interpolations(recipe, capsys):
    os.environ |= {"JSON": json.dumps({"login": MARK}), "PIN": "x1", "ODD": f"it's: {MARK} #9"}
    os.environ |= {"PEM": f"{MARK}\nline two", "STYLE": "lightning_cohort"}
    arguments = {
        "parsed": "${oc.env:JSON}",
        "decoded": "${oc.decode:${oc.env:A}}",
        "password": "${oc.env:ODD}",
        "lines": "${oc.env:PEM}",
        "api_key": "${oc.env:UNSET,EMPTY}",
        "style": "${oc.env:STYLE}",
        "literal": "lightning_cohort-base",
        "marker": "####",
    }
    flag = recipe(arguments | {"mixed": "${oc.env:PIN}-${seed_everything}"})
    with pytest.raises(SystemExit):
        main(["fit", flag, "--seed_everything=3", "--print_config"])
    parsed = Recipe([flag, "--seed_everything=3"])
    printed = yaml.safe_load(capsys.readouterr().out)["model"]
    for model in (printed, parsed.resolved()["model"], parsed.module().recipe()):
        [function] = model["method"]["init_args"]["reward_funcs"]
        assert function["init_args"] == arguments | {"mixed": "${oc.env:PIN}-3"}
        assert model["method"]["class_path"] == "lightning_cohort.methods.GRPO"


def test_the_stored_recipe_keeps_texts_that_look_like_other_values(recipe):
    arguments = {"number": "007", "marker": "####", "texts": ["null", "a: b"]}
    stored = Recipe([recipe(arguments)]).resolved()["model"]["method"]["init_args"]
    assert stored["reward_funcs"][0]["init_args"] == arguments


def test_each_plain_secret_gets_a_variable_of_its_own(recipe):
    given = {"servers_by_rank": [{"api_key": "one-1"}, {"api_key": "one-1"}], "token": "two-2"}
    Path("child.yaml").write_text(json.dumps(Recipe([recipe(given)]).for_child_process()))
    [function] = Recipe(["--config=child.yaml"]).config.model.method.init_args.reward_funcs
    assert function["init_args"] == given
    assert "one-1" not in Path("child.yaml").read_text()


def test_a_run_its_report_and_its_export_hold_no_secret(recipe, capsys):
    os.environ |= {"PIN": "x1", "RATE": "0.03"}
    arguments = {"plain": "${oc.env:A}", "short": "${oc.env:PIN}"}
    arguments["headers"] = {"Authorization": "Bearer ${oc.env:B}"}
    with api_server(lambda body: "1") as (url, seen):
        os.environ["D"] = url.replace("/v1", f"/{MARK}/v1")
        peer = {"model": "${oc.env:C}", "api": "${oc.env:D}"}
        peer["api_options"] = {"x-api-key": "${oc.env:E}"}
        flag = recipe(arguments, {"peer": peer}, "CoRL", endpoint="at ${oc.env:F}")
        logger = {"class_path": "CSVLogger", "init_args": {"save_dir": "logs"}}
        extra = [f"--trainer.logger={json.dumps(logger)}", "--model.optimizer.lr=${oc.env:RATE}"]
        main(["fit", flag, *extra, "--model.task.judge_token=${oc.env:A}"])
        os.environ["B"] = f"{MARK}-replaced"
        main(["fit", "--config=run/config.yaml", "--ckpt_path=last"])
        main(["validate", "--config=run/config.yaml", "--ckpt_path=last"])
    assert {(body["model"], body["x-api-key"]) for body in seen} == {(f"{MARK}-C", f"{MARK}-E")}
    main(["report", "run"])
    main(["export", "run", "--output=exported"])
    assert leaks("run", "logs", "exported") == []
    assert MARK not in capsys.readouterr().err
    assert "pytest" not in Path("exported/README.md").read_text()  # In the base model's path
    stored = yaml.safe_load(Path("run/config.yaml").read_text())["model"]
    assert stored["method"]["init_args"]["reward_funcs"][0]["init_args"] == arguments
    assert stored["optimizer"]["lr"] == 0.03
    assert "${oc.env:PIN}" in Path("run/tensorboard/hparams.yaml").read_text()
    assert all(json.loads(p.read_text())["is_own"] for p in Path("run").rglob("scores/*.json"))


@pytest.mark.slow
def test_a_sweep_hands_plain_secrets_to_its_runs_and_stores_none(recipe):
    flag = recipe({"judge_token": f"{MARK}-1", "url": "${oc.env:A}"}, headers={"x-api-key": MARK})
    sweep = ["sweep", flag, "--seeds=1", "--vary", "model.policies.a.system_prompt=${oc.env:B},Hi"]
    with sweeps_in_process() as started:
        main(sweep)
        masking._typed.clear()  # As if other arms came first, which renumbers the variables
        main(sweep)
        os.environ["A"] = "another address"
        with pytest.raises(SystemExit):
            main(sweep)
    assert len(started) == 2
    assert leaks("run") == []


def test_a_secret_that_was_not_stored_is_asked_for_by_its_key(recipe, capsys):
    main(["fit", recipe({}, judge_token=MARK)])
    assert leaks("run") == []
    with pytest.raises(SystemExit):
        main(["validate", "--config=run/config.yaml"])
    assert "model.task.init_args.judge_token is a secret" in capsys.readouterr().err


def test_secrets_from_python_are_masked(llama, tmp_path):
    function = {"class_path": f"{__name__}.keyed_reward", "init_args": {"hub_token": MARK}}
    task = Keyed(judge_token=MARK, headers={"X-Api-Key": MARK})
    options = {"method": GRPO(2, reward_funcs=[function]), "data": {"val": tiny.problems(2)}}
    tiny.fit(tmp_path, {"a": llama}, task=task, steps=1, **options)
    assert leaks(tmp_path) == []


@pytest.mark.slow
def test_runs_with_other_values_of_a_variable_are_other_arms(recipe, capsys):
    flag = recipe({"api_key": "${oc.env:B}"})
    for seed, (prompt, key) in enumerate([("one", "k1"), ("one", "k2"), ("two", "k2")]):
        os.environ |= {"A": prompt, "B": key}
        own = [f"--seed_everything={seed}", f"--trainer.default_root_dir={seed}"]
        main(["fit", flag, *own, "--model.policies.a.system_prompt=${oc.env:A}"])
    main(["compare", "0", "1", "2", "--output=table.csv"])
    rows = csv.DictReader(Path("table.csv").read_text().splitlines())
    arms = {row["arm"]: row["seeds"] for row in rows}
    assert sorted(arms.values()) == ["1", "2"] and all("$A=#" in name for name in arms)


def test_the_pages_of_an_earlier_releases_run_do_not_print_what_it_stored(recipe):
    main(["fit", recipe({"plain": "PLANT", "url": "http://h/PLANT", "judge_token": "${oc.env:A}"})])
    config, status = Path("run/config.yaml"), Path("run/status.json")
    config.write_text(config.read_text().replace("PLANT", MARK).replace("${oc.env:A}", MARK))
    status.write_text(json.dumps({"finished": True}))
    stored = tiny.checkpoint("run")  # The card shows only a recipe that the checkpoint has too.
    stored["hyper_parameters"] = yaml.safe_load(config.read_text())["model"]
    torch.save(stored, "run/checkpoints/last.ckpt")
    main(["report", "run", "--output=page.html"])
    main(["export", "run", "--output=exported"])
    Path("run/metrics.jsonl").unlink()
    Path("run/metrics.csv").unlink()  # As if it had stopped before its first step
    main(["report", "run", "--output=early.html"])
    assert leaks("page.html", "early.html", "exported") == []
    assert "keyed_reward" in Path("exported/README.md").read_text()


def test_an_earlier_checkpoint_takes_another_token_but_no_other_argument():
    def entry(**arguments):
        return {"class_path": f"{__name__}.keyed_reward", "init_args": arguments}

    old = entry(judge_token=MARK, level=1)
    stored = {"identity": {"reward_funcs.init_args": {"lambda": fingerprint(old["init_args"])}}}
    checkpoint = {"hyper_parameters": {"method": {"init_args": {"reward_funcs": [old]}}}}
    hashes = migrate.record(stored | {"format_version": 2}, checkpoint)["identity"][
        "reward_funcs.init_args"
    ]
    assert hashes == WeightedRewards(entry(judge_token="another", level=1)).arguments
    assert hashes != WeightedRewards(entry(judge_token=MARK, level=2)).arguments
