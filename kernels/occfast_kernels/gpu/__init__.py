"""The BLT cell in Triton: the functions of `occfast_kernels.cell.Launchers`.

Every kernel works on 2x2 pooling windows (`windows`), and every convolution is one matrix product (`products`).
"""

from occfast_kernels.gpu.activation import activate
from occfast_kernels.gpu.activation_gradient import activate_backward
from occfast_kernels.gpu.backward import accumulate_backward
from occfast_kernels.gpu.forward import accumulate, infer
from occfast_kernels.gpu.packing import pack

__all__ = ["accumulate", "accumulate_backward", "activate", "activate_backward", "infer", "pack"]
