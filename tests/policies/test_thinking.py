"""Thinking in a model's own marks is read as <think> is."""

import functools
import random
import re
from importlib.resources import files

import pytest
import transformers

from lightning_cohort import Problem, Turn
from lightning_cohort.policies.chat import Chat
from lightning_cohort.policies.settings import PolicySettings
from lightning_cohort.policies.source import ModelSource
from lightning_cohort.tasks import MathTask
from tests import own, tiny

PROBLEM = Problem("6 x 7?")
FINAL = "<|channel|>final<|message|>"
# The opening, the closing, and TRL's copy of the family's chat template
FORMATS = {
    "qwen": ("<think>", "</think>", "qwen3"),
    "gemma4": ("<|channel>thought\n", "<channel|>", "gemma4"),
    "mistral": ("[THINK]", "[/THINK]", "mistral_medium_3_5"),
    "gpt-oss": ("<|channel|>analysis<|message|>", f"<|end|><|start|>assistant{FINAL}", "gptoss"),
    "cohere": ("<|START_THINKING|>", "<|END_THINKING|>", None),
    "seed": ("<seed:think>", "</seed:think>", None),
}
TOKEN = re.compile(r"<[\w|:/]+>|\[/?[A-Z_]+\]")


@pytest.fixture(scope="module")
def source_of(tmp_path_factory):
    @functools.cache
    def source(tokens, template):
        folder = tiny.save_model(tmp_path_factory.mktemp("model"), template=template)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        tokenizer.add_tokens(sorted(set(TOKEN.findall(tokens))), special_tokens=True)
        tokenizer.save_pretrained(folder)
        return ModelSource(folder)

    return source


@pytest.fixture(
    params=[(name, real) for name, f in FORMATS.items() for real in dict.fromkeys((f[2], None))],
    ids=lambda param: f"{param[0]}-{'template' if param[1] else 'vocabulary'}",
)
def model(request, source_of):
    name, real = request.param
    opening, closing, _ = FORMATS[name]
    template = (files("trl") / f"chat_templates/{real}.jinja").read_text() if real else ""
    source = source_of(opening + closing + template, template or tiny.TEMPLATE)
    return Model(source, opening, closing)


class Model:
    def __init__(self, source, opening, closing, **settings):
        self.tokenizer, self.opening, self.closing = source.tokenizer, opening, closing
        self.chat = Chat(PolicySettings(model=source.name, **settings), source)

    def ids(self, text):
        own = text.replace("(", self.opening, 1).replace(")", self.closing, 1)
        return self.tokenizer.encode(own, add_special_tokens=False)

    def read(self, text, truncated=False):
        """Brackets stand for the model's marks."""
        turn = Turn("a", self.chat.decode(self.ids(text)), truncated=truncated)
        MathTask().read(turn, PROBLEM)
        return turn


def test_the_answer_is_read_after_the_thinking(model):
    assert model.read(r"(Perhaps \boxed{41}? Let me see", truncated=True).answer is None
    assert model.read(r"(Perhaps \boxed{41}? No.)The answer is 42.").answer == "42"
    assert model.read("(Take 6 sevens.)42").answer == "42"


def test_agons_challenger_is_shown_none_of_it(model):
    shown = MathTask().withhold(model.read("(A secret.)Multiply.\nSo \\boxed{42}."), PROBLEM)
    assert "Multiply" in shown
    assert "secret" not in shown


def test_no_token_of_a_mark_ends_the_reply(model):
    assert not model.chat.end_ids & set(model.ids("()"))


def test_offsets_place_the_answers_tokens_in_the_translated_text(model):
    ids = model.ids("(é?)xyz")
    text, offsets = model.chat.decode(ids), model.chat.offsets(ids)
    assert offsets == sorted(offsets)
    assert len(offsets) == len(ids)
    assert [text[end - 1] for end in offsets[-4:]] == [">", "x", "y", "z"]


def test_a_stream_never_shows_text_that_a_later_token_changes(model):
    pieces = [model.opening, model.closing, "é", "😀", " to", "a", "<", "[", "assistant", "\n"]
    if FINAL in model.closing:
        pieces += [FINAL, "<|end|>", "<|start|>", " to=f", "<|channel|>commentary<|message|>"]
    rng = random.Random(0)
    for _ in range(40):
        ids = model.ids("".join(rng.choices(pieces, k=6)))[: rng.randrange(1, 60)]
        read, whole = model.chat.reader(), model.chat.decode(ids)
        shown = [read([token], n == len(ids)) for n, token in enumerate(ids, 1)]
        assert shown[-1] == whole and all(map(whole.startswith, shown))
    assert model.chat.reader()(model.ids("(Hm.)So"), False).endswith("Hm.</think>So")


def test_a_scripted_reply_is_written_in_the_models_own_marks(model):
    ids = model.chat.encode_reply("<think>Hm.</think>42")
    assert model.chat.decode(ids) == "<think>Hm.</think>42"
    assert model.tokenizer.decode(ids).startswith(f"{model.opening.strip()}Hm.{model.closing}42")


def test_an_answer_prefix_follows_the_header_of_the_final_channel(source_of):
    opening, closing, real = FORMATS["gpt-oss"]
    template = (files("trl") / f"chat_templates/{real}.jinja").read_text()
    source = source_of(opening + closing + template, template)
    prompt = Model(source, opening, closing, answer_prefix="So").chat.render("?", PROBLEM)
    assert prompt.text.endswith(f"<|start|>assistant{FINAL}So")
    assert prompt.prefill == "So"


NEXT = "<|end|><|start|>assistant"
CALL_HEADERS = [
    order.format(f"<|channel|>{channel}", " to=functions.multiply") + f"{kind}<|message|>"
    for order in ("{0}{1}", "{1}{0}")
    for channel in ("commentary", "analysis")
    for kind in ("", " json", " code", " <|constrain|>json", "<|constrain|>json")
]


@pytest.fixture(scope="module")
def gpt_oss(source_of):
    template = (files("trl") / "chat_templates/gptoss.jinja").read_text()
    model = Model(source_of(f"{template}<|constrain|>", template), "(", ")")
    model.chat.end_ids |= set(model.ids("<|call|>"))
    return model


def calls_of(model, text, prefill=""):
    tools = [transformers.utils.get_json_schema(own.multiply)]
    before, calls = model.chat.tool_calls(model.ids(f"{text}<|call|>"), prefill, tools)
    return before.strip(), [(call.name, call.arguments) for call in calls]


@pytest.mark.parametrize("header", CALL_HEADERS)
def test_harmonys_headers_in_any_order(gpt_oss, header):
    thought = f"Send it to=functions.multiply {{}}{NEXT}"
    analysis, said = FORMATS["gpt-oss"][0], "<think>Send it to=functions.multiply {}</think>"
    call, made = f'{header}{{"a": 2}}', [("multiply", {"a": 2})]
    assert calls_of(gpt_oss, call) == ("", made)
    assert calls_of(gpt_oss, analysis + thought + call) == (said, made)
    assert calls_of(gpt_oss, thought + call, "<think>") == (said, made)
    assert calls_of(gpt_oss, call + NEXT + call) == ("", made * 2)
    preamble = f"<|channel|>commentary<|message|>One moment.{NEXT}"
    assert calls_of(gpt_oss, analysis + thought + preamble + call) == (f"{said}One moment.", made)
    assert gpt_oss.read(analysis + thought + call).answer is None  # As in a task with no tools


def test_a_harmony_answer_has_no_words_of_a_header_and_makes_no_call(gpt_oss):
    reply = (
        f"<|channel|>analysis<|message|>Hm.{NEXT}<|channel|>commentary<|message|>Well.{NEXT}"
        "<|channel|>final <|constrain|>json<|message|>to=functions.multiply {}"
    )
    text = gpt_oss.chat.decode(ids := gpt_oss.ids(reply))
    assert text == "<think>Hm.</think>Well.\nto=functions.multiply {}"
    assert gpt_oss.chat.offsets(ids)[-2:] == [len(text) - 1, len(text)]
    assert calls_of(gpt_oss, reply) == ("", [])


def test_marks_that_only_the_template_explains(source_of):
    """The prompt opens the thinking, with tokens whose names say nothing."""
    template = (
        "{% for m in messages %}{{ m.role }}: {% if m.reasoning %}<|x|>{{ m.reasoning }}<|y|>"
        "{% endif %}{{ m.content }}<end>{% endfor %}"
        "{% if add_generation_prompt %}assistant: <|x|>{% endif %}"
    )
    model = Model(source_of("<|x|><|y|>", template), "<|x|>", "<|y|>")
    assert model.chat.render("?", PROBLEM).prefill == "<think>"
    assert model.read("41)42").text == "41</think>42"
