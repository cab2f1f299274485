"""The BLT cell on the CPU: `occfast_kernels.cell.Launchers` for float32 tensors."""

from occfast_kernels.cpu.blt.backward import accumulate_backward
from occfast_kernels.cpu.blt.forward import accumulate, infer, pack
from occfast_kernels.cpu.blt.pointwise import activate, activate_backward

__all__ = ["accumulate", "accumulate_backward", "activate", "activate_backward", "infer", "pack"]
