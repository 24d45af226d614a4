"""The plain data that methods, engines and the loss exchange."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import lru_cache
from itertools import compress
from typing import Any, Self, TypeVar

__all__ = [
    "AVERAGE",
    "PASSAGES",
    "Answer",
    "Batch",
    "Episode",
    "Generate",
    "Message",
    "Metrics",
    "Problem",
    "Request",
    "Span",
    "StructuredLabel",
    "Teams",
    "Turn",
    "plain_name",
]

T = TypeVar("T")
Message = dict[str, Any]
"""A chat message, with `role` and `content`, and perhaps `tool_calls`."""

AVERAGE = ".ema"
"""Append this to a policy's name to ask the moving average of its adapter."""

VERL_LABEL = "reward_model"
"""The column of verl's data that holds the label."""

UNREADABLE = "_unreadable"
"""Ends the name under which a judge's unreadable verdicts are counted."""

PASSAGES = ("context", "passage", "article", "body")
"""The columns whose text opens the question, unless `columns.question` is set."""

IMAGE_MARK = re.compile(r"<image(?:[ _]?\d+)?>")
"""Marks where an image goes in a question."""


@dataclass
class Problem:
    """One row of data.

    Attributes:
        answer: The label, or None if the row has none.
        fields: The row's other columns.
        images: Each is a path, or the bytes of an image file.
        system: The row's own system message, for policies that have no `system_prompt`.
        history: A dialogue's messages between the system message and the question.
        row: The row as the data has it, for reward functions and environments.
        label_column: The column that gave `answer`.
        prompt_columns: The columns that gave `question`, `system` and `history`.
    """

    question: str
    answer: str | None = None
    _: KW_ONLY
    id: str = ""
    fields: dict[str, Any] = field(default_factory=dict)
    images: Sequence[str | bytes] = ()
    system: str | None = None
    history: Sequence[Message] = ()
    row: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    label_column: str = field(default="", repr=False, compare=False)
    prompt_columns: Sequence[str] = field(default=(), repr=False, compare=False)
    position: tuple[int, int] | None = field(default=None, repr=False, compare=False)
    """In training, its step and its index in `Batch.problems`, by which its label is put back."""

    @property
    def dialogue(self) -> list[Message]:
        """The system message, the history and the question, as chat messages."""
        system = [] if self.system is None else [{"role": "system", "content": self.system}]
        return [*system, *self.history, {"role": "user", "content": self.question}]


class StructuredLabel(str):
    """The JSON of a label that the data has as a list or a mapping."""


class Answer(str):
    """An answer or a label as text, with what its task needs in order to compare it.

    `Task.matches`, `agree`, `pool` and `tally` are given no problem. If they need a part of it,
    return `Answer(text, context)` from `extract` or `label`, where `context` is a frozen record
    of your own that can be pickled. An Answer is immutable, and compares and hashes as its text.

    Example:
        answer = Answer("12", Unit("cm"))
        assert answer == "12" and Answer.context_of(answer, Unit) == Unit("cm")
    """

    text: str
    context: object

    def __new__(cls, text: str, context: object) -> Self:
        answer = super().__new__(cls, text)
        vars(answer).update(text=text, context=context)
        return answer

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("An Answer is immutable. Make a new one.")

    def __reduce__(self) -> tuple[type, tuple[str, object]]:
        return type(self), (self.text, self.context)

    @staticmethod
    def context_of(answer: str | None, kind: type[T]) -> T | None:
        """The answer's context of the class `kind`, or None, as for plain text.

        `text` is searched too, since MixtureTask wraps the Answers of its tasks in its own.
        """
        while isinstance(answer, Answer):
            if isinstance(answer.context, kind):
                return answer.context
            answer = answer.text
        return None


@lru_cache(maxsize=4096)
def plain_name(column: object) -> str:
    """A column's key in `Problem.fields`: lower case, with underscores for spaces and hyphens."""
    return re.sub(r"[\s-]+", "_", str(column).strip().lower())


@dataclass
class Request:
    """Ask a policy for `n` replies about a problem.

    Attributes:
        prompt: A user message or a list of chat messages. None asks the task's own prompt.
        role: Copied to the turns.
        group: Copied to the turns.
        answer_prefix: Text that opens the reply, in place of the policy's own.
        max_new_tokens: A limit in place of the rollout's.
        demonstration: A scripted reply. It is tokenized for the policy, not sampled.
        continuation: Text or token ids to score, in place of sampling. The turn's `logprobs` are
            the model's for them, at temperature 1 unless the request has its own. No end token is
            added. Given a `Turn`, the model reads that turn's own prompt and tokens, and any
            output of its tools gets a log-prob of 0.
        quote: A part of the last message that may lose its middle, if the prompt would otherwise
            leave the reply too little of the model's context.
        drop_oldest: If the prompt is too long, first leave out the oldest exchanges after the
            first user message.
        expects_answer: If false, the task does not look for an answer in the reply.
        offsets: Fill in `Turn.offsets`, to reward parts of the text.
        temperature: In place of the rollout's, as `top_p` is. In training only an assistant may
            have its own, since the loss scores a policy's replies at the rollout's.
        thinking: Sets the chat template's `enable_thinking`, if it has that option.
    """

    policy: str
    problem: Problem
    _: KW_ONLY
    n: int = 1
    prompt: str | list[dict[str, str]] | None = None
    role: str = "solver"
    group: str = ""
    answer_prefix: str | None = None
    max_new_tokens: int | None = None
    demonstration: str | None = None
    continuation: "str | Sequence[int] | Turn | None" = None
    quote: str = ""
    expects_answer: bool = True
    offsets: bool = False
    temperature: float | None = None
    top_p: float | None = None
    thinking: bool | None = None
    drop_oldest: bool = False


@dataclass
class ToolCall:
    """A call that a policy wrote. If it could not be read, `error` says why."""

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    error: str = ""

    def as_message_part(self) -> dict[str, Any]:
        return {"type": "function", "function": {"name": self.name, "arguments": self.arguments}}


@dataclass
class Span:
    """A reward for `token_ids[start:end]` of a turn.

    With no `baseline`, the reward is those tokens' advantage as it stands. Spans that name the
    same `baseline` within a group of turns have their mean taken off. A method that computes
    each token's `advantage` itself gives that too, and the reward is then only reported.
    """

    start: int
    end: int
    reward: float
    _: KW_ONLY
    baseline: str | None = None
    advantage: float | None = None


@dataclass(eq=False)
class Sampled:
    """The part of a `Turn` that the Sampler writes: what was asked, and what the policy wrote.

    Attributes:
        text: The reply, without the prefill or the end token.
        prompt: The whole text that the policy was given.
        prefill: The end of the prompt that opens the reply: a thinking tag, the answer prefix.
        token_ids: The sampled ids, with the end token if there was one.
        offsets: Where in `text` each token ends, if the request asked for that.
        logprobs: The sampler's log-probs, after the temperature and the top-p cut. For a request's
            `continuation`, the model's.
        temperature: The sampling temperature. 0 is greedy.
        truncated: Whether the token limit ended the reply.
        shortened: How many characters were left out of the prompt, to make it fit.
        demonstration: Whether the request gave the reply, which was then not sampled.
        tool_messages: If the reply called tools, its calls and their results. `text` and
            `prefill` are then those of the last message, which follows these.
        tool_mask: If it called tools, `token_ids` holds their output too, and this is true for
            each token that was sampled. The others have a log-prob of 0.
        tool_failures: How many of its calls were malformed, or failed.
    """

    policy: str
    text: str = ""
    _: KW_ONLY
    role: str = "solver"
    group: str = ""
    prompt: str = ""
    prefill: str = ""
    prompt_ids: tuple[int, ...] = ()
    token_ids: tuple[int, ...] = ()
    offsets: tuple[int, ...] = ()
    logprobs: tuple[float, ...] = ()
    temperature: float = 0.0
    truncated: bool = False
    shortened: int = 0
    demonstration: bool = False
    expects_answer: bool = True
    tool_messages: tuple[Message, ...] = ()
    tool_mask: tuple[bool, ...] = ()
    tool_failures: int = 0

    @property
    def tool_calls(self) -> int:
        return sum(message["role"] == "tool" for message in self.tool_messages)

    def where_sampled(self, values: Sequence[T]) -> list[T]:
        """Filter per-token values to the tokens that the policy wrote, without tools' output."""
        return list(compress(values, self.tool_mask) if self.tool_mask else values)


@dataclass(eq=False, kw_only=True)
class Turn(Sampled):
    """One reply and its scores. Turns of an episode with equal policy, role and group are compared.

    The fields of `Sampled` are final when `generate` returns. The task and the method write these.

    Attributes:
        answer: What the task extracted from the reply, if anything.
        grader_failed: Whether grading raised `GradingError`.
        stats: The method's `token_stats`, for each token that was sampled.
        parent: The turn that this one responds to.
        reward: For the whole turn. A turn with no reward and no spans is left out of the loss.
        rewards: What each reward function gave, before its weight. `reward` includes them.
        trainable: False keeps the turn out of the loss and out of its group's baseline.
        notes: Anything else for the transcript.
    """

    answer: str | None = None
    grader_failed: bool = False
    stats: dict[str, list[float]] = field(default_factory=dict)
    parent: "Turn | None" = None
    reward: float | None = None
    rewards: dict[str, float] = field(default_factory=dict)
    spans: list[Span] = field(default_factory=list)
    trainable: bool = True
    notes: dict[str, Any] = field(default_factory=dict)

    @property
    def is_scored(self) -> bool:
        return self.reward is not None or bool(self.spans)

    def span(self, start: int, end: int, reward: float, baseline: str | None = None) -> Span:
        """A reward for the sampled tokens that wrote any of `text[start:end]`."""
        if len(self.offsets) != len(self.token_ids):
            raise ValueError("Turn.span needs a request with offsets=True.")
        first = bisect_right(self.offsets, start)
        if first and self.offsets[first - 1] == start:  # Tokens may split a character.
            first = bisect_left(self.offsets, start) + (start > 0)
        return Span(first, bisect_left(self.offsets, end) + 1, reward, baseline=baseline)


@dataclass
class Episode:
    """Everything said about one problem in one step.

    Attributes:
        notes: Anything else for the transcript.
        finals: On held-out problems, the turns that are each team's answers, by the team's name.
        scores: A team game's results by name, such as "accuracy".
        games: The games whose turns these are, if `TeamTask.group_games` made the episode.
    """

    problem: Problem
    turns: list[Turn] = field(default_factory=list)
    _: KW_ONLY
    notes: dict[str, Any] = field(default_factory=dict)
    finals: dict[str, list[Turn]] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    games: list["Episode"] = field(default_factory=list)

    def by(self, policy: str) -> list[Turn]:
        return [turn for turn in self.turns if turn.policy == policy]

    def groups(self) -> list[list[Turn]]:
        groups: dict[tuple[str, str, str], list[Turn]] = {}
        for turn in self.turns:
            groups.setdefault((turn.policy, turn.role, turn.group), []).append(turn)
        return list(groups.values())


@dataclass
class Batch:
    """One step's problems. The Collector fills in the rest, and the module adds its metrics."""

    problems: list[Problem]
    episodes: list[Episode] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)
    started: float = 0.0
    imitated: list[Turn] = field(default_factory=list)
    benchmark: str = ""


Generate = Callable[[Sequence[Request]], list[list[Turn]]]
"""Answers a batch of requests with one list of turns for each, in order."""

Teams = Mapping[str, Sequence[str]]
"""The policies that answer together, under each name. A policy alone is a team of one."""

Metrics = Mapping[int, Mapping[str, float]]
"""A run's metrics, by step and name."""
