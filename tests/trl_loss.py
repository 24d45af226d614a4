"""TRL's own loss method, on a stand-in for its trainer that returns given log-probs."""

from collections import defaultdict
from types import SimpleNamespace

from trl import GRPOTrainer


def trl_loss(settings, values, mask, max_length):
    """`values` are tensors of the mask's shape, under the names that `grpo_loss` has for them."""
    entropy, is_cispo = values.get("entropies", mask * 1.0), settings.loss_type == "cispo"
    by_normalization = {"token": "dapo", "sequence": "grpo", "constant": "dr_grpo"}
    trainer = SimpleNamespace(
        _get_per_token_logps_and_entropies=lambda *_, **__: (values["logprobs"], entropy, None),
        loss_type="cispo" if is_cispo else by_normalization[settings.normalization],
        beta=settings.kl_coef,
        epsilon_low=settings.clip_low,
        epsilon_high=settings.clip_high + is_cispo,
        args=SimpleNamespace(
            delta=settings.dual_clip, use_bias_correction_kl=False, steps_per_generation=1
        ),
        use_vllm=True,
        vllm_importance_sampling_correction=settings.importance_cap is not None,
        vllm_importance_sampling_mode="token_truncate",
        vllm_importance_sampling_clip_min=None,
        vllm_importance_sampling_clip_max=settings.importance_cap,
        importance_sampling_level=settings.importance_sampling_level,
        max_completion_length=max_length,
        top_entropy_quantile=1.0,
        off_policy_mask_threshold=None,
        aux_loss_enabled=False,
        _entropy_bonus_enabled=bool(settings.entropy_coef),
        entropy_coef=settings.entropy_coef,
        use_adaptive_entropy=False,
        current_gradient_accumulation_steps=1,
        model=SimpleNamespace(training=True),
        _metrics={"train": defaultdict(list)},
        accelerator=SimpleNamespace(
            num_processes=1,
            device="cpu",
            sync_gradients=True,
            gather=lambda x: x,
            reduce=lambda x, reduction: x,
        ),
    )
    ids = mask.long()
    inputs = {
        **dict.fromkeys(["prompt_ids", "prompt_mask", "completion_ids", "completion_mask"], ids),
        "advantages": values["advantages"],
        "old_per_token_logps": values["old"],
        "sampling_per_token_logps": values["sampler"],
        "ref_per_token_logps": values.get("reference"),
        "num_items_in_batch": mask.sum().double(),
    }
    return GRPOTrainer._compute_loss(trainer, None, inputs)
