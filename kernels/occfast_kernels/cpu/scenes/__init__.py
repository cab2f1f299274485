"""Kernels that make occluded scenes."""
