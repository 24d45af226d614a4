"""Refuse a model or an adapter that cannot be trained correctly, before any weights load."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from peft import get_peft_model

from lightning_cohort.errors import CohortError, first_line, require
from lightning_cohort.policies import adapters
from lightning_cohort.policies.architecture import decoder_layers
from lightning_cohort.policies.cohort import blaming
from lightning_cohort.policies.policy import Policy, by_base
from lightning_cohort.quiet import quiet


def check_policies(
    policies: Mapping[str, Policy],
    *,
    is_sharded: bool,
    gradient_checkpointing: bool,
    share_prompts: bool,
) -> None:
    for name, policy in policies.items():
        model, architecture = policy.settings.model, policy.source.architecture
        has_layers = decoder_layers(architecture.model)
        with blaming(name):
            require(
                has_layers or not gradient_checkpointing,
                f"'{model}' cannot use gradient_checkpointing. Set it to false.",
            )
            require(
                has_layers or not is_sharded,
                f"'{model}' cannot be sharded. Use trainer.strategy ddp.",
            )
            require(
                not policy.is_shown_images or (share_prompts and architecture.can_share_prompts),
                policy.image_refusal,
            )
    for group in by_base(policies):
        if any(policy.start for policy in group):
            _try_adapters(group)


def _try_adapters(policies: Sequence[Policy]) -> None:
    """Add the adapters that share a base to a copy of it that has no weights."""
    peft: Any = None
    for number, policy in enumerate(policies):
        name, config = f"trial{number}adapter", copy.deepcopy(policy.lora_config)
        config.base_model_name_or_path = None  # PEFT warns of another spelling of it.
        with blaming(policy.name), quiet(), torch.device("meta"):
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
