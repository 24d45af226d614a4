"""What rows.py does to build a question, as Jinja for the `trained` chat template of an export.

The templates read the user's message as `question`, and the other columns as arguments.
"""

from collections.abc import Sequence
from typing import Any

from lightning_cohort.data.cells import as_text, parsed_structure
from lightning_cohort.data.columns import PLACEHOLDER
from lightning_cohort.data.messages import from_chat, split_reply
from lightning_cohort.records import PASSAGES, Problem, plain_name
from lightning_cohort.tasks.jinja import argument_name, failure, joined, literal, required

_AS_TEXT = r"""
{%- macro trained_cell(value) %}
    {%- if value is string or value is not sequence %}
        {{- '' if value is none or value != value else value | string | replace('\r\n', '\n') | trim }}
    {%- else %}
        {{- '[' }}
        {%- for item in value %}
            {%- set quote = '"' if item is string else '' %}
            {{- ('' if loop.first else ', ') ~ quote ~ trained_cell(item) ~ quote }}
        {%- endfor %}
        {{- ']' }}
    {%- endif %}
{%- endmacro %}
""".lstrip()  # noqa: E501
ONLY_COLUMNS = "The question is made from the template arguments. Leave the user message empty."


def named_template(source: Any) -> str:
    """A source's `columns.question` if that is a template, and otherwise ""."""
    columns = source.get("columns") if isinstance(source, dict) else None
    question = columns.get("question") if isinstance(columns, dict) else None
    return question if isinstance(question, str) and any(PLACEHOLDER.findall(question)) else ""


def from_template(template: str) -> str:
    """The question of a `columns.question` template."""
    parts, names, done = [], [], 0
    for match in PLACEHOLDER.finditer(template):
        value = literal(match[0][0])
        if match[1]:
            names.append(name := plain_name(match[1]))
            value = f"trained_cell({name if name == 'question' else required(name)})"
        parts += [literal(template[done : match.start()]), value]
        done = match.end()
    whole = f"trained_cell({joined([*parts, literal(template[done:])])})"
    shown = "trained_built"
    if "question" not in names:  # A message that would be ignored is refused.
        is_free = "trained_cell(question) in ['', trained_built]"
        shown += f" if {is_free} else {failure(ONLY_COLUMNS)}"
    return f"{_AS_TEXT}{{%- set trained_built = {whole} %}}{{{{ {shown} }}}}"


def with_passages(columns: Sequence[str], needed: Sequence[str] = ()) -> str:
    """The question after its passages, and before Alpaca's `input`, if `columns` has those."""
    cells = {
        name: required(name) if name in needed else f"{argument_name(name)} | default('')"
        for name in columns
    }
    asked = "trained_cell(question)"
    if "input" in cells:
        asked = f"[{asked}, trained_cell({cells['input']})] | select | join('\\n\\n')"
    passages = ", ".join(f"trained_cell({cells[name]})" for name in PASSAGES if name in cells)
    return (
        f"{_AS_TEXT}{{%- set trained_asked = {asked} %}}"
        f"{{{{ ([{passages}] | reject('in', trained_asked) | list + [trained_asked])"
        " | join('\\n\\n') }}"
    )


def from_rows(problems: Sequence[Problem]) -> str:
    """`with_passages`, for the columns that these problems' questions were made from."""
    used = {name for problem in problems for name in problem.prompt_columns[1:]}
    columns = [name for name in (*PASSAGES, "input") if name in used]
    rows = [cells_of(problem) for problem in problems] if columns else []
    return with_passages(columns, [name for name in columns if all(name in row for row in rows)])


def cells_of(problem: Problem) -> dict[str, Any]:
    """A row's own cells. A number that is a whole cell is text, spelled as the file has it."""
    row = {plain_name(name): cell for name, cell in problem.row.items()}
    typed = {k: cell for k, cell in problem.fields.items() if k in row and isinstance(cell, str)}
    return row | typed


def message_of(problem: Problem, template: str) -> str:
    """The user message that asks a row's question, under a `columns.question` template or none."""
    if not problem.prompt_columns:  # The problem was not read from a table.
        return problem.question
    column = "question" if template else problem.prompt_columns[0]
    cell = cells_of(problem).get(column) if column in problem.prompt_columns else ""
    cell = from_chat(split_reply(parsed_structure(cell))[0], problem.id, column)[0]
    cell = cell["stem"] if isinstance(cell, dict) else cell  # As in ARC's own files
    return "" if cell is None else str(cell)


def system_column(problem: Problem) -> str:
    """The column that gave a row its system message, or "" if there is none but a chat's."""
    for name in problem.prompt_columns[1:][-1:]:
        cell = cells_of(problem).get(name)
        if problem.system and isinstance(cell, str) and as_text(cell, "", name) == problem.system:
            return name
    return ""
