"""Fused kernels, printed as CUDA C++."""
