"""Which back end serves a call."""

import functools
import importlib
import importlib.util
import os
from typing import cast

import torch
from torch import Tensor
from torch.autograd import forward_ad

from occfast_kernels.cell import Launchers

BACKENDS = ("auto", "triton", "numba", "reference")
_PACKAGES = {"numba": "occfast_kernels.cpu.blt", "triton": "occfast_kernels.gpu"}
_HAS_TRITON = importlib.util.find_spec("triton") is not None


@functools.cache
def launchers(backend: str) -> Launchers:
    return cast(Launchers, importlib.import_module(_PACKAGES[backend]))


def choose(backend: str, x: Tensor) -> str:
    """The back end that runs `x`. For "auto" that is the reference only if no kernel can serve; a named one raises."""
    if backend == "reference":
        return backend
    kernels = backend if backend != "auto" else "triton" if x.is_cuda else "numba"
    obstacle = _obstacle(kernels, x)
    if obstacle is None:
        return kernels
    if backend == "auto":
        return "reference"
    raise ValueError(f"backend={backend!r} cannot serve {obstacle}; use backend='auto' or 'reference'")


def _obstacle(kernels: str, x: Tensor) -> str | None:
    if x.dtype == torch.float64:
        return "float64, only float32, float16 and bfloat16"
    if kernels == "numba" and not x.is_cpu:
        return f"a tensor on {x.device}, only on the CPU"
    if kernels == "triton":
        if not _HAS_TRITON:
            return "this call, because Triton is not installed"
        if not (x.is_cuda or (x.is_cpu and os.environ.get("TRITON_INTERPRET") == "1")):
            return f"a tensor on {x.device}, only on a GPU (or on the CPU under TRITON_INTERPRET=1)"
    if torch.jit.is_tracing() or (torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export()):
        return "torch.jit.trace or an export to ONNX"
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return "torch.func or forward-mode differentiation"
    return None


def working_dtype(backend: str, dtype: torch.dtype, device: str) -> torch.dtype:
    """The dtype of the maps that a kernel back end computes on, for weights of `dtype`."""
    if backend == "numba":
        return torch.float32
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else dtype


def unobserved(x: Tensor) -> bool:
    """Whether nothing records the operations on `x`, so that kernels may be called without PyTorch's dispatcher."""
    return not (
        torch.is_grad_enabled()
        or torch.compiler.is_compiling()
        or type(x) is not Tensor
        or torch.overrides.has_torch_function_unary(x)
        or torch._C._len_torch_dispatch_stack()
    )
