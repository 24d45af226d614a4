"""Keep text that spells a control token, such as <|im_end|>, from being tokenized as that token.

Otherwise a question or another policy's draft could end its turn and open a system turn. A mark is
put inside each such spelling before the chat template adds its own tokens, and the text is then
tokenized in pieces between the marks.
"""

import re
from typing import Any

from lightning_cohort.tasks.replies import THINK_CLOSE, THINK_OPEN

BREAK = "\ufdd0"  # Unicode reserves it for a program's internal use.


class ControlTokens:
    def __init__(self, tokenizer: Any) -> None:
        # Some tokenizers do not flag all their control tokens as special.
        spellings = {
            token.content
            for token in tokenizer.added_tokens_decoder.values()
            if token.special or re.fullmatch(r"<.*(?:[|\uff5c]|tool).*>", token.content)
        }
        # Instructions name the standard thinking marks on purpose, and those open no turn.
        spellings = {text for text in spellings if text[1:].strip()} - {THINK_OPEN, THINK_CLOSE}
        self._start = re.compile(f"(?=({'|'.join(map(re.escape, sorted(spellings))) or '(?!)'})).")

    def broken(self, text: str, has_images: bool = False) -> str:
        """Put a BREAK in each control token's text. With images, <image> stays, to place one."""
        kept = "<image>" if has_images else None
        return self._start.sub(lambda m: m[0] if m[1] == kept else m[0] + BREAK, text)
