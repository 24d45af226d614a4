"""A task's prompt as Jinja, for the `trained` chat template of an export."""

import re
from collections.abc import Callable, Mapping

from lightning_cohort.records import Problem
from lightning_cohort.tasks.jinja import embedded, failure, joined, literal, required

_MARK = "\ufdd1"  # Unicode reserves it for a program's internal use.


def traced(prompt: Callable[[Problem], str], example: Problem) -> str:
    """The template of a prompt that only puts text around the question and the columns.

    `prompt` is given markers in place of those, and nothing else of the example, whose text would
    be published. For any other prompt the result is wrong, or `prompt` raises an error, so the
    caller must check it on real problems.
    """
    names = list(example.fields)
    fields = {name: f"{_MARK}{n}{_MARK}" for n, name in enumerate(names, 1)}
    question = f"{_MARK}0{_MARK}"
    text, padded = (
        prompt(Problem(asked, fields=fields)) for asked in (question, f"\t{question}\t")
    )
    is_trimmed = padded != text.replace(question, f"\t{question}\t")
    values = ["question | trim" if padded == text else "question", *map(required, map(str, names))]
    pieces = re.split(rf"{_MARK}(\d+){_MARK}", text)
    whole = joined(f"({values[int(x)]})" if n % 2 else literal(x) for n, x in enumerate(pieces))
    return f"{{{{ ({whole}) | trim }}}}" if is_trimmed and padded != text else f"{{{{ {whole} }}}}"


def with_options(instruction: str, has_options: bool) -> str:
    """`ChoiceTask.prompt`, with the options in the argument `choices`."""
    given = required("choices") if has_options else "choices | default([])"
    return f"{{%- set given, instruction = {given}, {literal(instruction)} %}}\n{_OPTIONS}"


def with_options_and_images(instruction: str, has_options: bool) -> str:
    """`MathOrChoiceTask.prompt`."""
    return (
        f"{_WITHOUT_NUMBERED_MARKS}{{% set posed %}}{embedded(with_options('', has_options))}"
        f"{{% endset %}}{{{{ (posed ~ '\\n\\n' ~ {literal(instruction)}) | trim }}}}"
    )


def by_column(column: str, templates: Mapping[str, str]) -> str:
    """The template that a column's value names."""
    branches = "".join(
        f"{{% elif {required(column)} | string | trim == {literal(name)} %}}{embedded(template)}"
        for name, template in templates.items()
    )
    wrong = failure(f"{column} must be one of {', '.join(templates)}.")
    return f"{{% if false %}}{branches}{{% else %}}{{{{ {wrong} }}}}{{% endif %}}"


_WITHOUT_NUMBERED_MARKS = r"""
{%- set asked = namespace(text=question) %}
{%- for piece in question.split('<image') if image_count == 1 %}
    {%- set number, bracket, rest = piece.partition('>') %}
    {%- if loop.first %}
        {%- set asked.text = piece %}
    {%- elif bracket and number.isdigit() %}
        {%- set asked.text = asked.text.rstrip() ~ rest %}
    {%- else %}
        {%- set asked.text = asked.text ~ '<image' ~ piece %}
    {%- endif %}
{%- endfor %}
{%- set question = asked.text | trim if image_count == 1 else question %}
""".lstrip()

_OPTIONS = r"""
{%- macro without_layout(text) %}
    {%- set text = text.split() | join | replace('*', '') %}
    {%- set text = text | replace(':', '.') | replace(')', '.') | replace(']', '.') %}
    {{- (('x' ~ text ~ 'x').split('.') | select | join('.'))[1:-1] }}
{%- endmacro %}
{%- if given is string %}
    {{- raise_exception('Pass choices as a list of texts.') }}
{%- endif %}
{%- set found = namespace(letters='ABCDEFGHIJKLMNOPQRSTUVWXYZ', texts=given, whole=[], bare=[]) %}
{%- if given is mapping and 'text' in given %}
    {%- set found.texts = given['text'] %}
{%- elif given is mapping and (given | join).isdigit() %}
    {%- set found.texts = given.values() | list %}
{%- elif given is mapping %}
    {%- set found.letters = given | dictsort | map('first') | join | upper %}
    {%- set found.texts = given | dictsort | map('last') | list %}
{%- endif %}
{%- for text in found.texts %}
    {%- if text is mapping %}
        {{- raise_exception('Pass choices as a list of texts.') }}
    {%- endif %}
    {%- set k, text = found.letters[loop.index0], text | string | trim %}
    {%- set found.whole = found.whole + [k ~ '. ' ~ text] %}
    {%- for mark in ['(' ~ k ~ ')', '(' ~ k ~ ' )', k ~ ')', k ~ ' )', k ~ '. ', k ~ ': '] %}
        {%- if text.startswith(mark) %}
            {%- set found.bare = found.bare + [k ~ '. ' ~ text[mark | length:] | trim] %}
        {%- endif %}
    {%- endfor %}
{%- endfor %}
{%- set count = found.whole | length %}
{%- set lines = found.bare if count > 1 and found.bare | length == count else found.whole %}
{%- set shown = namespace(options='') %}
{%- for line in lines if without_layout(line) not in without_layout(question) %}
    {%- set shown.options = lines | join('\n') %}
{%- endfor %}
{{- [question, shown.options, instruction] | select | join('\n\n') }}""".lstrip()
