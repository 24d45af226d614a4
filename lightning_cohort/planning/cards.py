"""The speeds of a device, for estimates of time. They come from specifications, not from timing."""

from typing import NamedTuple

import torch

from lightning_cohort.core.hardware import Hardware

_MEMORY_SHARE, _MATMUL_SHARE = 0.8, 0.4  # Of a card's peak rates, what its kernels reach
# 16-bit operations for each multiprocessor and clock cycle, from each compute capability on
_OPERATIONS = {(0, 0): 128, (7, 0): 1024, (8, 0): 2048, (8, 6): 1024, (9, 0): 4096}
_OPERATIONS |= {(10, 0): 8192, (12, 0): 1024}


class Card(NamedTuple):
    """What a GPU, or a CPU, sustains in a second.

    Attributes:
        bandwidth: Bytes of memory that are read or written.
        flops: Operations in matrix products, which on a GPU are in 16 bits.
        kernel_seconds: What each kernel costs beside its work, within a CUDA graph on a GPU.
    """

    name: str
    bandwidth: float
    flops: float
    kernel_seconds: float = 2e-6


T4 = Card("T4", 240e9, 26e12, 3e-6)
L4 = Card("L4", 250e9, 48e12)
RTX_4090 = Card("RTX 4090", 850e9, 66e12)
H100 = Card("H100", 2700e9, 400e12)
_BY_GB = {
    16: [T4],
    24: [L4, RTX_4090],
    32: [Card("RTX 5090", 1430e9, 84e12)],
    40: [Card("A100", 1240e9, 125e12)],
    48: [Card("L40S", 690e9, 145e12)],
    80: [Card("A100", 1630e9, 125e12), H100],
    141: [Card("H200", 3840e9, 400e12)],
}


def cards_for(hardware: Hardware) -> list[Card]:
    """This machine's device. For a planned GPU, the common cards nearest in size, slowest first."""
    if planned := hardware.planned_bytes:
        return _BY_GB[min(_BY_GB, key=lambda gb: abs(gb * 2**30 - planned))]
    if not hardware.on_gpu:
        return [Card("CPU", 20e9, 40e9 * torch.get_num_threads(), 10e-6)]
    card = torch.cuda.get_device_properties(hardware.device)
    # Clocks are in kHz. Memory moves the width of its bus, in bits, twice in a cycle.
    bandwidth = 2e3 * card.memory_clock_rate * card.memory_bus_width / 8
    operations = _OPERATIONS[max(key for key in _OPERATIONS if key <= (card.major, card.minor))]
    if "GeForce" in card.name:  # These sum 16-bit products in fp32 at half the rate.
        operations //= 2
    flops = 1e3 * card.clock_rate * card.multi_processor_count * operations
    if not (bandwidth and flops):  # Some drivers, such as a virtual GPU's, report no clock.
        return cards_for(hardware._replace(planned_bytes=card.total_memory))
    return [Card(card.name, _MEMORY_SHARE * bandwidth, _MATMUL_SHARE * flops)]
