"""The language models of the bundled GPU recipes, as their published shapes."""

from collections import Counter
from typing import NamedTuple

import torch
import transformers

from benchmarks.decode_cost.fake_cuda import H100, L4, T4


class Model:
    def __init__(self, kind, layers, hidden, inner, heads, key_heads, head, words, **more):
        shape = {"num_hidden_layers": layers, "hidden_size": hidden, "intermediate_size": inner}
        shape |= {"num_attention_heads": heads, "num_key_value_heads": key_heads, "head_dim": head}
        shape |= {"vocab_size": words, "tie_word_embeddings": True}
        self._kind, self._shape = kind, shape | more

    def config(self, **changes):
        return transformers.AutoConfig.for_model(self._kind, **self._shape | changes)

    def shortened(self):
        """A config with one layer of each kind, and how many layers each of them stands for."""
        config = self.config()
        layers = config.num_hidden_layers
        own = layers - getattr(config, "num_kv_shared_layers", 0)
        types = getattr(config, "layer_types", None)
        kinds = Counter((types and types[n], n >= own) for n in range(layers))
        changes = {"num_hidden_layers": len(kinds)}
        if types:
            changes["layer_types"] = [kind for kind, _ in kinds]
        if own < layers:
            changes["num_kv_shared_layers"] = sum(is_shared for _, is_shared in kinds)
        return self.config(**changes), list(kinds.values())


_LINEAR = {"linear_num_key_heads": 16, "linear_num_value_heads": 16}
_GEMMA4 = {"sliding_window": 512, "num_kv_shared_layers": 18, "final_logit_softcapping": 30.0}
MODELS = {
    "Qwen2.5-1.5B": Model("qwen2", 28, 1536, 8960, 12, 2, 128, 151936),
    "Qwen2.5-3B": Model("qwen2", 36, 2048, 11008, 16, 2, 128, 151936),
    "SmolLM2-1.7B": Model("llama", 24, 2048, 8192, 32, 32, 64, 49152),
    "Llama-3.2-3B": Model("llama", 28, 3072, 8192, 24, 8, 128, 128256),
    "Qwen3-0.6B": Model("qwen3", 28, 1024, 3072, 16, 8, 128, 151936),
    "Qwen3-1.7B": Model("qwen3", 28, 2048, 6144, 16, 8, 128, 151936),
    "Qwen3-4B": Model("qwen3", 36, 2560, 9728, 32, 8, 128, 151936),
    "Qwen3.5-2B": Model("qwen3_5_text", 24, 2048, 6144, 8, 2, 256, 248320, **_LINEAR),
    "Gemma-3-4B": Model("gemma3_text", 34, 2560, 10240, 8, 4, 256, 262208, sliding_window=1024),
    "Gemma-4-E4B": Model("gemma4_text", 42, 2560, 10240, 8, 2, 256, 262144, **_GEMMA4),
}


class Setup(NamedTuple):
    """One base of a recipe. A vision-language model is counted as its language model."""

    recipes: str
    model: str
    card: object
    reply: int
    is_nf4: bool = False
    adapters: int = 1
    top_p: float = 1.0

    @property
    def dtype(self):
        return torch.bfloat16 if self.card.major >= 8 else torch.float16


_AGON = {"reply": 12288, "adapters": 2, "top_p": 0.95}
SETUPS = {
    "qwen-t4": Setup("corl-16gb", "Qwen2.5-1.5B", T4, 512, is_nf4=True),
    "smol-t4": Setup("corl-16gb", "SmolLM2-1.7B", T4, 512, is_nf4=True),
    "qwen-t4-fp16": Setup("corl-16gb, unquantized", "Qwen2.5-1.5B", T4, 512),
    "agon-code": Setup("agon-code", "Qwen2.5-1.5B", T4, 640, is_nf4=True, adapters=2),
    "agon": Setup("agon-0.6b", "Qwen3-0.6B", L4, **_AGON),
    "agon-qwen3.5": Setup("agon-qwen3.5", "Qwen3.5-2B", H100, **_AGON),
    "agon-gemma4": Setup("agon-gemma4", "Gemma-4-E4B", H100, **_AGON),
    "qwen-3b": Setup("corl-3b, -paper, -comas, -vision-paper", "Qwen2.5-3B", H100, 2048),
    "llama-3b": Setup("corl-3b, -paper, -comas", "Llama-3.2-3B", H100, 2048),
    "intern": Setup("corl-vision-paper", "Qwen3-1.7B", H100, 1024),
    "gemma3": Setup("corl-vision", "Gemma-3-4B", L4, 1024, is_nf4=True),
    "qwen-4b-nf4": Setup("corl-vision, cosir-4b", "Qwen3-4B", L4, 1024, is_nf4=True),
    "qwen-4b": Setup("cosir-paper", "Qwen3-4B", H100, 1024),
}
