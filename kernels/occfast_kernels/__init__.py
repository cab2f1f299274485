"""The fused kernels behind occfast: arrays in, arrays out."""
