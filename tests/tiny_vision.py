"""Tiny random-weight vision-language models, each with a real processor."""

import json

import torch
import transformers
from PIL import Image

from lightning_cohort import Problem
from lightning_cohort.core.images import as_png
from tests import tiny

_TEXT = tiny._DECODER | {"vocab_size": 280, "max_position_embeddings": 1024, "hidden_size": 128}
_TEXT |= {"head_dim": 32, "initializer_range": 0.1}
_ROPE = {"rope_parameters": {"rope_type": "default", "mrope_section": [4, 6, 6], "rope_theta": 100}}
_SIGLIP = {"hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 1}
_SIGLIP |= {"num_attention_heads": 2, "image_size": 16, "patch_size": 4, "initializer_range": 0.2}
_QWEN = {"depth": 2, "hidden_size": 64, "intermediate_size": 32, "num_heads": 2, "patch_size": 4}
_QWEN |= {"out_hidden_size": 128, "initializer_range": 0.2}
_QWEN_TOKENS = ["<|image_pad|>", "<|vision_start|>", "<|vision_end|>", "<|video_pad|>"]
_QWEN_IDS = {"image_token_id": 262, "vision_start_token_id": 263, "vision_end_token_id": 264}
_QWEN_IDS |= {"video_token_id": 265}
_QWEN_PIXELS = {"image_processor_type": "Qwen2VLImageProcessor", "patch_size": 4}
_QWEN_PIXELS |= {"size": {"shortest_edge": 64, "longest_edge": 2048}}
_QWEN_MARK = "<|vision_start|><|image_pad|><|vision_end|>"
PLACEHOLDER = 262

# The config, the special tokens, the mark of an image, and the processors' settings
KINDS = {
    "qwen2_5_vl": (
        _QWEN_IDS | {"text_config": _TEXT | _ROPE, "vision_config": _QWEN | {"window_size": 16}},
        _QWEN_TOKENS,
        _QWEN_MARK,
        (_QWEN_PIXELS, {}),
    ),
    "qwen3_vl": (
        _QWEN_IDS
        | {
            "text_config": _TEXT | _ROPE,
            "vision_config": _QWEN
            | {"deepstack_visual_indexes": [0], "num_position_embeddings": 16},
        },
        _QWEN_TOKENS,
        _QWEN_MARK,
        (_QWEN_PIXELS, {}),
    ),
    "idefics3": (
        {"text_config": _TEXT, "vision_config": _SIGLIP, "image_token_id": 262, "pad_token_id": 1},
        ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"],
        "<image>",
        (
            {"image_processor_type": "Idefics3ImageProcessor", "do_image_splitting": False}
            | {"size": {"longest_edge": 16}, "max_image_size": {"longest_edge": 16}},
            {"image_seq_len": 4},
        ),
    ),
    "internvl": (
        {"text_config": _TEXT | {"model_type": "qwen3"}, "image_token_id": 262}
        | {"vision_config": _SIGLIP, "image_seq_length": 4},
        {"context_image_token": "<IMG_CONTEXT>", "start_image_token": "<img>"}
        | {"end_image_token": "</img>", "video_token": "<video>"},
        "<IMG_CONTEXT>",
        (
            {"image_processor_type": "GotOcr2ImageProcessor", "size": {"height": 16, "width": 16}},
            {"image_seq_length": 4},
        ),
    ),
    "gemma3": (
        {"text_config": _TEXT | {"layer_types": ["sliding_attention", "full_attention"]}}
        | {"vision_config": _SIGLIP, "mm_tokens_per_image": 4, "image_token_index": 262},
        {"image_token": "<soft>", "boi_token": "<boi>", "eoi_token": "<eoi>"},
        "<boi>",
        (
            {"image_processor_type": "Gemma3ImageProcessor", "size": {"height": 16, "width": 16}},
            {"image_seq_length": 4},
        ),
    ),
}


def save_model(folder, kind):
    options, tokens, mark, (pixels, processing) = KINDS[kind]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **json.loads(json.dumps(options)))
    model = transformers.AutoModelForImageTextToText.from_config(config)
    for name, parameter in model.named_parameters():
        if "mm_input_projection" in name:  # It starts at zero, which would hide the image.
            parameter.data.normal_(std=0.2)
    model.save_pretrained(folder)
    content = (
        "{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}"
        f"{{{{ p.text or '{mark}' }}}}{{% endfor %}}{{% endif %}}"
    )
    tiny.save_tokenizer(folder, tiny.TEMPLATE.replace("{{ m.content }}", content))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(list(tokens.values() if isinstance(tokens, dict) else tokens), True)
    tokenizer.save_pretrained(folder)
    path = folder / "tokenizer_config.json"
    named = {"extra_special_tokens": tokens} if isinstance(tokens, dict) else {}
    path.write_text(json.dumps(json.loads(path.read_text()) | named))
    (folder / "preprocessor_config.json").write_text(json.dumps(pixels))
    (folder / "processor_config.json").write_text(json.dumps(processing))
    return str(folder)


def picture(seed, width=16, height=16):
    noise = torch.rand(height, width, 3, generator=torch.Generator().manual_seed(seed))
    return as_png(Image.fromarray((255 * noise).byte().numpy()))


def problems():
    """Two that differ only in pixels, a larger image, two images, and none."""
    images = [
        [picture(0)],
        [picture(1)],
        [picture(2, 40, 24)],
        [picture(3), picture(4, 16, 32)],
        [],
    ]
    return [Problem("How many?", "1", id=str(n), images=tuple(x)) for n, x in enumerate(images)]
