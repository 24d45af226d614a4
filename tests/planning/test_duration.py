import re
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pytest
import torch
import transformers

from lightning_cohort.cli import main
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.methods import Agon
from lightning_cohort.planning import cards, costs, duration
from lightning_cohort.planning import plan as printing
from lightning_cohort.planning.costs import Paths
from lightning_cohort.rollout import engine_choice as selection
from lightning_cohort.rollout.engines.base import Completion
from lightning_cohort.rollout.engines.transformers.engine import TransformersEngine
from lightning_cohort.training import trainer
from tests import tiny

VLLM, OURS = Paths(True, True), Paths(False, True)
HOURS = {"seconds": 1 / 3600, "minutes": 1 / 60, "hours": 1, "days": 24}


@pytest.fixture
def plan(tmp_path, capsys):
    """Plan agon-0.6b for a GPU, on a config with the size of Qwen3-0.6B and no weights."""
    shape = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28}
    shape |= {"num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128}
    shape |= {"max_position_embeddings": 40960, "tie_word_embeddings": True}
    transformers.Qwen3Config(**shape).save_pretrained(tmp_path)
    tiny.save_tokenizer(tmp_path, tiny.TEMPLATE + "{{ enable_thinking }}")
    (tmp_path / "rows.jsonl").write_text('{"question": "1 + 1?", "answer": "2"}')

    def run(*more, gb=24):
        local = [f"--model.policies.{name}.model={tmp_path}" for name in "ab"]
        local += [f"--data.train={tmp_path / 'rows.jsonl'}", "--data.val=null"]
        main(["plan", "--config=agon-0.6b", f"--memory_gb={gb}", *local, *more])
        return capsys.readouterr()

    return run


def hours(text, after):
    number, unit = re.search(rf"{after} ([\d,]+) (\w+)", text).groups()
    return int(number.replace(",", "")) * HOURS[unit]


@pytest.mark.parametrize("engine", ["transformers", "vLLM"])
def test_days_are_announced_under_either_engine(plan, monkeypatch, engine):
    monkeypatch.setattr(selection, "find_spec", lambda _: engine == "vLLM")
    printed = plan()
    assert f"Estimated time with {engine}" in printed.out and "no GPU" in printed.out
    assert hours(printed.out, "L4:") > 2 * hours(printed.out, "4090:") > 4 * 24
    assert re.search(r"days on the L4.* Only 1\d such replies fit", printed.err)
    whole = hours(printed.err, "about")
    assert hours(printed.err, "max_new_tokens at 6144 it would take") < whole / 2
    assert hours(printed.err, "H100 it would take") < whole / 8
    assert float(printed.out.partition("peak")[2].split()[0]) <= 19.2


def test_a_short_run_gets_its_estimate_and_no_warning(plan):
    printed = plan("--model.rollout.max_new_tokens=64", gb=15)
    assert 0.1 < hours(printed.out, "T4:") < 24
    assert "may take" not in printed.err


@pytest.mark.slow
def test_a_teachers_scoring_takes_time_and_its_weights_take_memory(plan, tmp_path, capsys):
    large = tmp_path / "large"
    transformers.AutoConfig.from_pretrained(tmp_path, intermediate_size=30720).save_pretrained(
        large
    )
    tiny.save_tokenizer(large)

    def planned(teacher):
        local = [f"--model.policies.student.model={tmp_path}", "--trainer.max_steps=3000"]
        local += [f"--model.assistants.teacher.model={teacher}", "--data.batch_size=512"]
        main(["plan", "--config=distill-cpu", "--memory_gb=80", *local])
        return capsys.readouterr().out

    same, larger = planned(tmp_path), planned(large)
    assert f"teacher ({large}) scores about 1 text(s) for each sampled reply" in larger
    assert hours(larger, "scoring") > 1.5 * hours(same, "scoring") > 0
    assert hours(larger, "training") == hours(same, "training")
    bases = [float(text.partition("bases")[2].split()[0]) for text in (same, larger)]
    assert bases == pytest.approx([1.1, 1.11 + 5.54], abs=0.1)
    assert ", scoring " not in plan().out


@pytest.fixture
def game(plan, tmp_path, monkeypatch):
    """One step of CoSIR, whose opening prompts have 1,000 tokens."""
    runs = []
    monkeypatch.setattr(printing, "print_plan", runs.append)
    agent = [f"--model.policies.agent.model={tmp_path}", "--model.policies.agent.adapter=null"]
    sizes = ["--data.train.size=2", "--data.val.size=2", "--trainer.max_steps=1"]
    main(["plan", "--config=cosir-ratings-cpu", "--memory_gb=16", *agent, *sizes])
    monkeypatch.setattr(duration, "_prompt_tokens", lambda *_: 1000)
    return runs[0]


def test_prompts_and_a_held_out_games_turns_take_time(game):
    found = duration.estimate_duration(game, cards.T4, OURS, reply=0)
    # Two validations of two games, in each of which 0.6B weights read 7 prompts
    assert found.validation == pytest.approx(2 * 2 * 7 * 1000 * 2 * 0.6e9 / 26e12, rel=0.02)


def test_it_counts_the_prompt_tokens_that_agon_reads(roomy, tmp_path, monkeypatch):
    def sample(engine, jobs, *_):
        """Replies of 40 tokens that all differ."""
        encode = engine._policies["a"].chat.encode_text
        return [Completion(list(encode(f"{next(numbers):x>40}")), [0.0] * 40) for _ in jobs]

    runs, numbers = [], count()
    monkeypatch.setattr(TransformersEngine, "sample", sample)
    monkeypatch.setattr(trainer, "announce_duration", lambda run, _: runs.append(run))
    policies, rollout = {"a": roomy, "b": roomy}, {"max_new_tokens": 40, "max_sampler_gap": 99}
    data = {"train": tiny.problems(2)}
    _, real = tiny.fit(tmp_path, policies, steps=1, method=Agon(4), rollout=rollout, data=data)
    read = sum(map(len, {prompt for _, prompt, _ in real.samples()[0]}))
    for name in ("sampling_seconds", "training_seconds"):  # A second for each token of a prompt
        monkeypatch.setattr(costs.BaseCost, name, lambda _, groups, __, size, ___: groups * size)
    found = duration.estimate_duration(runs[0], cards.T4, OURS, reply=40)
    assert (found.sampling, found.training) == pytest.approx((read, read), rel=0.02)


def test_a_games_messages_lengthen_the_prompts_that_a_group_shares(game, monkeypatch):
    monkeypatch.setattr(costs.BaseCost, "training_seconds", lambda _, n, __, size, ___: n * size)
    found = duration.estimate_duration(game, cards.T4, OURS, reply=50)
    assert found.training == game.data.batch_size * sum(1000 + 50 * n for n in range(7))


def test_a_remedy_that_would_not_help_is_not_named(plan):
    warning = plan(gb=141).err
    assert "on the H200" in warning and "H100" not in warning


def test_only_a_long_gpu_run_compiles_by_default(plan, monkeypatch):
    assert "The layers are compiled" in plan().out
    runs = []
    monkeypatch.setattr(printing, "print_plan", runs.append)
    plan()
    [run] = runs
    short = replace(run, schedule=run.schedule._replace(max_steps=1))
    on_cpu = replace(run, hardware=Hardware.choose("cpu"))
    sharded = replace(run, hardware=run.hardware._replace(is_sharded=True))

    def compiles(run, **changes):
        return duration.chosen_paths(replace(run, **changes)).is_compiled

    assert compiles(run)
    assert not (compiles(on_cpu) or compiles(sharded) or compiles(run, torch_compile=False))
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    assert not compiles(run)
    monkeypatch.undo()
    run.collector.sampler.settings.max_new_tokens = 100
    assert not compiles(short)
    assert compiles(short, torch_compile=True)


def test_long_replies_cost_the_reading_of_their_cache(plan, monkeypatch):
    runs = []
    monkeypatch.setattr(printing, "print_plan", runs.append)
    plan(
        "--model.rollout.engine=transformers",
        "--trainer.max_steps=1",
        "--trainer.val_check_interval=1",
        gb=80,
    )
    [run] = runs
    found = duration.estimate_duration(run, cards.H100, VLLM, 12288)
    # 128 replies, each of whose tokens reads the 16-bit keys and values of half a reply. The 64
    # challenges read a whole draft too.
    cache = (128 * 6144 + 64 * 12288) * 12288 * (28 * 8 * 128 * 2 * 2) / 2700e9
    assert cache < found.sampling < 1.3 * cache
    # prime-rl reports 13,300 tokens a second for this model and card, on 16,384 tokens.
    assert 0.5 < (128 + 64) * 12288 / found.training / 13_300 < 2.5
    eager, compiled = (
        duration.estimate_duration(run, cards.H100, Paths(False, on), 12288).total
        for on in (False, True)
    )
    saved = costs.DECODE_KERNELS["eager"] - costs.DECODE_KERNELS["compiled"]
    assert eager - compiled >= 0.99 * 2 * 12288 * 28 * saved * 2e-6
    spread = replace(run, schedule=run.schedule._replace(world_size=2), updates_per_step=2)
    shared = duration.estimate_duration(spread, cards.H100, VLLM, 12288)
    assert shared.training == pytest.approx(found.training)
    assert found.sampling / 2 <= shared.sampling < 0.6 * found.sampling


@pytest.mark.parametrize(
    ("card", "name", "bandwidth", "flops"),
    [  # The published peaks, in GB and in dense 16-bit TFLOPs a second
        (("Tesla T4", 7, 5, 40, 1590, 5001, 256), "Tesla T4", 320, 65),
        (("GeForce RTX 3090", 8, 6, 82, 1695, 9751, 384), "GeForce RTX 3090", 936, 71),
        (("NVIDIA A100", 8, 0, 108, 1410, 1215, 5120), "NVIDIA A100", 1555, 312),
        (("A virtual GPU", 8, 9, 142, 0, 0, 0), "L40S", 864, 362),
    ],
)
def test_a_card_is_rated_from_its_own_properties(monkeypatch, card, name, bandwidth, flops):
    keys = "name major minor multi_processor_count clock_rate memory_clock_rate memory_bus_width"
    found = SimpleNamespace(**dict(zip(keys.split(), card, strict=True)), total_memory=45 * 2**30)
    found.clock_rate *= 1000
    found.memory_clock_rate *= 1000
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: found)
    [rated] = cards.cards_for(Hardware(torch.device("cuda"), torch.float16))
    assert rated.name == name
    assert rated[1:3] == pytest.approx((0.8e9 * bandwidth, 0.4e12 * flops), rel=0.02)


def test_fit_says_so_before_its_first_step(pair, tmp_path, capsys):
    with pytest.raises(tiny.Crash.Error):
        tiny.fit(tmp_path, pair, steps=10**8, trainer={"callbacks": [tiny.Crash(after=0)]})
    printed = capsys.readouterr().err
    assert 0 < printed.index(" days on a CPU") < printed.index("Loading")


def test_on_a_gpu_fit_gives_the_estimate_of_a_short_run_too(plan, monkeypatch, capsys):
    runs = []
    monkeypatch.setattr(printing, "print_plan", runs.append)
    plan("--model.rollout.max_new_tokens=64")
    duration.announce_duration(runs[0], OURS)
    whole = hours(capsys.readouterr().err, "L4:")
    duration.announce_duration(replace(runs[0], step=300), OURS)
    assert hours(capsys.readouterr().err, "L4:") == pytest.approx(whole / 5, rel=0.25)
