"""Compile the fused attention for GPUs that are not here, and print each kernel's resources.

Triton is given a driver that only names its target, so a launch compiles as it would on that GPU.
"""

import json
import re
import subprocess
import sys
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget

from lightning_cohort.policies.fast.shared_attention import AttentionOptions
from lightning_cohort.rollout.engines.transformers.attention_trial import layout_of
from lightning_cohort.rollout.engines.transformers.fused_attention import ChunkSizes
from lightning_cohort.rollout.engines.transformers.paged_attention import LayerPages

# Query heads, key heads, head size, window, cap, sinks
LAYERS = {
    "Qwen2.5-1.5B": (12, 2, 128, None, None, False),
    "SmolLM2-1.7B": (32, 32, 64, None, None, False),
    "Qwen3-0.6B": (16, 8, 128, None, None, False),
    "Gemma 4, global": (8, 1, 512, None, None, False),
    "Gemma 2": (8, 4, 256, 4096, 50.0, False),
    "gpt-oss": (64, 8, 64, 128, None, True),
}
DTYPES = {75: torch.float16, 89: torch.bfloat16, 90: torch.bfloat16}
USUAL = [(75, "Qwen2.5-1.5B"), (89, "Gemma 2"), (90, "gpt-oss")]


class AbsentGpu:
    sm = 0

    def get_current_device(self):
        return self.sm

    def get_current_stream(self, _):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.sm, 32)


def resources(kernel):
    with tempfile.NamedTemporaryFile() as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        found = re.search(r"REG:(\d+) STACK:(\d+)", subprocess.check_output(command, text=True))
    wide_loads = len(re.findall(r"ld\.global\S*\.v4|cp\.async\.cg", kernel.asm["ptx"]))
    return {
        "wide_loads": wide_loads,
        "shared": kernel.metadata.shared,
        "registers": int(found[1]),
        "spilled": int(found[2]),
    }


def main(wanted):
    gpu, run, about = AbsentGpu(), triton.JITFunction.run, {}
    triton.runtime.driver.set_active(gpu)

    def compile_only(function, *args, warmup, **kwargs):
        kernel = run(function, *args, warmup=True, **kwargs)
        print(json.dumps(about | {"kernel": kernel.name} | resources(kernel)), flush=True)

    triton.JITFunction.run = compile_only
    layout = layout_of([(100, 8 * [600])], torch.device("cpu"))
    sizes = ChunkSizes.of(layout)
    for gpu.sm, name in wanted:
        heads, key_heads, size, window, cap, has_sinks = LAYERS[name]
        about |= {"sm": gpu.sm, "layer": name}
        query = torch.empty(8, heads, 1, size, dtype=DTYPES[gpu.sm])
        pools = LayerPages(*query.new_empty(2, layout.pool_pages, key_heads, 64, size))
        options = AttentionOptions(None, 0.1, window, cap, query[0, :, 0, 0] if has_sinks else None)
        attend = sizes.attention([pools], *sizes.tables(layout)[0])
        attend(query, query[:, :key_heads], query[:, :key_heads], options)


if __name__ == "__main__":
    main([(sm, name) for sm in DTYPES for name in LAYERS] if "--all" in sys.argv else USUAL)
