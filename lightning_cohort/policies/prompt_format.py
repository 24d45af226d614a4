"""The prompt of a model with no chat template, and the texts that end its reply.

Such a model continues a document, so after its answer it often writes the next turn, with the
labels that its prompt had. The labels are not "Question:" and "Answer:", since the model then runs
on with "Answer:", which also opens the last line of a real solution and so cannot be a stop. After
"Q:" and "A:" it runs on with "B:".

A checkpoint knows a format only by its name, so a changed template or stop needs a new name.
"""

import json
from typing import NamedTuple


class PromptFormat(NamedTuple):
    """A chat template in Jinja, the texts that a reply ends before, and how a user is told."""

    template: str
    stops: tuple[str, ...]
    description: str


PLAIN = PromptFormat(
    "{{ messages | map(attribute='content') | join('\\n\\n') }}{{ '\\n' }}",
    (),
    "plain text and a line break",
)
DIALOGUE = PromptFormat(
    "{% for message in messages %}"
    "{{ ('' if loop.first else '\\n\\n')"
    " ~ {'user': 'User: ', 'assistant': 'Assistant: '}.get(message['role'], '')"
    " ~ message['content'] }}"
    "{% endfor %}{{ '\\n\\nAssistant:' if add_generation_prompt else '' }}",
    # Each opens a paragraph, since a line of code or a list may open with such a word.
    ("\n\nUser:", "\n\nAssistant:", "\n\nQuestion:"),
    json.dumps("User: ...\n\nAssistant:"),
)


def prompting_note(name: str, recipe_key: str, used: PromptFormat) -> str:
    """The line that tells the user how a model with no chat template is prompted."""
    stops = ", ".join(map(json.dumps, used.stops))
    ends = f", and a reply ends before any of {stops}" if stops else ""
    return (
        f"'{name}' has no chat template, so its prompt is {used.description}{ends}. It may run on "
        "past its answer and be graded on that text, so read some replies. See "
        f"{recipe_key}.prompt_format and model.rollout.stop."
    )
