"""The Python in a model card, which answers as `predict` does with plain transformers."""

import json

from lightning_cohort.data.question_templates import ONLY_COLUMNS
from lightning_cohort.export.exported import Exported
from lightning_cohort.policies.prompt_format import DIALOGUE
from lightning_cohort.policies.quantization import is_prequantized
from lightning_cohort.records import Problem

_QUANTIZATION = {
    "nf4": "BitsAndBytesConfig(\n    load_in_4bit=True, bnb_4bit_quant_type='nf4', "
    "bnb_4bit_use_double_quant=True,\n    bnb_4bit_compute_dtype={dtype},\n)",
    "int8": "BitsAndBytesConfig(load_in_8bit=True)",
}


def snippet(exported: Exported) -> str:
    question, arguments = _example(exported)
    given = [question, *(f"{name}={value}" for name, value in arguments.items())]
    if earlier := _earlier(exported):
        given.append(f"earlier=[{', '.join(earlier)}]")
    call = f"print(answer({', '.join(given)}))"
    return "\n\n\n".join("\n".join(x) for x in (_loading(exported), _answer(exported), [call]))


def pipeline_snippet(exported: Exported) -> str:
    """A `pipeline` on the model and the tokenizer that `snippet` has loaded."""
    question, arguments = _example(exported)
    chat = [*_earlier(exported), f'{{"role": "user", "content": {question}}}']
    options = [f'"{k}": {v}' for k, v in ({"chat_template": '"trained"'} | arguments).items()]
    lines = [
        "from transformers import GenerationConfig, pipeline",
        "",
        'generate = pipeline("text-generation", model=model, tokenizer=tokenizer)',
        "[output] = generate(",
        f"    [{', '.join(chat)}],",
        f"    tokenizer_encode_kwargs={{{', '.join(options)}}},",
        "    generation_config=GenerationConfig.from_pretrained(path),",
        ")",
        'print(output["generated_text"][-1]["content"])',
    ]
    return "\n".join(lines)


def _example(exported: Exported) -> tuple[str, dict[str, str]]:
    """The source of an example's user message, and of each of its template arguments."""
    templates = exported.templates
    arguments = {x: '["...", "..."]' if x == "choices" else '"..."' for x in templates.arguments}
    if not templates.why_as_written:
        return '""' if is_only_columns(exported) else '"Your question"', arguments
    arguments["as_written"] = "True"
    if "{question}" in exported.facts.answer_prefix:
        arguments["question"] = '"..."'
    return '"The whole prompt"', arguments


def is_only_columns(exported: Exported) -> bool:
    """Whether the template arguments make the whole question, and the user message is empty."""
    return ONLY_COLUMNS in exported.facts.question_template


def _earlier(exported: Exported) -> list[str]:
    """The source of an example's messages before the question."""
    facts = exported.facts
    roles = ["system"] if "system" in facts.varying and not facts.system_column else []
    roles += ["user", "assistant"] if "history" in facts.varying else []
    return [f'{{"role": "{role}", "content": "..."}}' for role in roles]


def _loading(exported: Exported) -> list[str]:
    loader = exported.source.loader.__name__
    # With no config.json beside an adapter, AutoProcessor may return only the tokenizer.
    reader = type(exported.source.processor).__name__ if exported.has_images else "AutoTokenizer"
    dtype = json.dumps(exported.facts.dtype or "float32")
    names, path = {loader, reader}, json.dumps(exported.folder_name, ensure_ascii=False)
    lines = [f"path = {path}  # A folder or a hub id"]
    # Some tokenizers would otherwise join punctuation to the word before it.
    cleans = exported.source.tokenizer.clean_up_tokenization_spaces
    if exported.has_images:
        lines += [f"processor = {reader}.from_pretrained(path)"]
        lines += ["tokenizer = processor.tokenizer"]
    else:
        lines += ["tokenizer = AutoTokenizer.from_pretrained(path)"]
    lines += ["tokenizer.clean_up_tokenization_spaces = False"] if cleans else []
    if exported.merged_dtype:
        lines += [f'model = {loader}.from_pretrained(path, dtype="auto", device_map="auto")']
        return [f"from transformers import {', '.join(sorted(names))}", "", *lines]
    options = ["config.base_model_name_or_path", "revision=config.revision", f"dtype={dtype}"]
    options += ['device_map="auto"', "generation_config=GenerationConfig.from_pretrained(path)"]
    if exported.quantization and not is_prequantized(exported.source.config):
        names.add("BitsAndBytesConfig")
        lines += [f"quantization = {_QUANTIZATION[exported.quantization].format(dtype=dtype)}"]
        options.append("quantization_config=quantization")
    return [
        "from peft import PeftConfig, PeftModel",
        f"from transformers import {', '.join(sorted({*names, 'GenerationConfig'}))}",
        "",
        *lines,
        "config = PeftConfig.from_pretrained(path)",
        f"base = {loader}.from_pretrained(",
        *(f"    {option}," for option in options),
        ")",
        "model = PeftModel.from_pretrained(base, path)",
    ]


def _answer(exported: Exported) -> list[str]:
    """The function `answer`. Like `predict`'s reply, its text begins with the answer prefix."""
    facts, content, reader = exported.facts, "message", "tokenizer"
    lines, encoded = ["def answer(message, /, earlier=(), **arguments):"], "prompt"
    if exported.has_images:
        lines, reader = ["def answer(message, /, images=(), earlier=(), **arguments):"], "processor"
        content = '[{"type": "image"}] * len(images) + [{"type": "text", "text": message}]'
        encoded = "text=prompt, images=list(images) or None"
        encoded += f", **{facts.processor_kwargs!r}" if facts.processor_kwargs else ""
    lines += [
        f'    chat = [*earlier, {{"role": "user", "content": {content}}}]',
        '    arguments.update(chat_template="trained", add_generation_prompt=True, tokenize=False)',
        f"    prompt = {reader}.apply_chat_template(chat, **arguments)",
        f'    inputs = {reader}({encoded}, add_special_tokens=False, return_tensors="pt")',
        "",
        *_text(exported),
        "",
    ]
    dropped = exported.chat.template.stops
    if facts.stop or dropped:
        lines += [
            "    stops = model.generation_config.stop",
            "    ends = [lambda ids, *_, **__: any(stop in text(ids) for stop in stops)]",
            "    reply = text(model.generate(**inputs.to(model.device), stopping_criteria=ends))",
        ]
        if dropped:
            lines += [
                f"    for stop in {json.dumps(dropped)}:",
                "        reply = reply.partition(stop)[0]",
            ]
        if facts.stop:
            lines += [
                "    for stop in stops:",
                '        reply = "".join(reply.partition(stop)[:2])',
            ]
    else:
        lines += ["    reply = text(model.generate(**inputs.to(model.device)))"]
    opening = exported.chat.render("Hi", Problem("Hi"), "", tools=facts.tools).prefill
    parts = [repr(opening)] if opening else []
    if facts.answer_prefix:
        bare = f"{reader}.apply_chat_template(chat, **arguments, with_prefix=False)"
        lines.append(f"    prefix = prompt.removeprefix({bare})")
        if exported.chat.template.format is DIALOGUE and facts.answer_prefix[0].strip():
            lines.append('    prefix = prefix.removeprefix(" ")')  # The space after "Assistant:"
        parts.append("prefix")
    return [*lines, f"    return {' + '.join([*parts, 'reply'])}"]


def _text(exported: Exported) -> list[str]:
    """The function `text`, which decodes a reply. Thinking marks stay, even if they are special."""
    added = exported.source.tokenizer.added_tokens_decoder
    marks = sorted({i for i, token in added.items() if token.special} - exported.chat.hidden_ids)
    lines = ["    def text(ids):", "        new = ids[0, inputs.input_ids.shape[1] :].tolist()"]
    if not marks:
        return [*lines, "        return tokenizer.decode(new, skip_special_tokens=True)"]
    return [
        *lines,
        "        hidden = {i for i, x in tokenizer.added_tokens_decoder.items() if x.special}",
        f"        hidden -= set({marks})  # The marks of thinking",
        "        return tokenizer.decode([i for i in new if i not in hidden])",
    ]
