"""Check at start-up that a supervised run can learn its completions as they are written."""

import math
from collections.abc import Sequence

from lightning_cohort.core.console import warn
from lightning_cohort.core.errors import CohortError, require
from lightning_cohort.data.completions import COMPLETION, completion_of, has_completion
from lightning_cohort.policies.chat import Prompt
from lightning_cohort.policies.policy import Policy
from lightning_cohort.policies.template import PLACEHOLDER
from lightning_cohort.records import Problem, Turn, plain_name
from lightning_cohort.tasks import Task
from lightning_cohort.tasks.replies import THINK_CLOSE, THINK_OPEN

_READ = 50  # Completions in which the task looks for an answer
_MARKS = 32  # Tokens that the end token and a model's own thinking marks may add to a text's bytes


def check_completions(
    policy: Policy, task: Task, problems: Sequence[Problem], key: str, limit: int
) -> None:
    """Check the problems that have a completion. `limit` is the rollout's `max_new_tokens`."""
    _refuse_showing(policy, problems, key)
    is_training = key == "data.train"
    stride = math.ceil(len(problems) / _READ)
    longer, stopped, read = [], [], []
    reader = _Replies(policy, task)
    for number, problem in enumerate(problems):
        if not has_completion(problem):
            continue
        problem = policy.apply_question_column(problem) if is_training else problem
        turn = reader.turn(problem)
        if len(turn.text.encode()) + _MARKS > limit:  # A token has at least one byte.
            size = len(policy.chat.encode_reply(turn.text, turn.prefill))
            if size > limit:  # Every prompt is known to leave room for `limit` tokens.
                reader.require_room(problem, size)
                longer.append((size, problem.id))
        if stop := next((x for x in policy.chat.template.stops if x in turn.text), None):
            stopped.append((stop, problem.id))
        if number % stride == 0:
            read.append((turn, problem))
    if not is_training:
        return
    if longer:
        size, place = max(longer)
        warn(
            f"{len(longer)} completions of {key} are longer than model.rollout.max_new_tokens, "
            f"which is {limit}. '{policy.name}' learns them whole, but validation and `predict` "
            "cut its replies at that limit, and the estimates of memory and time assume it. The "
            f"longest has {size} tokens, at {place}. Raise max_new_tokens to that."
        )
    if stopped:
        stop, place = stopped[0]
        warn(
            f"{len(stopped)} completions of {key} hold a stop of the dialogue prompt, such as "
            f"{stop!r} at {place}. '{policy.name}' learns them whole, but validation and `predict` "
            f"end its replies there. Reword them, or set {policy.recipe_key}.prompt_format: plain."
        )
    if task.label_kind != "none":
        _check_answers(task, read)


def _refuse_showing(policy: Policy, problems: Sequence[Problem], key: str) -> None:
    settings, fix = policy.settings, "The policy would learn to copy it. Leave that column out."
    in_prefix = [match["name"] for match in PLACEHOLDER.finditer(settings.answer_prefix)]
    shown = {
        f"{policy.recipe_key}.answer_prefix": in_prefix,
        f"{policy.recipe_key}.question_column": [plain_name(settings.question_column)],
        f"{key}.columns": problems[0].prompt_columns,
    }
    for place, columns in shown.items():
        require(COMPLETION not in columns, f"{place} puts the completion in the prompt. {fix}")


class _Replies:
    """Makes each completion the reply that follows one policy's prompt."""

    def __init__(self, policy: Policy, task: Task) -> None:
        self._policy, self._task = policy, task
        self._ends = [*filter(None, map(policy.source.tokenizer.decode, policy.chat.end_ids))]
        self._last: Prompt | None = None

    def turn(self, problem: Problem) -> Turn:
        # Only an answer prefix makes one prompt end otherwise than another.
        if self._last is None or self._policy.settings.answer_prefix:
            self._last = self._prompt(problem)
        prefill, where, name = self._last.prefill, problem.id, self._policy.name
        text = completion_of(problem, prefill)
        if end := next(filter(text.endswith, self._ends), None):
            raise CohortError(
                f"{where} has a completion that ends with {end}, which '{name}' would learn to "
                "spell as text. Remove it, since the end token is added for you."
            )
        require(
            prefill.rfind(THINK_OPEN) <= prefill.rfind(THINK_CLOSE) or THINK_CLOSE in text,
            f"{where} has a completion with no {THINK_CLOSE}, and the prompt of '{name}' opens a "
            "thinking block, so the policy would learn never to close it. Write the completions "
            f"as {THINK_OPEN}...{THINK_CLOSE}answer, or turn thinking off under the policy's "
            "chat_template_kwargs.",
        )
        require(
            not (text.startswith(THINK_OPEN) and self._last.text.rstrip().endswith(THINK_CLOSE)),
            f"{where} has a completion that opens with {THINK_OPEN}, and the prompt of '{name}' "
            "has closed its thinking already. Remove the thinking from the completions, or turn "
            "it on under the policy's chat_template_kwargs.",
        )
        return Turn(name, text, prefill=prefill)

    def require_room(self, problem: Problem, size: int) -> None:
        policy = self._policy
        prompt = len(policy.chat.encode_prompt(self._prompt(problem)))
        require(
            prompt + size <= (policy.source.context_length or math.inf),
            f"{problem.id} has a prompt of {prompt} tokens and a completion of {size}, which do "
            f"not fit the context of '{policy.name}', of {policy.source.context_length}. Shorten "
            "or remove that row.",
        )

    def _prompt(self, problem: Problem) -> Prompt:
        return self._policy.chat.render(self._task.prompt(problem), problem)


def _check_answers(task: Task, read: Sequence[tuple[Turn, Problem]]) -> None:
    """Ordinary chats must not be trained on under the default task's instruction for math."""
    for turn, problem in read:
        task.read(turn, problem)
    name = type(task).__name__
    fix = (
        "Write the completions as the task asks, or change its `instruction`. For replies in "
        "free text, set model.task to TextTask."
    )
    unread = [problem for turn, problem in read if turn.answer is None]
    unmarked = [p for t, p in read if task.prompt(p) != p.question and not task.well_formed(t, p)]
    if 2 * len(unread) > len(read):
        message = (
            f"{name} reads no answer in {len(unread)} of the {len(read)} completions checked in "
            f"data.train, the first at {unread[0].id}. {fix}"
        )
        require(any(task.label(problem) is not None for _, problem in read), message)
        warn(message)
    elif 2 * len(unmarked) > len(read):
        warn(
            f"{len(unmarked)} of the {len(read)} completions checked in data.train, the first at "
            f"{unmarked[0].id}, do not mark their answer as {name}'s prompt asks. {fix}"
        )
