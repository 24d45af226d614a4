"""The messages that a policy is sent, whether it is loaded or served."""

from collections.abc import Callable

from lightning_cohort.core.describe import map_text
from lightning_cohort.records import Message, Problem


def conversation(
    prompt: str | list[dict[str, str]],
    problem: Problem,
    system_prompt: str | None,
    plain: Callable[[str], str] = str,
) -> list[Message]:
    """The system message, the problem's history and the prompt. `plain` escapes the data's text."""
    asked = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    own = asked[:1] if asked[0]["role"] == "system" else []
    messages = map_text([*own, *problem.history, *asked[len(own) :]], plain)
    if system_prompt is None and problem.system is not None:
        system_prompt = plain(problem.system)
    if system_prompt is None or own:
        return messages
    return [{"role": "system", "content": system_prompt}, *messages]
