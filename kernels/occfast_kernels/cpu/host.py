"""The vector registers of the processor that the kernels are compiled for."""

import os
import platform

import llvmlite.binding
from numba.core import config

_features = config.CPU_FEATURES
if _features is None:
    _features = llvmlite.binding.get_host_cpu_features().flatten()
NATIVE_LANES = 16 if "+avx512f" in _features else 8 if "+avx" in _features else 4

X86 = platform.machine().lower() in ("x86_64", "amd64")

# Any lane count is right on any host, since LLVM splits wide vectors. The variable lets one host test them all.
LANES = int(os.environ.get("OCCFAST_LANES", NATIVE_LANES))
if LANES not in (4, 8, 16):
    raise ValueError(f"OCCFAST_LANES must be 4, 8 or 16, got {LANES}")

# AVX2 has 16 vector registers; AVX-512 and NEON have 32.
REGISTERS = 16 if LANES == 8 else 32
