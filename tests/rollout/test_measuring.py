"""Requests with a `continuation`, against plain transformers."""

from dataclasses import replace

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from lightning_cohort import CohortError, Problem, Request, Turn
from lightning_cohort.core import ranks
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.policies.cohort import Cohort
from lightning_cohort.rollout.engines.transformers.engine import TransformersEngine
from lightning_cohort.rollout.sampler import Sampler, SamplingContext
from lightning_cohort.rollout.settings import RolloutSettings
from tests import tiny, tiny_vision
from tests.test_docs import python_in

WHY = Problem("Why?", id="row 1")
OPENING = "Read all of this before you answer. " * 3


def sampler_of(policies, **assistants):
    cohort = tiny.load_cohort(policies, assistants=assistants)
    return Sampler(cohort, RolloutSettings(max_new_tokens=5, temperature=0.7))


@pytest.fixture(scope="module")
def sampler(llama, adapter, tiny_model):
    policies = {"a": {"model": llama, "adapter": adapter}}
    policies["frozen"] = policies["a"] | {"frozen": True}
    served = {"model": "any", "api": "http://127.0.0.1:1/v1"}  # It is never called.
    return sampler_of(policies, same=llama, other=tiny_model("gpt2"), served=served)


@pytest.fixture(scope="module")
def plain(llama, adapter, tiny_model):
    load = transformers.AutoModelForCausalLM.from_pretrained
    found = dict.fromkeys(("a", "frozen"), tiny.plain_peft(llama, adapter))
    return found | {"same": load(llama), "other": load(tiny_model("gpt2"))}


def assert_plain(turn, model, temperature=1.0):
    expected = tiny.plain_logprobs(model, turn.prompt_ids, turn.token_ids, temperature)
    torch.testing.assert_close(torch.tensor(turn.logprobs), expected, rtol=0, atol=1e-4)


def fed_tokens(sampler, requests):
    """The requests' turns, and how many tokens the model of policy a was given."""
    counts, layer = [], sampler.policy("a").base.scorer.model.get_input_embeddings()
    with layer.register_forward_pre_hook(lambda _, args: counts.append(args[0].numel())):
        return [turn for [turn] in sampler.generate(requests)], sum(counts)


@pytest.mark.parametrize("name", ["a", "frozen", "same", "other"])
@pytest.mark.parametrize("temperature", [None, 0.5])
def test_text_ids_and_a_turn_get_plain_transformers_log_probs(sampler, plain, name, temperature):
    encode = sampler.policy(name).source.tokenizer.encode
    [[written]] = sampler.generate([Request("a", Problem("Who?"))])
    given = ["about", [5, 6, tiny.END], torch.tensor([7, 8]), written]
    asked = [Request(name, WHY, continuation=each, temperature=temperature) for each in given]
    text, ids, tensor, again = turns = [turn for [turn] in sampler.generate(asked)]
    assert text.prompt_ids == ids.prompt_ids == tuple(encode("user: Why?<end>assistant: "))
    assert (text.text, text.token_ids) == ("about", tuple(encode("about")[1:]))
    assert (ids.token_ids, tensor.token_ids) == ((5, 6, tiny.END), (7, 8))
    assert (again.prompt_ids, again.token_ids) == (written.prompt_ids, written.token_ids)
    for turn in turns:
        assert_plain(turn, plain[name], temperature or 1.0)


def test_scoring_beside_sampling_changes_neither(sampler, plain):
    sample = Request("a", WHY, n=2)
    score = Request("a", WHY, continuation="so", answer_prefix="Just ")
    [alone] = sampler.generate([sample], SamplingContext(3))
    asked = [score, sample, replace(score, policy="other", temperature=2.0)]
    [first], beside, [last] = sampler.generate(asked, SamplingContext(3))
    assert [turn.token_ids for turn in beside] == [turn.token_ids for turn in alone]
    assert first.prompt.endswith("assistant: Just ")
    assert_plain(first, plain["a"])
    assert_plain(last, plain["other"], 2.0)
    assert_plain(beside[0], plain["a"], 0.7)


def test_a_prompt_and_a_repeated_continuation_are_computed_once(sampler, plain):
    texts = ["one", "two", "three", "one"]
    turns, fed = fed_tokens(sampler, [Request("a", WHY, continuation=text) for text in texts])
    assert fed == len(turns[0].prompt_ids) + len("ontwthre")  # A last token predicts nothing.
    for turn in turns:
        assert_plain(turn, plain["a"])


def test_prompts_that_differ_near_their_ends_share_their_opening(sampler, plain):
    questions = [OPENING, f"{OPENING}Who?", f"{OPENING}When?", "Something else?"]
    asked = [Request("a", Problem(question), continuation="Yes") for question in questions]
    turns, fed = fed_tokens(sampler, asked)
    apart = sum(len(turn.prompt_ids + turn.token_ids) - 1 for turn in turns)
    assert fed <= apart - 2 * len(OPENING)
    for turn in turns:
        assert_plain(turn, plain["a"])


@pytest.mark.parametrize("kind", ["mistral", "lfm2", "mamba"])
def test_shared_openings_with_a_sliding_window_or_recurrent_layers(tiny_model, kind):
    sampler = sampler_of({"a": {"model": tiny_model("llama")}}, reader=tiny_model(kind))
    sampler.limits.micro_batch_tokens = 140
    asked = [Request("reader", Problem(OPENING + "?" * n), continuation="No") for n in range(4)]
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_model(kind))
    for [turn] in sampler.generate(asked):
        assert_plain(turn, model)


def test_turns_with_one_opening_are_still_divided_among_ranks(sampler, monkeypatch):
    policy, counts = sampler.policy("a"), []
    asked = [Request("a", Problem(f"{OPENING}{n}"), continuation="Yes") for n in range(6)]

    def count(samples, *_):
        counts.append(len(list(samples)))
        raise InterruptedError

    monkeypatch.setattr(sampler, "sleep", lambda: None)
    monkeypatch.setattr(policy, "measure", count)
    monkeypatch.setattr(ranks, "size", lambda: 2)
    for rank in range(2):
        monkeypatch.setattr(ranks, "index", lambda rank=rank: rank)
        with pytest.raises(InterruptedError):
            sampler.generate(asked)
    assert counts == [3, 3]


def test_the_engine_sleeps_before_a_scoring_pass(sampler, monkeypatch):
    events, policy = [], sampler.policy("other")
    measure = policy.measure
    monkeypatch.setattr(TransformersEngine, "sleep", lambda _: events.append("sleep"))
    monkeypatch.setattr(policy, "measure", lambda *args: events.append("pass") or measure(*args))
    sampler.generate([Request("a", WHY)])
    sampler.generate([Request("other", WHY, continuation="x"), Request("a", WHY)])
    assert events == ["sleep", "pass"]


def test_an_empty_continuation_has_no_log_probs(sampler):
    asked = [Request("a", WHY, continuation=given, offsets=True) for given in ("", [], "xy")]
    turns = [turn for [turn] in sampler.generate(asked)]
    assert [len(turn.logprobs) for turn in turns] == [0, 0, 2]
    assert [turn.offsets for turn in turns] == [(), (), (1, 2)]
    assert sampler.generate(asked[:1])[0][0].logprobs == ()


def test_a_tools_output_is_read_and_not_scored(sampler, plain):
    turn = Turn("a", prompt_ids=(0, 9), token_ids=(5, 6, 7), tool_mask=(True, False, True))
    [[scored]] = sampler.generate([Request("other", WHY, continuation=turn)])
    first, _, last = tiny.plain_logprobs(plain["other"], (0, 9), (5, 6, 7)).tolist()
    assert scored.logprobs == pytest.approx((first, 0, last), abs=1e-4)


def test_the_method_in_the_docs_trains(llama, tiny_model, tmp_path):
    options = {"assistants": {"reader": tiny_model("gpt2")}, "task": tiny.FirstByte(), "steps": 1}
    method = python_in("extending")["HelpsTheReader"](3)
    _, run = tiny.fit(tmp_path, {"a": llama}, method=method, **options)
    assert run.metric("train/a/reward")[0] < 0 < run.metric("train/a/grad_norm")[0]


def test_text_after_a_prefix_gets_no_space_from_sentencepiece(tmp_path):
    folder = tiny.save_model(tmp_path)
    pieces = ["<s>", "</s>", "<end>", "?", "▁", "\n", "{", "4", "2", "a"]
    core = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, [], unk_token="?"))
    core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    core.decoder = decoders.Metaspace(prepend_scheme="first")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="</s>")
    tokenizer.chat_template = "{{ messages[0].content }}"
    tokenizer.save_pretrained(folder)
    asked = Request("a", Problem("a"), continuation="42", answer_prefix="{")
    [[turn]] = sampler_of({"a": folder}).generate([asked])
    assert list(turn.prompt_ids + turn.token_ids) == tokenizer.encode("a{42")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"policy": "served"}, "model.assistants.served: a model behind `api` gives no log-probs"),
        ({"continuation": Turn("served", "x")}, "no token ids.*`turn.text`"),
        ({"continuation": Turn("a", "x")}, "no token ids.*`turn.text`"),
        ({"continuation": "x" * 240}, "model.policies.a: .*row 1 have 263 tokens.* has 256"),
        ({"continuation": [tiny.VOCABULARY]}, "outside the model's vocabulary of 264"),
        ({"continuation": [-1]}, "outside the model's vocabulary"),
        ({"continuation": ["12", "13"]}, "make a request for each"),
        ({"continuation": 12}, "a list of token ids"),
        ({"n": 2}, "takes no `n`"),
        ({"top_p": 0.9}, "takes no `n`"),
        ({"problem": replace(WHY, images=[tiny_vision.picture(0)])}, "row 1 has images"),
    ],
)
def test_refusals(sampler, changes, message):
    with pytest.raises(CohortError, match=message):
        sampler.generate([replace(Request("a", WHY, continuation="x"), **changes)])


@pytest.mark.slow
def test_a_policy_scores_a_reply_to_images_and_an_assistant_refuses(tmp_path):
    model = tiny_vision.save_model(tmp_path, "idefics3")
    cohort = Cohort({"a": model}, assistants={"reader": model})
    cohort.policies["a"].is_shown_images = True
    first, second, *_ = tiny_vision.problems()
    with Sampler(cohort, RolloutSettings(max_new_tokens=4)).running(Hardware.choose("cpu")) as made:
        [[turn]] = made.generate([Request("a", first)])
        asked = [Request("a", p, continuation=turn.token_ids) for p in (first, second)]
        [same], [other], [again] = made.generate([*asked, Request("a", first, continuation=turn)])
        assert same.logprobs == again.logprobs == pytest.approx(turn.logprobs, abs=1e-4)
        assert other.logprobs != pytest.approx(turn.logprobs, abs=1e-3)
        with pytest.raises(CohortError, match="only a policy on the same model"):
            made.generate([Request("reader", WHY, continuation=turn)])
