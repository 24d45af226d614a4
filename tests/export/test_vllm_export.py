"""A real vLLM serves an export with the commands of docs/export.md."""

import json
import urllib.error
import urllib.request

import pytest

from lightning_cohort import predict
from lightning_cohort.cli import main
from lightning_cohort.policies.source import EXPORTED_STOPS
from tests import tiny
from tests.export.test_card import PROBLEMS, STOP, fit
from tests.rollout.engines.test_vllm import serving

pytestmark = [pytest.mark.vllm, pytest.mark.xdist_group("export")]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("export")
    base = tiny.save_model(root / "base", **tiny.WIDE)
    start = tiny.save_adapter(root / "start", base, target_modules=["q_proj", "down_proj"])
    return fit(
        root / "run", base, {"adapter": start}, rollout={"max_new_tokens": 12, "stop": STOP[:-1]}
    )


def ask(url, model, problem, **more):
    body = {"model": model, "messages": problem.dialogue, "temperature": 0} | more
    request = urllib.request.Request(
        f"{url}/v1/chat/completions",
        json.dumps(body).encode(),
        {"Content-Type": "application/json"},
    )
    with urllib.request.urlopen(request) as response:
        return json.load(response)["choices"][0]["message"]["content"]


@pytest.mark.parametrize("merge", [False, True], ids=["adapter", "merged"])
def test_it_gives_predicts_replies(run, tmp_path, merge):
    out = tmp_path / "out"
    main(["export", str(run), f"--output={out}", *["--merge"] * merge])
    flags = [f"--chat-template={out}/additional_chat_templates/trained.jinja"]
    flags += [] if merge else [f"--generation-config={out}", f"--lora-modules=a={out}"]
    model, more = (
        str(out) if merge else "a",
        {"stop": STOP[:-1], "include_stop_str_in_output": True},
    )
    with serving(out if merge else run.parent / "base", tmp_path / "log", *flags) as url:
        for problem, row in zip(PROBLEMS, predict(run, PROBLEMS), strict=True):
            text = ask(url, model, problem, chat_template_kwargs=problem.fields, **more)
            # Random bytes are no UTF-8, and vLLM holds back a character that may be unfinished.
            assert f"{problem.fields['sum']} ={text}".rstrip("\ufffd") == row["reply"].rstrip(
                "\ufffd"
            )
        with pytest.raises(urllib.error.HTTPError) as refusal:
            ask(url, model, PROBLEMS[0])
        assert b"needs the column 'sum'" in refusal.value.read()
        if merge:  # A new run on the export has stops of its own.
            rollout = {"engine": "vllm", "vllm": {"servers": {"a": url}}}
            _, new = tiny.fit(tmp_path / "next", {"a": str(out)}, steps=1, rollout=rollout)
            stops = set(json.loads((out / "generation_config.json").read_text())[EXPORTED_STOPS])
            turns = [turn for episode in new.batches[0].episodes for turn in episode.turns]
            assert any(stops & set(turn.token_ids[:-1]) for turn in turns)
