"""Layers that share an input. test_scorer.py and test_scheduler.py compare them with plain PEFT."""

import gc
import weakref

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForCausalLM
from transformers.models.llama.modeling_llama import LlamaMLP

from lightning_cohort.objective.packing import Sample
from lightning_cohort.policies.fast import onednn
from lightning_cohort.policies.fast.shared_inputs import find_shared_inputs, joined_weight
from tests import tiny


class Products(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        self.count += kernel.overloadpacket.__name__ in ("mm", "addmm", "addmm_")
        return kernel(*args, **(kwargs or {}))


def test_a_layer_samples_with_twelve_products_and_trains_with_eighteen(llama):
    cohort = tiny.load_cohort({"a": llama, "b": llama})
    base, adapters = cohort.bases[0], [policy.adapter for policy in cohort.policies.values()]
    ids = torch.ones(2, 1, dtype=torch.long)
    with torch.no_grad(), base.mixing(adapters), Products() as sampling:
        base.scorer.model(ids)
    with base.using(adapters[0]), Products() as training:
        base.scorer.model(ids)
    assert (sampling.count, training.count) == (2 * 12 + 1, 2 * 18 + 1)  # And the output layer


def test_joined_weights_are_no_second_copy_even_after_a_move():
    layers = [torch.nn.Linear(4, size) for size in (3, 2)]
    expected = torch.cat([layer.weight for layer in layers]).detach()
    for dtype in (torch.float32, torch.float64):
        joined = joined_weight([layer.to(dtype) for layer in layers])
        assert torch.equal(joined, expected.to(dtype))
        assert [layer.weight.data_ptr() for layer in layers] == [x.data_ptr() for x in joined[::3]]
        assert joined_weight(layers).data_ptr() == joined.data_ptr()


def test_an_input_that_is_changed_in_place_is_not_shared(llama, monkeypatch):
    def forward(self, x):
        return self.down_proj(self.gate_proj(x) * self.up_proj(x.mul_(2)))

    model = AutoModelForCausalLM.from_pretrained(llama)
    assert [*map(len, find_shared_inputs(model))] == 2 * [3, 1, 2, 1] + [1]
    monkeypatch.setattr(LlamaMLP, "forward", forward)
    assert [*map(len, find_shared_inputs(model))] == 2 * [3, 1, 1, 1, 1] + [1]


def test_no_activation_outlives_its_pass(llama):
    policy, seen = tiny.load_cohort({"a": llama}).policies["a"], []
    for module in policy.base.scorer.model.modules():
        if isinstance(module, LlamaMLP):
            module.register_forward_pre_hook(lambda _, args: seen.append(weakref.ref(args[0])))
    with torch.no_grad(), policy.scoring():
        policy.base.scorer.score([Sample((3, 4), (5, 6))], 1.0)
        gc.collect()
        assert [reference() for reference in seen] == [None, None]


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("rows", [0, 1, 5, 200])
def test_onednn_is_a_linear_layer_for_few_and_many_rows(rows):
    layer, x = torch.nn.Linear(24, 40).requires_grad_(False), torch.randn(rows, 48)[..., ::2]
    found = onednn.onednn_linear(x.requires_grad_(), layer.weight, layer.bias)
    torch.testing.assert_close(found, layer(x))
    found.mul_(2).sum().backward()  # LoRA changes the result in place.
    torch.testing.assert_close(x.grad, 2 * layer.weight.sum(0).expand_as(x))


def test_weights_that_are_joined_during_validation_can_be_trained_through():
    layers = [torch.nn.Linear(4, 3).requires_grad_(False) for _ in range(2)]
    with torch.inference_mode():
        joined_weight(layers)
    x = torch.ones(1, 4, requires_grad=True)
    layers[0](x).sum().backward()
    torch.testing.assert_close(x.grad[0], layers[0].weight.sum(0))
