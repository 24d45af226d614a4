"""Tiny random-weight models, and short ways to run them."""

import socket
import time
from pathlib import Path

import psutil
import torch
import transformers
from lightning import Callback, seed_everything
from peft import LoraConfig, PeftModel, get_peft_model
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from lightning_cohort import (
    CohortDataModule,
    CohortModule,
    CohortTrainer,
    Episode,
    Method,
    Problem,
    Request,
    Turn,
)
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.methods import Agon
from lightning_cohort.policies.cohort import Cohort
from lightning_cohort.run.metrics_file import read_metrics
from lightning_cohort.tasks import Task

TEMPLATE = (
    "<s>{% for m in messages %}{{ m.role }}: {{ m.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% if think %}<think>{% endif %}{% endif %}"
)
BOS, EOS, END = 0, 1, 2
VOCABULARY = 264

_DECODER = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "initializer_range": 0.2,
    "bos_token_id": BOS,
    "eos_token_id": EOS,
    "pad_token_id": EOS,
}
_WINDOWED = _DECODER | {
    "head_dim": 8,
    "sliding_window": 6,
    "layer_types": ["sliding_attention", "full_attention"],
}
_IDS = {key: _DECODER[key] for key in ("vocab_size", "bos_token_id", "eos_token_id")}
CONFIGS = {
    "llama": ("llama", _DECODER),
    "qwen3": ("qwen3", _DECODER | {"head_dim": 8}),
    "mistral": ("mistral", _DECODER | {"sliding_window": 6}),
    "gemma2": (
        "gemma2",
        _WINDOWED
        | {
            "attn_logit_softcapping": 1.0,
            "final_logit_softcapping": 3.0,
            "query_pre_attn_scalar": 8,
        },
    ),
    "gemma3": (
        "gemma3",
        {
            "text_config": _WINDOWED,
            "vision_config": {
                "hidden_size": 16,
                "intermediate_size": 16,
                "num_hidden_layers": 1,
                "num_attention_heads": 2,
                "image_size": 8,
                "patch_size": 4,
            },
            "mm_tokens_per_image": 4,
            "image_token_index": 263,
        },
    ),
    "granite": ("granite", _DECODER | {"logits_scaling": 2.0}),
    "gpt2": (
        "gpt2",
        _IDS
        | {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 256, "initializer_range": 0.2},
    ),
    "bloom": ("bloom", _IDS | {"hidden_size": 32, "n_layer": 2, "n_head": 4}),
    "lfm2": ("lfm2", _DECODER | {"layer_types": ["conv", "full_attention"]}),
    "mamba": ("mamba", _IDS | {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4}),
}
PLAIN_ONLY = {"bloom", "mamba"}


# vLLM's kernels need heads of 32 or more, and bitsandbytes' blocks of 64.
WIDE = {"hidden_size": 128, "intermediate_size": 128, "initializer_range": 0.08}


def save_tokenizer(folder, template=TEMPLATE):
    """Bytes, with the one merge "ab" so that a text can have two spellings. It adds a BOS."""
    tokens = ["<s>", "</s>", "<end>", *sorted(pre_tokenizers.ByteLevel.alphabet()), "ab"]
    core = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, [("a", "b")]))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.post_processor = processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", BOS)]
    )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", pad_token="</s>"
    )
    tokenizer.add_tokens(["<end>", "<think>", "</think>"], special_tokens=True)
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)


def save_model(folder, kind="llama", seed=0, template=TEMPLATE, **changes):
    model_type, options = CONFIGS[kind]
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(model_type, **(options | changes))
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    save_tokenizer(folder, template)
    return str(folder)


def save_runs_on(folder, template=None):
    """A bigram model that answers 7, and then writes the next turn: "7\\n\\nUser:9"."""
    save_model(folder, template=template, tie_word_embeddings=False, **WIDE)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["\n\n", "User:"])
    tokenizer.save_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)
    for layer in model.model.layers:
        layer.self_attn.o_proj.weight.zero_()
        layer.mlp.down_proj.weight.zero_()
    embeddings, head = model.model.embed_tokens.weight.zero_(), model.lm_head.weight.zero_()
    embeddings[:, 0] = 1
    reply = [*tokenizer.encode("7\n\nUser:9", add_special_tokens=False), EOS]
    for place, token in enumerate(reply):
        head[token, place] = 3
    embeddings[reply[:-1]] = torch.eye(embeddings.shape[1])[1 : len(reply)]
    model.save_pretrained(folder)
    return str(folder)


def save_adapter(folder, model, seed=0, **options):
    """Made by plain PEFT, with a lora_B that is not zero."""
    base = transformers.AutoModelForCausalLM.from_pretrained(model)
    torch.manual_seed(seed)
    config = LoraConfig(r=4, init_lora_weights=False, **{"target_modules": "all-linear"} | options)
    get_peft_model(base, config).save_pretrained(folder)
    return str(folder)


def load_cohort(policies, dtype=torch.float32, **options):
    """Loaded policies, each with a random lora_B: zeros would hide most faults."""
    cohort = Cohort(policies, **options)
    cohort.load(Hardware(torch.device("cpu"), dtype))
    generator = torch.Generator().manual_seed(1)
    for policy in cohort.local_policies.values():
        for name, parameter in policy.parameters.items():
            if "lora_B" in name and not policy.settings.adapter:
                parameter.data.normal_(std=0.05, generator=generator)
    return cohort


def plain_peft(model, adapter):
    base = transformers.AutoModelForCausalLM.from_pretrained(
        model, attn_implementation="eager", dtype=torch.float32
    )
    return PeftModel.from_pretrained(base, adapter, is_trainable=True).eval()


def plain_distribution(model, prompt, reply, temperature=1.0):
    """The independent reference: one unpadded sequence, whole logits."""
    logits = model(input_ids=torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1]
    return (logits / temperature).log_softmax(-1)


def plain_logprobs(model, prompt, reply, temperature=1.0):
    return plain_distribution(model, prompt, reply, temperature)[range(len(reply)), list(reply)]


def gradients(policy):
    return torch.cat([p.grad.flatten() for p in policy.parameters.values() if p.grad is not None])


def plain_gradients(model):
    return torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad])


def assert_near(ours, theirs, tolerance=1e-4):
    assert theirs.norm() > 0
    assert (ours - theirs).norm() <= tolerance * theirs.norm()


GAMES = {"generator": "rating_table", "split": "train", "size": 2, "turns": 2}
GAMES |= {"options": 2, "attributes": 2, "agents": 2}


def problems(count=6, labeled=True):
    return [
        Problem(f"What is {i} + {'1' * (i % 3 + 1)}?", str(i) if labeled else None)
        for i in range(count)
    ]


class HighFirst(Method):
    """Rewards that random weights can earn: the higher the first token's id, the more."""

    def __init__(self, group_size: int = 4, only: str | None = None):
        super().__init__(group_size)
        self.only = only

    def score(self, episodes):
        for episode in episodes:
            for turn in episode.turns:
                turn.reward = turn.token_ids[0] / 256 if self.only in (None, turn.policy) else 0.0


class FirstByte(Task):
    """Two answers, both of which random weights give."""

    def extract(self, text, problem):
        return str(ord(text[0]) % 2)

    extract_unfinished = extract


class Scripted(Method):
    """Fixed replies of uneven lengths. Policy b has a signal on the first problem alone."""

    def rollout(self, problems, generate):
        episodes = [Episode(problem) for problem in problems]
        for episode in episodes:
            number = int(episode.problem.answer)
            for name in self.policies:
                replies = [f"{n}" * (1 + 3 * n + 2 * number) for n in range(3)]
                asked = [Request(name, episode.problem, demonstration=text) for text in replies]
                episode.turns += [turn for [turn] in generate(asked)]
        return episodes

    def score(self, episodes):
        for episode in episodes:
            for turn in episode.turns:
                silent = turn.policy == "b" and episode.problem.answer != "0"
                turn.reward = 0.0 if silent else float(turn.text[0])


def short_agon():
    """The usual challenge would fill a tiny model's context."""
    return Agon(4, challenge_prompt="{summary}|{problem}")


class Recorder(Callback):
    def __init__(self):
        self.batches = []

    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        self.batches.append(batch)

    def samples(self):
        return [
            [(t.policy, t.prompt_ids, t.token_ids) for e in batch.episodes for t in e.turns]
            for batch in self.batches
        ]

    def metric(self, key):
        return [batch.metrics[key] for batch in self.batches]


class Gradients(Callback):
    """Each update's gradients by policy, before and after clipping. None for an idle policy."""

    def __init__(self):
        self.raw, self.clipped = [], []

    def on_train_start(self, trainer, pl_module):
        trainer.optimizers[0].register_step_post_hook(
            lambda o, *_: self.clipped.append(self.read(o))
        )

    def on_before_optimizer_step(self, trainer, pl_module, optimizer):
        self.raw.append(self.read(optimizer))

    def read(self, optimizer):
        found = {
            g["name"]: [p.grad.flatten() for p in g["params"] if p.grad is not None]
            for g in optimizer.param_groups
        }
        return {name: torch.cat(grads) if grads else None for name, grads in found.items()}


class Crash(Callback):
    class Error(Exception):
        pass

    def __init__(self, after):
        self.after = after

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        if trainer.global_step == self.after:
            raise self.Error


def fit(folder, policies, *, steps=2, seed=0, ckpt_path=None, data=None, trainer=None, **model):
    """Run a short fit. Returns the module and a record of its batches."""
    seed_everything(seed, verbose=False)
    model = {"method": HighFirst(), "optimizer": {"lr": 1e-2}} | model
    model["rollout"] = {"max_new_tokens": 6} | model.get("rollout", {})
    module, recorder = CohortModule(policies, **model), Recorder()
    options = {"accelerator": "cpu"} | (trainer or {})
    options["callbacks"] = [recorder, *options.get("callbacks", [])]
    datamodule = CohortDataModule(**({"train": problems(), "batch_size": 2} | (data or {})))
    CohortTrainer(max_steps=steps, default_root_dir=folder, **options).fit(
        module, datamodule, ckpt_path
    )
    return module, recorder


def scripted_generate(task, reply):
    """A `generate` with no model. `reply(request, index)` gives a text, or a Turn's settings."""

    def generate(requests):
        generate.requests += requests
        groups = []
        for request in requests:
            groups.append([])
            for index in range(request.n):
                given = request.demonstration or reply(request, index)
                given = {"text": given} if isinstance(given, str) else given
                turn = Turn(request.policy, role=request.role, group=request.group, **given)
                turn.token_ids = tuple(map(ord, turn.text))
                turn.demonstration = request.demonstration is not None
                turn.offsets = (*range(1, len(turn.text) + 1), len(turn.text))
                turn.token_ids += () if turn.truncated or not request.offsets else (END,)
                turn.offsets = turn.offsets[: len(turn.token_ids)]
                turn.expects_answer = request.expects_answer
                if request.expects_answer:
                    task.read(turn, request.problem)
                groups[-1].append(turn)
        return groups

    generate.requests = []
    return generate


def checkpoint(folder):
    return torch.load(Path(folder) / "checkpoints" / "last.ckpt", weights_only=True)


def folder_contents(folder):
    """What two equal runs must have in common: all but the time and the memory."""
    rows = read_metrics(folder / "metrics.csv")
    metrics = {
        n: {k: v for k, v in row.items() if not k.startswith(("time/", "memory/"))}
        for n, row in rows.items()
    }
    patterns = ("transcripts/[!.]*", "best/[!.]*/score.json", "[ab]*/[!.]*/*.safetensors")
    files = [path for pattern in patterns for path in folder.glob(pattern)]
    return metrics, {path.relative_to(folder): path.read_bytes() for path in files}


def assert_identical(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def assert_ended(processes):
    def running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 30
    while any(map(running, processes)):
        assert time.monotonic() < deadline
        time.sleep(0.2)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
