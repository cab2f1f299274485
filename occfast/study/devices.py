"""Where a run computes: its device, and the processes that `torchrun` started beside it."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
import torch.distributed as distributed

Result = TypeVar("Result")


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device. By default a CUDA GPU if there is one, and under `torchrun` this process's own."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    if name == "cuda" and "LOCAL_RANK" in os.environ:
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:  # A build without CUDA asserts.
        raise ValueError(f"device must be one that this machine has, such as 'cpu', got {name!r}") from error


def rank_and_count() -> tuple[int, int]:
    """This process's number, and how many share the run."""
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


@contextlib.contextmanager
def joined(device: torch.device) -> Iterator[None]:
    """Under `torchrun`, be one of its process group within the block."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ or distributed.is_initialized():
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
        os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"  # PyTorch requires this of a graph that holds collectives.
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    yield
    # Not after an error: that would wait for the other processes, which `torchrun` ends once this one has exited.
    distributed.destroy_process_group()


def from_first(produce: Callable[[], Result]) -> Result:
    """Call `produce` in the first process only, and give all of them its result."""
    rank, count = rank_and_count()
    box: list[Any] = [None if rank else produce()]
    if count > 1:
        distributed.broadcast_object_list(box)
    result: Result = box[0]
    return result
