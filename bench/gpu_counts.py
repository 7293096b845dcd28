"""What can be counted of the CUDA kernels without a card: NVRTC compiles them for an H100."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from cuda.bindings import nvrtc

from gpu_optml.backends.cuda.layout import estimated_seconds
from gpu_optml.backends.cuda.source import cuda_source

from .gpu_parts import FULL, Row, kernel_cases

# CuPy adds the second to the options that it is given.
_OPTIONS = ("--std=c++17", "-ftz=true", "--gpu-architecture=sm_90", "--ptxas-options=-v")


@dataclass(frozen=True)
class Compiled:
    """The figures are the largest among a module's kernels."""

    registers: int
    spilled_bytes: int
    shared_bytes: int
    ptx: str
    log: str


def compile_for_h100(source: str) -> Compiled:
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(_OPTIONS), [o.encode() for o in _OPTIONS])

    def text(size, get) -> str:
        buffer = bytearray(size(program)[1])
        get(program, buffer)
        return buffer.rstrip(b"\0").decode()

    log = text(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise RuntimeError(log)
    ptx = text(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    nvrtc.nvrtcDestroyProgram(program)
    figures = (r"Used (\d+) registers", r"(\d+) bytes spill stores", r"(\d+) bytes smem")
    return Compiled(*(max(map(int, re.findall(figure, log))) for figure in figures), ptx, log)


def counts() -> Iterator[Row]:
    """For each kernel that a card would time on a large grid."""
    for row, grid, _, tableau, layout in kernel_cases([c for c in FULL.kernels if c.counted]):
        dtype, cells = np.dtype(row["dtype"]), math.prod(grid.shape[1:])
        cost = layout.cost(grid, tableau, dtype.itemsize)
        compiled = compile_for_h100(cuda_source(grid, tableau, dtype, layout))
        seconds = estimated_seconds(layout, grid, tableau, dtype.itemsize)
        yield row | {
            "launches": cost.launches,
            "bytes per cell": round(cost.bytes / cells),
            "work per cell": cost.cells / cells,
            "registers": compiled.registers,
            "spilled bytes": compiled.spilled_bytes,
            "estimated G cell-attempts/s": round(cells / seconds / 1e9),
        }
