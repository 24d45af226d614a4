"""Measure the peak memory of this process."""

import threading

import psutil
import torch


class PeakMemory:
    """What torch allocates on a CUDA GPU. Elsewhere a thread watches the process's size."""

    def __init__(self, on_gpu: bool) -> None:
        self._on_gpu, self._resident, self._stopped = on_gpu, 0, threading.Event()
        self._process = psutil.Process()
        if not on_gpu:
            threading.Thread(target=self._watch, daemon=True).start()

    @property
    def gb(self) -> float:
        if self._on_gpu:
            return torch.cuda.max_memory_allocated() / 2**30
        return max(self._resident, self._process.memory_info().rss) / 2**30

    def reset(self) -> float:
        """Begin a new peak, and return the one that ends."""
        peak, self._resident = self.gb, 0
        if self._on_gpu:
            torch.cuda.reset_peak_memory_stats()
        return peak

    def close(self) -> None:
        self._stopped.set()

    def _watch(self) -> None:
        while not self._stopped.wait(0.02):
            self._resident = max(self._resident, self._process.memory_info().rss)
