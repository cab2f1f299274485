"""Memory for the kernels' results and scratch work that the operating system has already mapped.

Writing to fresh pages takes several times as long as writing to used ones, and the C allocator hands large blocks
back as soon as they are freed. So a large tensor's block is kept when the tensor dies, for the next of about its size.
"""

import collections
import math
import os
import threading
import weakref

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_LINE = 64
_SMALLEST_RECYCLED = 1 << 18  # Bytes. The C allocator reuses smaller blocks by itself.
_SLACK = 1.25  # Live and idle blocks together may take this multiple of the most that was ever live.
# Values to leave free between the threads' scratch. With only a page, one core's prefetcher steals the lines that its
# neighbour is writing.
GAP = 1 << 16

Block = NDArray[np.float32]


def _new_block(size: int) -> Block:
    """`size` values that start on a cache line. NumPy asks for huge pages, which PyTorch does not."""
    raw = np.empty(size + _LINE // 4, np.float32)
    start = -raw.ctypes.data % _LINE // 4
    return raw[start : start + size]


class _Recycler:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        # A tensor can die on any thread, even inside `take`, so its block comes back through a queue with no lock.
        self.returned: collections.deque[Block] = collections.deque()
        self.idle: list[Block] = []  # The longest idle first.
        self.live = self.peak = 0

    def take(self, size: int) -> Block:
        with self.lock:
            self._collect()
            # The smallest that fits, and of those the last used. A block of twice the size is another layer's.
            fits = [(block.size, -index) for index, block in enumerate(self.idle) if size <= block.size < 2 * size]
            size, place = min(fits, default=(size, None))
            self.live += size
            self.peak = max(self.peak, self.live)
            if place is not None:
                return self.idle.pop(-place)
            excess = self.live + sum(block.size for block in self.idle) - _SLACK * self.peak
            while excess > 0:
                excess -= self.idle.pop(0).size
            return _new_block(size)

    def release(self) -> None:
        with self.lock:
            self._collect()
            self.idle.clear()
            self.peak = self.live

    def _collect(self) -> None:
        while self.returned:
            self.idle.append(self.returned.popleft())
            self.live -= self.idle[-1].size


_recycler = _Recycler()
_local = threading.local()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(_recycler, "lock", threading.Lock()))


def empty(shape: tuple[int, ...], strides: tuple[int, ...] = (1,)) -> Tensor:
    """A dense float32 tensor with undefined values, which starts on a cache line."""
    size = math.prod(shape)
    if 4 * size < _SMALLEST_RECYCLED:
        return torch.empty_strided(shape, strides, dtype=torch.float32, device="cpu")
    block = _recycler.take(size)
    loan = np.ndarray(shape, np.float32, block, strides=[4 * stride for stride in strides])
    weakref.finalize(loan, _recycler.returned.append, block).atexit = False
    return torch.from_numpy(loan)


def scratch(size: int) -> int:
    """The address of `size` undefined float32 values, which are the calling thread's until it asks again."""
    if getattr(_local, "size", -1) < size:
        _local.block = _new_block(size)
        _local.size, _local.address = size, _local.block.ctypes.data
    return int(_local.address)


def empty_cache() -> None:
    """Give the memory that the CPU kernels keep for reuse back to the operating system."""
    _recycler.release()
    _local.__dict__.clear()
