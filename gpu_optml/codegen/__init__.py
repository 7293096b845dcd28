"""Prints expressions and stepping rules as array code, Numba and CUDA."""
