import pytest
import transformers

from lightning_cohort.cli import main
from lightning_cohort.rollout import engine_choice as selection
from tests import tiny


@pytest.fixture
def plan(tmp_path, capsys):
    """Plan agon-0.6b for a GPU, on a config with the size of Qwen3-0.6B and no weights."""
    shape = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28}
    shape |= {"num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128}
    transformers.Qwen3Config(**shape, max_position_embeddings=40960).save_pretrained(tmp_path)
    tiny.save_tokenizer(tmp_path, tiny.TEMPLATE + "{{ enable_thinking }}")
    (tmp_path / "rows.jsonl").write_text('{"question": "1 + 1?", "answer": "2"}')

    def run(*more):
        local = [f"--model.policies.{name}.model={tmp_path}" for name in "ab"]
        local += [f"--data.train={tmp_path / 'rows.jsonl'}", "--data.val=null"]
        main(["plan", "--config=agon-0.6b", "--memory_gb=24", *local, *more])
        return capsys.readouterr()

    return run


def test_days_on_the_fallback_engine_are_announced(plan, monkeypatch):
    monkeypatch.setattr(selection, "find_spec", lambda _: None)
    assert " days on a GPU" in plan().err
    assert "may take" not in plan("--model.rollout.max_new_tokens=64").err


def test_with_vllm_it_fits_its_card_with_a_fifth_to_spare(plan, monkeypatch):
    monkeypatch.setattr(selection, "find_spec", lambda _: True)
    printed = plan()
    assert "may take" not in printed.err
    assert float(printed.out.partition("peak")[2].split()[0]) <= 19.2


def test_fit_says_so_before_its_first_step(pair, tmp_path, capsys):
    with pytest.raises(tiny.Crash.Error):
        tiny.fit(tmp_path, pair, steps=10**8, trainer={"callbacks": [tiny.Crash(after=0)]})
    printed = capsys.readouterr().err
    assert 0 < printed.index(" days on a CPU") < printed.index("Loading")
