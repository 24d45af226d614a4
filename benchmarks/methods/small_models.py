"""Train a small transformer from scratch to partial skill, and save it as a Hugging Face model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from torch.nn.utils.rnn import pad_sequence
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from transformers.pytorch_utils import Conv1D

from lightning_cohort.core.files import replacing
from lightning_cohort.core.quiet import quiet

Lessons = Iterator[tuple[str, str]]
"""Prompts and their replies, without end."""

_TEMPLATE = "{% for m in messages %}{{ m.content }}\n{% endfor %}"
_END, _IGNORED = 0, -100
_BATCH, _RATE = 32, 4e-3


@dataclass(frozen=True)
class SmallModel:
    """With an `exam`, training stops once greedy replies match the share `skill` of it.

    With a `start`, it goes on from that model, and its learning rate falls to 0.
    """

    kind: str
    shape: dict[str, int]
    lessons: Callable[[], Lessons]
    max_steps: int
    exam: Callable[[], Lessons] | None = None
    skill: float = 1.0
    phrases: tuple[str, ...] = ()
    seed: int = 0
    start: str | None = None


@quiet()
def train(spec: SmallModel, folder: Path) -> None:
    if folder.exists():
        return
    torch.manual_seed(spec.seed)
    if spec.start:
        model = transformers.AutoModelForCausalLM.from_pretrained(folder.with_name(spec.start))
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder.with_name(spec.start))
    else:
        tokenizer = _tokenizer(
            islice(spec.lessons(), min(20_000, 5 * spec.max_steps)), spec.phrases
        )
        ids = {f"{name}_token_id": _END for name in ("bos", "eos", "pad")}
        config = transformers.AutoConfig.for_model(
            spec.kind, vocab_size=len(tokenizer), max_position_embeddings=384, **ids, **spec.shape
        )
        model = transformers.AutoModelForCausalLM.from_config(config).eval()  # No dropout
    # An average of the weights has none of the noise that a constant learning rate leaves.
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.95))
    matrices = [
        m.weight for m in model.base_model.modules() if isinstance(m, torch.nn.Linear | Conv1D)
    ]
    others = [p for p in model.parameters() if not any(p is matrix for matrix in matrices)]
    optimizers = [_Muon(matrices, {"lr": _RATE}), torch.optim.Adam(others, _RATE, (0.9, 0.98))]
    batches = _batches(tokenizer, spec.lessons())
    exam = spec.exam and _encoded(tokenizer, list(islice(spec.exam(), 200)))
    for step in range(1, spec.max_steps + 1):
        logits, targets, _ = zip(
            *(_predictions(model, rows) for rows in next(batches)), strict=True
        )
        loss = torch.nn.functional.cross_entropy(torch.cat(logits), torch.cat(targets))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for optimizer in optimizers:
            if spec.start:
                optimizer.param_groups[0]["lr"] = _RATE * (1 - step / spec.max_steps)
            optimizer.step()
            optimizer.zero_grad()
        average.update_parameters(model)
        if exam and step % 5 == 0 and _skill(average.module, exam) >= spec.skill:
            break
    print(
        f"{folder.name}: {model.num_parameters():,} weights, {step} steps, loss {loss.item():.3f}"
    )
    with replacing(folder) as draft:
        average.module.save_pretrained(draft)
        tokenizer.save_pretrained(draft)


class _Muon(torch.optim.Optimizer):
    """Momentum, made orthogonal. torch's Muon does that in bf16, which older CPUs emulate."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:
        [group] = self.param_groups
        for weight in group["params"]:
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            x = weight.grad.lerp(momentum.lerp_(weight.grad, 0.1), 0.9)
            is_tall = x.shape[0] > x.shape[1]
            x = (x.T if is_tall else x) / (x.norm() + 1e-7)
            for _ in range(5):
                gram = x @ x.T
                x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
            weight.sub_(x.T if is_tall else x, alpha=0.2 * group["lr"] * x.shape[1] ** 0.5)


def _tokenizer(lessons: Lessons, phrases: tuple[str, ...]) -> Any:
    """A token for each word, number and mark, and for whatever matches one of `phrases`."""
    core = Tokenizer(models.WordLevel(unk_token="<unk>"))
    units = "|".join([*phrases, r"[+-]?\w+", "[^ ]"])
    words = pre_tokenizers.Split(Regex(f" ?(?:{units})".replace(" ", "▁")), "isolated")
    core.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Metaspace(split=False), words])
    core.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(" ", 1)]
    )
    texts = (text for prompt, reply in lessons for text in (f"{prompt}\n", reply))
    trainer = trainers.WordLevelTrainer(special_tokens=["</s>", "<unk>"], show_progress=False)
    core.train_from_iterator(texts, trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="</s>", unk_token="<unk>", chat_template=_TEMPLATE
    )


def _encoded(tokenizer: Any, lessons: list[tuple[str, str]]) -> list[tuple[list[int], list[int]]]:
    prompts = tokenizer([f"{prompt}\n" for prompt, _ in lessons]).input_ids
    replies = tokenizer([reply for _, reply in lessons]).input_ids
    return [(prompt, [*reply, _END]) for prompt, reply in zip(prompts, replies, strict=True)]


def _batches(tokenizer: Any, lessons: Lessons) -> Iterator[list[Any]]:
    """Each is in two parts, the shorter rows and the longer, which saves padding."""
    while True:
        rows = sorted(
            _encoded(tokenizer, list(islice(lessons, _BATCH))), key=lambda r: len(r[0] + r[1])
        )
        yield [rows[: _BATCH // 2], rows[_BATCH // 2 :]]


def _predictions(model: Any, rows: list[Any]) -> tuple[torch.Tensor, ...]:
    """The logits for each reply token, that token, and its row."""
    ids = pad_sequence([torch.tensor(p + r[:-1]) for p, r in rows], True, _END)
    targets = [torch.tensor([_IGNORED] * (len(p) - 1) + r) for p, r in rows]
    targets = pad_sequence(targets, True, _IGNORED)
    counts = targets != _IGNORED
    hidden = model.base_model(input_ids=ids, use_cache=False).last_hidden_state
    return model.lm_head(hidden[counts]), targets[counts], counts.nonzero()[:, 0]


@torch.no_grad()
def _skill(model: Any, exam: list[Any]) -> float:
    logits, targets, rows = _predictions(model, exam)
    return 1 - len(rows[logits.argmax(-1) != targets].unique()) / len(exam)
