"""The decorators that compile the CPU kernels, and the key of their cache on disk."""

import functools
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import event

from occfast_kernels.cpu.host import LANES
from occfast_kernels.notice import announce_compiling

Function = TypeVar("Function", bound=Callable[..., Any])

# Without reference counting a kernel cannot allocate, and threads do not fight over an array's counter.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def piece(function: Function) -> Function:
    """Compile a small part of a kernel, to be inlined. Only compiled code can call it."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


def routine(function: Function) -> Function:
    """Compile a large part of a kernel, which LLVM may leave as a call. Only compiled code can call it."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, on its first call, and keep the result on disk."""
    # Numba names the cache file after the function, and would not notice a change to a piece in another file.
    function.__qualname__ += "_" + _fingerprint(Path(inspect.getfile(function)).parent)
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # No folder is writable.
        return numba.njit(**_OPTIONS)(function)


class _Announcer(event.Listener):
    """Numba reports only what it does not find in its cache."""

    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"].__module__.startswith("occfast_kernels"):
            announce_compiling("processor")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Announcer())


@functools.cache
def _fingerprint(family: Path) -> str:
    """Hash all that a family of kernels is built from: its folder, the shared modules and the lane count."""
    digest = hashlib.sha256(bytes([LANES]))
    for folder in (Path(__file__).parent, family):
        for source in sorted(folder.glob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()[:12]
