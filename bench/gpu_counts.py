"""What can be counted without a card: NVRTC compiles for an H100, and the emulator runs."""

import math
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from cuda.bindings import nvrtc

from gpu_optml.backends.cuda.holdings import holdings_of
from gpu_optml.backends.cuda.source import SWEEP_OPTIONS, sweep_source

from .gpu_parts import FULL, ExponentialCase, Row, estimated_rate, kernel_case

# CuPy adds the first to the options that it is given.
_OPTIONS = ("-ftz=true", "--ptxas-options=-v")
H100 = (9, 0)
_COUNTED_POINTS = 32  # on each axis. Launches, and bytes per cell, hardly depend on it


@dataclass(frozen=True)
class Compiled:
    """The figures are the largest among a module's kernels."""

    registers: int
    spilled_bytes: int
    shared_bytes: int
    ptx: str
    log: str


def compile_for(
    capability: tuple[int, int], source: str, options: tuple[str, ...] = SWEEP_OPTIONS
) -> Compiled:
    architecture = "--gpu-architecture=sm_{}{}".format(*capability)
    flags = [option.encode() for option in (*options, *_OPTIONS, architecture)]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)

    def text(size: Callable, get: Callable) -> str:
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
            compiled = compile_for(H100, source)
            yield case.row(layout) | {
                "stages": stages,
                "launches": cost.launches,
                "bytes per cell evaluation": round(cost.bytes / cells / stages, 1),
                "work per cell": layout.cells(grid) / cells,
                "registers": compiled.registers,
                "spilled bytes": compiled.spilled_bytes,
                "estimated G cell evaluations/s": estimated_rate(case, layout),
            }


def exponential_counts() -> Iterator[Row]:
    """For one step. Bytes are those of the array operations' operands and results."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from emulator import emulated_cupy

    for name in dict.fromkeys(name for name, _ in FULL.spectral):
        with emulated_cupy(torch_has_cuda=False) as card:
            case = ExponentialCase(name, _COUNTED_POINTS)
            card.operations = card.launches = card.bytes_moved = card.host_reads = 0
            case.take_steps()
            cells = math.prod(case.grid.shape[1:])
            row = {
                "problem": name,
                "array operations in an exponential step": card.operations // case.STEPS,
                "fused launches": card.launches // case.STEPS,
                "reads by the host": card.host_reads // case.STEPS,
                "bytes per cell": round(card.bytes_moved / case.STEPS / cells),
            }
        yield row
