"""Runs the CUDA kernels on the CPU, behind a stand-in for CuPy. It needs g++.

In a test, take the fixture, which runs the test once on the emulator and once, marked `gpu`,
on a real card if there is one:

    from emulator.fixtures import cupy  # noqa: F401

    def test_something(cupy): ...

Or use the emulator alone, with its switches and counters (see `card.Card`):

    with emulated_cupy() as card:
        ...
        assert card.host_reads == 1

From a shell, also under mpiexec, `run.py` takes the place of `python -m gpu_optml`:

    python tests/emulator/run.py --backend cupy --grid 16

Kernels are built once, in about a second each, and kept in build/emulator. An attempt on a small
grid takes about a millisecond. Warps, the GPU's memory ordering and the overlap of streams are
not modelled. torch takes the card for "cuda" (see `tensors`), unless `torch_has_cuda` is false.
"""

from .stand_in import emulated_cupy

__all__ = ["emulated_cupy"]
