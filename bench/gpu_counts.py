"""What can be counted of the CUDA kernels without a card: NVRTC compiles them for an H100."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from cuda.bindings import nvrtc

from gpu_optml.backends.cuda.holdings import holdings_of
from gpu_optml.backends.cuda.source import SWEEP_OPTIONS, sweep_source

from .gpu_parts import FULL, Row, estimated_rate, kernel_case

# CuPy adds the first to the options that it is given.
_FOR_H100 = ("-ftz=true", "--gpu-architecture=sm_90", "--ptxas-options=-v")


@dataclass(frozen=True)
class Compiled:
    """The figures are the largest among a module's kernels."""

    registers: int
    spilled_bytes: int
    shared_bytes: int
    ptx: str
    log: str


def compile_for_h100(source: str, options: tuple[str, ...] = SWEEP_OPTIONS) -> Compiled:
    flags = [option.encode() for option in (*options, *_FOR_H100)]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)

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
    """Of the staged and the best tiled layout, for the kernels that a card would time."""
    for case in (kernel_case(kernel) for kernel in FULL.kernels if kernel.counted):
        grid, dtype, stages = case.grid, case.dtype, case.model.stages
        cells, holdings = math.prod(grid.shape[1:]), holdings_of(case.method.scheme)
        for layout in case.layouts[:2]:
            cost = case.model.cost(layout)
            source = sweep_source(grid, holdings, dtype, dtype == np.float32, layout)
            compiled = compile_for_h100(source)
            yield case.row(layout) | {
                "stages": stages,
                "launches": cost.launches,
                "bytes per cell evaluation": round(cost.bytes / cells / stages, 1),
                "work per cell": layout.cells(grid) / cells,
                "registers": compiled.registers,
                "spilled bytes": compiled.spilled_bytes,
                "estimated G cell evaluations/s": estimated_rate(case, layout),
            }
