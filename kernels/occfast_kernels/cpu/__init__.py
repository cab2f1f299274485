"""Numba kernels.

The modules in this folder serve every kernel. Each sub-package holds one family of kernels and imports no other.
"""
