"""All that can be known of a model without loading its weights."""

import hashlib
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    PROCESSOR_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    GenerationConfig,
)
from transformers.utils import cached_file

from lightning_cohort.core.callables import listed
from lightning_cohort.core.errors import CohortError, first_line, require
from lightning_cohort.core.hashing import fingerprint
from lightning_cohort.core.images import open_image
from lightning_cohort.policies.architecture import Architecture
from lightning_cohort.policies.hybrid_kernels import import_kernels

# The config keys that give a recurrent state's shape, in Qwen3.5 and in Mamba 2. It is in fp32.
_STATE_SHAPES = (
    ("linear_num_value_heads", "linear_key_head_dim", "linear_value_head_dim"),
    ("mamba_n_heads", "mamba_d_head", "mamba_d_state"),
)


def locate(name: str) -> str:
    """One spelling for a local folder, however it was written; a hub id stays as it is."""
    path = Path(name).expanduser()
    return str(path.resolve()) if path.is_dir() else name


EXPORTED_STOPS = "lightning_cohort_stop_ids"
"""The key, in an export's generation config, of the end tokens that only stand for stop texts."""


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
            # vLLM installs mistral-common, whose tokenizers have no template and no added tokens.
            self.tokenizer = AutoTokenizer.from_pretrained(
                self.name, mistral_format=False, **self.hub_options
            )
        except (OSError, ValueError, TypeError) as error:
            raise CohortError(f"cannot read the model '{name}': {first_line(error)}") from None
        require(
            self.tokenizer.encode("a", add_special_tokens=False),
            f"the model '{name}' has no tokenizer. Save one beside its weights.",
        )
        self.text_config = self.config.get_text_config(decoder=True)
        import_kernels(self.text_config)
        self.loader = self._pick_loader()
        self._reads = {self: True}

    @cached_property
    def architecture(self) -> Architecture:
        try:
            return Architecture(self.loader, self.config)
        except ImportError as error:  # Such as timm, for a vision tower
            raise CohortError(f"cannot build '{self.name}': {first_line(error)}") from None

    @cached_property
    def layer_configs(self) -> list[Any]:
        """A config for each layer. In Gemma 4, for one, the size of a head differs by layer."""
        config = self.text_config
        return list(config.per_layer_config) if config.is_heterogeneous else [config]

    @cached_property
    def rope_switch(self) -> int | None:
        """The length past which LongRoPE, as in Phi, gives every token other positions."""
        lengths = []
        for config in self.layer_configs:
            given = getattr(config, "rope_parameters", None) or {}
            for rope in (given, *(value for value in given.values() if isinstance(value, dict))):
                if any(
                    rope.get(f"short_{k}") != rope.get(f"long_{k}") for k in ("factor", "mscale")
                ):
                    key = "original_max_position_embeddings"
                    lengths.append(rope.get(key) or getattr(config, key))
        return min(lengths, default=None)

    @cached_property
    def context_length(self) -> int | None:
        """The longest prompt and reply that can be trained. Dynamic rope is constant up to it."""
        lengths = [getattr(c, "max_position_embeddings", None) for c in self.layer_configs]
        return min((n for n in (*lengths, self.rope_switch) if n and n > 0), default=None)

    def cache_bytes_per_token(self, dtype: Any) -> int:
        width = 0
        for config in self.layer_configs:
            heads = getattr(config, "num_attention_heads", 1)
            size = getattr(config, "head_dim", None) or config.hidden_size // heads
            width += (getattr(config, "num_key_value_heads", None) or heads) * size
        pair = 2 * dtype.itemsize
        return self.text_config.num_hidden_layers * width * pair // len(self.layer_configs)

    def paged_cache_bytes(self, dtype: Any, tokens: int, rows: int) -> int:
        """The KV cache's size for `tokens` tokens, plus the recurrent states of `rows` rows."""
        config = self.text_config
        layers = config.num_hidden_layers
        kinds = getattr(config, "layer_types", None) or ()
        recurrent = sum(kind in ("linear_attention", "conv") for kind in kinds)
        attending = layers - recurrent - (getattr(config, "num_kv_shared_layers", 0) or 0)
        state = max(
            math.prod(getattr(config, key, 0) or 0 for key in keys) for keys in _STATE_SHAPES
        )
        return (
            tokens * self.cache_bytes_per_token(dtype) * attending // layers
            + rows * recurrent * state * 4
        )

    @property
    def vocabulary_size(self) -> int:
        """The rows of the embedding, which may be more than the tokenizer's tokens."""
        return int(self.text_config.vocab_size)

    @cached_property
    def _vocabulary(self) -> dict[str, int]:
        return dict(self.tokenizer.get_vocab())

    def reads_tokens_of(self, other: "ModelSource") -> bool:
        """Whether each of the other tokenizer's tokens has the same id in this one."""
        if other not in self._reads:
            self._reads[other] = other._vocabulary.items() <= self._vocabulary.items()
        return self._reads[other]

    @property
    def has_vision(self) -> bool:
        return getattr(self.config, "vision_config", None) is not None

    @cached_property
    def processor_template(self) -> str | None:
        """The chat template of a vision model whose tokenizer has none."""
        if self.has_vision and not self.tokenizer.chat_template:
            with suppress(CohortError):
                return self.processor.chat_template
        return None

    @cached_property
    def processor(self) -> Any:
        try:
            kind = PROCESSOR_MAPPING[type(self.config)]
            # Without its video part, which would need torchvision
            parts = [part for part in kind.get_attributes() if part != "video_processor"]
            images_only: Any = type(
                kind.__name__, (kind,), {"get_attributes": classmethod(lambda _: parts)}
            )
            return images_only.from_pretrained(self.name, **self.hub_options)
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
        """Every EOS token that the tokenizer, the config or the generation config names."""
        holders = [self.tokenizer, self.config, self.text_config]
        named = [i for holder in holders for i in listed(getattr(holder, "eos_token_id", None))]
        with suppress(OSError):
            own = GenerationConfig.from_pretrained(self.name, revision=self.hub_options["revision"])
            stops = getattr(own, EXPORTED_STOPS, ())
            named += [i for i in listed(own.eos_token_id) if i not in stops]
        return frozenset(i for i in named if i is not None)

    @cached_property
    def identity(self) -> dict[str, str]:
        return {
            "revision": self.commit or _folder_digest(Path(self.name)),
            "tokenizer": fingerprint(self.tokenizer.get_vocab(), sorted(self.end_ids)),
            "chat_template": fingerprint(self.tokenizer.chat_template),
            "processor_template": fingerprint(self.processor_template),
        }

    def _pick_loader(self) -> Any:
        """The Auto class of the published model, so that adapters get the usual layer names."""
        kind, text = type(self.config), self.text_config
        attends_both_ways = (
            (kind in MODEL_FOR_MASKED_LM_MAPPING and not getattr(text, "is_decoder", False))
            or getattr(text, "use_bidirectional_attention", None) in (True, "all")
            or getattr(text, "is_causal", True) is False
            or getattr(text, "attn_type", None) == "bi"
        )
        require(
            not attends_both_ways,
            f"'{self.name}' lets a token attend to later ones, so it cannot be trained to write "
            "replies. Choose a decoder-only language model.",
        )
        if not getattr(self.config, "is_encoder_decoder", False):
            text_only = MODEL_FOR_CAUSAL_LM_MAPPING.get(kind, None)
            is_shipped = text_only and text_only.__name__ in (self.config.architectures or ())
            if kind in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and not is_shipped:
                return AutoModelForImageTextToText
            if text_only:
                return AutoModelForCausalLM
        raise CohortError(
            f"'{self.name}' is not a decoder-only language model. Choose one that is."
        )


def _folder_digest(folder: Path) -> str:
    """A hash that stands in for a local model's commit, from 256 blocks of each weights file."""
    digest = hashlib.sha256((folder / "config.json").read_bytes())
    for path in sorted([*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")]):
        size = path.stat().st_size
        with path.open("rb") as file:
            for offset in range(0, size, max(4096, size // 256)):
                file.seek(offset)
                digest.update(file.read(4096))
    return digest.hexdigest()[:16]
