"""A user's own functions, which recipes name by import path, and a model that calls tools."""

from transformers import AutoTokenizer, GenerationConfig

from tests import tiny

TOOL_TEMPLATE = (
    "<s>{% for t in tools or [] %}{{ t.function.name }} {% endfor %}"
    "{% for m in messages %}{{ m.role }}: {{ m.content }}{% for c in m.tool_calls or [] %}"
    "<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}<end>{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)
CALL = '<tool_call>{"name": "multiply", "arguments": {"a": 6, "b": 7}}</tool_call>'


def save_caller(folder, **changes):
    """Random weights with many end tokens. With CALL as their prefix, its replies call once."""
    model = tiny.save_model(folder, template=TOOL_TEMPLATE, max_position_embeddings=1024, **changes)
    tokenizer = AutoTokenizer.from_pretrained(model)
    ends = [n for n in range(259) if tokenizer.decode([n]) == "\N{REPLACEMENT CHARACTER}"][:60]
    GenerationConfig(eos_token_id=[tiny.EOS, *ends]).save_pretrained(model)
    return model


def multiply(a: int, b: int) -> int:
    """Multiply two numbers.

    Args:
        a: One.
        b: The other.
    """
    return a * b


class Tally:
    def reset(self, question, **_):
        self.calls = 0
        return f" ({len(question)})"

    def multiply(self, a: int, b: int) -> str:
        """Multiply two numbers.

        Args:
            a: One.
            b: The other.
        """
        self.calls += 1
        return f"{a * b} in call {self.calls}"

    def get_reward(self):
        return self.calls


def high_first(completion_ids, **_):
    return [ids[0] / 256 for ids in completion_ids]


def on_even_problems(prompts, completion_ids, **_):
    """A signal on every second of `tiny.problems`."""
    pairs = zip(prompts, completion_ids, strict=True)
    return [sum(ids) / 999 * (int(str(p).split(" is ")[1].split()[0]) % 2 == 0) for p, ids in pairs]


def scaled(scale, api_key=None):
    def reward(**given):
        return [scale * value for value in high_first(**given)]

    return reward
