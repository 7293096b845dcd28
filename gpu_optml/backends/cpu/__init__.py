"""Fused kernels, printed as LLVM."""
