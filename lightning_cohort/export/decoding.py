"""An export's generation config, which decodes and stops as `predict` does."""

from contextlib import suppress
from typing import Any

from transformers import GenerationConfig

from lightning_cohort.policies.chat import Chat
from lightning_cohort.policies.source import EXPORTED_STOPS, ModelSource
from lightning_cohort.run.export_facts import ExportFacts


def generation_config(facts: ExportFacts, source: ModelSource, chat: Chat) -> Any:
    """Of the publisher's config only the token ids are kept.

    The stop texts are not `stop_strings`, with which `generate` and `pipeline` fail unless they
    are passed a tokenizer, and which vLLM ignores. Both tools honour `eos_token_id`.
    """
    published = GenerationConfig.from_model_config(source.config)
    with suppress(OSError):
        published = GenerationConfig.from_pretrained(source.name, revision=source.commit)
    settings = {k: v for k, v in published.to_diff_dict().items() if k.endswith("_token_id")}
    settings["do_sample"] = bool(facts.temperature)
    if facts.temperature:
        settings |= {"temperature": facts.temperature, "top_p": facts.top_p, "top_k": 0}
    stop_ids = [i for i in _stop_ids(facts.stop, source.tokenizer, chat) if i not in chat.end_ids]
    settings["eos_token_id"] = [*sorted(chat.end_ids), *stop_ids]
    if stops := [*facts.stop, *chat.template.stops]:
        settings |= {"stop": stops, EXPORTED_STOPS: stop_ids}
    return GenerationConfig(**settings | {"max_new_tokens": facts.max_new_tokens})


def _stop_ids(stops: list[str], tokenizer: Any, chat: Chat) -> list[int]:
    """The tokens that are a stop text, with at most white space before it.

    vLLM leaves an end token out of the reply, so one such as "}\\n" would lose the answer's end.
    """
    texts = {i: chat.decode([i]) for i in range(len(tokenizer))} if stops else {}
    return [
        i
        for i, text in texts.items()
        if any(stop in text and not text.partition(stop)[0].strip() for stop in stops)
    ]
