"""Run code on fake CUDA tensors, which have a shape, a dtype and a device, and no values."""

import ctypes
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

DEVICE = torch.device("cuda", 0)
_CPU, _CUDA = 0, 1  # In c10::DeviceType
_GUARDS = "_ZN3c104impl26device_guard_impl_registryE"  # c10::impl::device_guard_impl_registry


def _properties(name, capability, multiprocessors, gb, threads, clocks, bus):
    return SimpleNamespace(
        name=name,
        major=capability[0],
        minor=capability[1],
        multi_processor_count=multiprocessors,
        total_memory=gb * 2**30,
        max_threads_per_multi_processor=threads,
        max_threads_per_block=1024,
        regs_per_multiprocessor=65536,
        warp_size=32,
        clock_rate=1000 * clocks[0],
        memory_clock_rate=1000 * clocks[1],
        memory_bus_width=bus,
        gcnArchName=name,
    )


T4 = _properties("Tesla T4", (7, 5), 40, 15, 1024, (1590, 5001), 256)
L4 = _properties("NVIDIA L4", (8, 9), 58, 22, 1536, (2040, 6251), 192)
H100 = _properties("NVIDIA H100", (9, 0), 132, 80, 2048, (1980, 2619), 5120)


@contextmanager
def fake_cuda(card=H100):
    """Within this, torch has that one card. Every new tensor is fake."""
    answers = {
        "is_available": True,
        "is_bf16_supported": card.major >= 8,
        "is_current_stream_capturing": False,
        "current_device": 0,
        "get_device_name": card.name,
        "get_device_capability": (card.major, card.minor),
        "get_device_properties": card,
    }
    with ExitStack() as stack:
        stack.enter_context(_device_guard())
        # Or the mode would take the card for a real one, and initialize it.
        stack.enter_context(patch.object(FakeTensorMode, "avoid_device_init", True))
        stack.enter_context(patch("torch._subclasses.fake_tensor.init_gpu_context"))
        # A fake tensor's deep copy would copy its mode, whose storages are then freed twice.
        stack.enter_context(patch.object(FakeTensorMode, "__deepcopy__", _itself, create=True))
        for name, answer in answers.items():
            stack.enter_context(patch.object(torch.cuda, name, lambda *_, a=answer, **__: a))
        stack.enter_context(FakeTensorMode(allow_non_fake_inputs=True))
        yield


def _itself(mode, memo):
    return mode


def move(model, device=DEVICE):
    """Replace each weight and buffer with an empty one on the device. Tied weights stay tied."""
    moved = {}
    for module in model.modules():
        for tensors in (module._parameters, module._buffers):
            for name, old in tensors.items():
                if old is not None:
                    tensors[name] = moved.setdefault(old, _empty(old, device))
    return model


def _empty(old, device):
    new = torch.empty(old.shape, dtype=old.dtype, device=device)
    if isinstance(old, torch.nn.Parameter):
        return torch.nn.Parameter(new, old.requires_grad)
    return new


def distinct_addresses():
    """Give fake tensors a `data_ptr` that tells them apart. It may only be compared."""

    def address(tensor):
        return tensor.untyped_storage()._cdata, tensor.storage_offset()

    return patch.object(FakeTensor, "data_ptr", address)


@contextmanager
def _device_guard():
    """Indexing a CUDA tensor needs a device guard, which a CPU build of torch lacks.

    The CPU's guard does nothing, so it can stand in.
    """
    [library] = Path(torch.__file__).parent.glob("lib/libc10.*")
    guards = (ctypes.c_void_p * 2).in_dll(ctypes.CDLL(str(library)), _GUARDS)
    own, guards[_CUDA] = guards[_CUDA], guards[_CPU]
    try:
        yield
    finally:
        guards[_CUDA] = own
