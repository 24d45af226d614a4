"""Put a streamed completion together, into the response that vLLM would have sent whole."""

from typing import Any

from lightning_cohort.rollout.engines.base import Listener


class StreamedResponse:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self.whole: dict[str, Any] = {}

    def add(self, chunk: dict[str, Any]) -> None:
        [part] = chunk["choices"]
        if not self.whole:  # The first chunk has the model's name and the prompt's ids.
            empty = {"token_ids": [], "logprobs": {"token_logprobs": [], "content": []}}
            self.whole = chunk | {"choices": [part | empty]}
        [choice] = self.whole["choices"]
        ids = part.get("token_ids") or []
        choice["token_ids"] += ids
        for key, logprobs in choice["logprobs"].items():
            logprobs += (part.get("logprobs") or {}).get(key, [])
        choice["finish_reason"] = part.get("finish_reason")
        if ids or choice["finish_reason"]:
            self._listener(ids, choice["finish_reason"] is not None)
