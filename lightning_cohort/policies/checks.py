"""Refuse a model or an adapter that cannot be trained correctly, before any weights load."""

import copy
from collections.abc import Collection, Sequence
from importlib.util import find_spec
from typing import Any

import torch
from peft import get_peft_model

from lightning_cohort.core.errors import CohortError, error_context, first_line, require
from lightning_cohort.core.quiet import quiet
from lightning_cohort.policies import adapters
from lightning_cohort.policies.architecture import decoder_layers
from lightning_cohort.policies.cohort import Cohort
from lightning_cohort.policies.policy import Policy, by_base


def check_policies(cohort: Cohort, is_sharded: bool, shown_images: Collection[str] = ()) -> None:
    policies, options = cohort.local_models, cohort.options
    quantized = [name for name, policy in policies.items() if policy.quantization]
    require(
        not (quantized and is_sharded),
        f"trainer.strategy fsdp cannot shard the quantized base of {', '.join(quantized)}. Use "
        "ddp, or an unquantized model with no `quantization`.",
    )
    if quantized:
        require_bitsandbytes("A quantized base")
    for policy in policies.values():
        model, architecture = policy.settings.model, policy.source.architecture
        has_layers = decoder_layers(architecture.model)
        with error_context(policy.recipe_key):
            require(
                has_layers or not options["gradient_checkpointing"],
                f"'{model}' cannot use gradient_checkpointing. Set it to false.",
            )
            require(
                has_layers or not is_sharded,
                f"'{model}' cannot be sharded. Use trainer.strategy ddp.",
            )
            can_share = options["share_prompts"] and architecture.takes_image_features
            require(can_share or policy.name not in shown_images, policy.image_refusal)
    for group in by_base(policies):
        if any(policy.start for policy in group):
            _try_adapters(group)


def require_bitsandbytes(user: str) -> None:
    require(
        find_spec("bitsandbytes"),
        f"{user} needs bitsandbytes, of the `qlora` extra. Run: pip install 'bitsandbytes>=0.50'",
    )


def _try_adapters(policies: Sequence[Policy]) -> None:
    """Add the adapters that share a base to a copy of it that has no weights."""
    peft: Any = None
    for number, policy in enumerate(policies):
        name, config = f"trial{number}adapter", copy.deepcopy(policy.lora_config)
        config.base_model_name_or_path = None  # PEFT warns of another spelling of it.
        with error_context(policy.recipe_key), quiet(), torch.device("meta"):
            try:
                if peft is None:
                    peft = get_peft_model(policy.source.architecture.build(), config, name)
                else:
                    peft.add_adapter(name, config)
            except ValueError as error:
                raise CohortError(
                    f"PEFT cannot add its adapter to '{policy.settings.model}': "
                    f"{first_line(error)[:300]} Name the model that it was trained on, or merge it "
                    "into that and name the merged folder as `model`."
                ) from None
            if policy.start:
                adapters.require_fit(peft, name, policy.start.weights, str(policy.settings.adapter))
