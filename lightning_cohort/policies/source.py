"""All that can be known of a model without loading its weights."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    PROCESSOR_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    GenerationConfig,
)
from transformers.utils import cached_file

from lightning_cohort.errors import CohortError, first_line, require
from lightning_cohort.hashing import fingerprint
from lightning_cohort.images import open_image


def locate(name: str) -> str:
    """One spelling for a local folder, however it was written; a hub id stays as it is."""
    path = Path(name).expanduser()
    return str(path.resolve()) if path.is_dir() else name


class ModelSource:
    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name = locate(name)
        self.is_local = Path(self.name).is_dir()
        require(
            self.is_local or not name.startswith(("/", ".", "~")),
            f"the model folder '{name}' does not exist.",
        )
        try:
            config_file = Path(cached_file(self.name, "config.json", revision=revision))
        except (OSError, ValueError, TypeError) as error:
            raise CohortError(
                f"cannot find the model '{name}'. It must be a folder with a config.json, or a "
                "hub id that this machine can reach; a gated model needs `hf auth login`. "
                f"({first_line(error)})"
            ) from None
        # The hub's cache names a snapshot's folder after its commit.
        self.commit = None if self.is_local else config_file.parent.name
        self.hub_options: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
        try:
            self.config = AutoConfig.from_pretrained(self.name, **self.hub_options)
            self.tokenizer = AutoTokenizer.from_pretrained(self.name, **self.hub_options)
        except (OSError, ValueError, TypeError) as error:
            raise CohortError(f"cannot read the model '{name}': {first_line(error)}") from None
        require(
            self.tokenizer.encode("a", add_special_tokens=False),
            f"the model '{name}' has no tokenizer. Save one beside its weights.",
        )
        self.text_config = self.config.get_text_config(decoder=True)
        self.loader = self._pick_loader()

    @property
    def context_length(self) -> int | None:
        return getattr(self.text_config, "max_position_embeddings", None)

    def cache_bytes_per_token(self, dtype: Any, wide_keys: bool = False) -> int:
        config = self.text_config
        heads = getattr(config, "num_attention_heads", 1)
        size = getattr(config, "head_dim", None) or config.hidden_size // heads
        cached_heads = getattr(config, "num_key_value_heads", None) or heads
        pair = dtype.itemsize + (4 if wide_keys else dtype.itemsize)
        return config.num_hidden_layers * cached_heads * size * pair

    @property
    def has_vision(self) -> bool:
        return hasattr(self.config, "vision_config")

    @cached_property
    def processor(self) -> Any:
        try:
            kind = PROCESSOR_MAPPING[type(self.config)]
            # Without its video part, which would need torchvision
            parts = [part for part in kind.get_attributes() if part != "video_processor"]
            still: Any = type(
                kind.__name__, (kind,), {"get_attributes": classmethod(lambda _: parts)}
            )
            return still.from_pretrained(self.name, **self.hub_options)
        except (OSError, ValueError, TypeError, KeyError, ImportError) as error:
            raise CohortError(
                f"cannot load the image processor of '{self.name}': {first_line(error)}"
            ) from None

    def process(self, text: str, images: Sequence[str | bytes], options: dict[str, Any]) -> Any:
        pictures = [[open_image(image) for image in images]]
        try:
            return self.processor(
                text=[text],
                images=pictures,
                add_special_tokens=False,
                return_tensors="pt",
                **options,
            )
        except (ValueError, TypeError) as error:
            raise CohortError(f"the processor refuses its images: {first_line(error)}") from None

    @cached_property
    def end_ids(self) -> frozenset[int]:
        """Every token that the model's files name as an end. Nothing else is taken from them."""
        holders = [self.tokenizer, self.config, self.text_config]
        with suppress(OSError):
            holders.append(
                GenerationConfig.from_pretrained(self.name, revision=self.hub_options["revision"])
            )
        ids = set()
        for holder in holders:
            value = getattr(holder, "eos_token_id", None)
            ids |= set(value) if isinstance(value, list | tuple) else {value}
        return frozenset(i for i in ids if i is not None)

    @cached_property
    def identity(self) -> dict[str, str]:
        return {
            "revision": self.commit or _folder_digest(Path(self.name)),
            "tokenizer": fingerprint(self.tokenizer.get_vocab(), sorted(self.end_ids)),
            "chat_template": fingerprint(self.tokenizer.chat_template),
        }

    def _pick_loader(self) -> Any:
        if not getattr(self.config, "is_encoder_decoder", False):
            if type(self.config) in MODEL_FOR_CAUSAL_LM_MAPPING:
                return AutoModelForCausalLM
            if type(self.config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
                return AutoModelForImageTextToText
        raise CohortError(
            f"'{self.name}' is not a decoder-only language model. Choose one that is."
        )


def _folder_digest(folder: Path) -> str:
    """Stands in for a commit. Weights are sampled at 256 places, so gigabytes take no time."""
    digest = hashlib.sha256((folder / "config.json").read_bytes())
    for path in sorted([*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")]):
        size = path.stat().st_size
        with path.open("rb") as file:
            for offset in range(0, size, max(4096, size // 256)):
                file.seek(offset)
                digest.update(file.read(4096))
    return digest.hexdigest()[:16]
