"""Tiny random-weight models of today's families, in the classes that their publishers ship."""

import copy
import json
import warnings
from pathlib import Path

import torch
import transformers
from peft import PeftModel

from tests import tiny

_TEXT = tiny._DECODER | {"head_dim": 8}
_WINDOWED = tiny._WINDOWED
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
_TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
_TOWER |= {"num_attention_heads": 2}

QWEN3_5_TEXT = tiny._DECODER | {
    "head_dim": 16,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.5}
    | {"mrope_section": [2, 1, 1]},
}
_QWEN3_5_MOE_TEXT = {k: v for k, v in QWEN3_5_TEXT.items() if k != "intermediate_size"}
_QWEN3_5_MOE_TEXT |= _EXPERTS | {"num_experts": 4, "shared_expert_intermediate_size": 16}
QWEN3_5_TOWER = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
QWEN3_5_TOWER |= {"out_hidden_size": 32, "patch_size": 2, "num_position_embeddings": 4}
# Like the E2B and E4B models: inputs for each layer, and last layers that reuse earlier keys
GEMMA4_TEXT = _WINDOWED | {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "global_head_dim": 16,
    "num_kv_shared_layers": 2,
    "hidden_size_per_layer_input": 8,
    "vocab_size_per_layer_input": tiny.VOCABULARY,
    "final_logit_softcapping": 30.0,
}
_GEMMA4_MOE_TEXT = GEMMA4_TEXT | {"num_kv_shared_layers": 0, "hidden_size_per_layer_input": 0}
_GEMMA4_MOE_TEXT |= {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2}
_GEMMA4_MOE_TEXT |= {"moe_intermediate_size": 16, "use_bidirectional_attention": "vision"}
_GEMMA4_MOE_TEXT |= {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
GEMMA4_TOWER = _TOWER | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 16}
_GEMMA4_IDS = {f"{kind}_token_id": 1000 + n for n, kind in enumerate(("image", "video", "audio"))}
LONGROPE = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 128}
LONGROPE |= {"short_factor": [1.0] * 4, "long_factor": [1.0, 3.0, 24.0, 60.0]}
_MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 8}

FAMILIES = {
    "llama": tiny.CONFIGS["llama"],
    "llama4": (
        "llama4_text",
        _TEXT | {"num_local_experts": 4, "intermediate_size_mlp": 32, "attention_chunk_size": 16},
    ),
    "qwen3": tiny.CONFIGS["qwen3"],
    "qwen3.5": ("qwen3_5", {"text_config": QWEN3_5_TEXT, "vision_config": QWEN3_5_TOWER}),
    "qwen3-moe": ("qwen3_moe", _TEXT | _EXPERTS | {"num_experts": 4}),
    "qwen3.5-moe": (
        "qwen3_5_moe",
        {"text_config": _QWEN3_5_MOE_TEXT, "vision_config": QWEN3_5_TOWER},
    ),
    "gemma3": tiny.CONFIGS["gemma3"],
    "gemma4": ("gemma4", _GEMMA4_IDS | {"text_config": GEMMA4_TEXT, "vision_config": GEMMA4_TOWER}),
    "gemma4-moe": (
        "gemma4",
        _GEMMA4_IDS | {"text_config": _GEMMA4_MOE_TEXT, "vision_config": GEMMA4_TOWER},
    ),
    "phi": (
        "phi3",
        tiny._DECODER | {"original_max_position_embeddings": 128, "rope_parameters": LONGROPE},
    ),
    "phi-moe": ("phimoe", tiny._DECODER | {"num_local_experts": 4}),
    "mistral": tiny.CONFIGS["mistral"],
    "mixtral": ("mixtral", _TEXT | {"num_local_experts": 4}),
    "granite4": (
        "granitemoehybrid",
        tiny._DECODER
        | _MAMBA
        | {"layer_types": ["mamba", "attention"], "logits_scaling": 2.0}
        | {"num_local_experts": 4, "num_experts_per_tok": 2, "shared_intermediate_size": 32},
    ),
    "bamba": ("bamba", tiny._DECODER | _MAMBA | {"attn_layer_indices": [1]}),
    "lfm2": tiny.CONFIGS["lfm2"],
    "minimax": ("minimax", _TEXT | {"num_local_experts": 4, "block_size": 8}),
    "deepseek-v3": (
        "deepseek_v3",
        tiny._DECODER
        | _EXPERTS
        | {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1}
        | {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 4, "qk_nope_head_dim": 4}
        | {"v_head_dim": 8, "num_key_value_heads": 4},
    ),
    "gpt-oss": ("gpt_oss", _WINDOWED | {"num_local_experts": 4, "num_experts_per_tok": 2}),
}


def save(folder, model_type, options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(options))
    is_multimodal = "vision_config" in options
    auto = "AutoModelForImageTextToText" if is_multimodal else "AutoModelForCausalLM"
    getattr(transformers, auto).from_config(config).save_pretrained(folder)
    tiny.save_tokenizer(folder)
    return str(folder)


def as_published(folder, **options):
    [name] = json.loads(Path(folder, "config.json").read_text())["architectures"]
    options = {"attn_implementation": "eager", "dtype": torch.float32} | options
    return getattr(transformers, name).from_pretrained(folder, **options).eval()


def as_text_only(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder).eval()


def plain_peft(base, adapter):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message=".*missing adapter keys")
        return PeftModel.from_pretrained(base, adapter, is_trainable=True).eval()
