"""What a step in the modes costs, in an engine's evaluations. It is a formula, never a clock.

The times are in nanoseconds. They were measured on a server's processor, and are estimates for a
data-centre GPU.
"""

import math
from typing import NamedTuple

import sympy

from ...core.engine import Engine
from ...discrete.linear_part import LinearPart
from ...discrete.program import Program


class _Speeds(NamedTuple):
    operation: float  # of the right-hand side, on one value
    call: float  # for each operation of it, whatever the size
    pointwise: float  # all of a step's, on one value
    transform: float  # for each value, and each doubling of the transformed axes
    step: float  # for each field, whatever the size


_FUSED_CPU = _Speeds(0.045, 0.0, 8.0, 0.2, 200e3)
_ARRAY_CPU = _Speeds(0.6, 2e3, 150.0, 0.3, 900e3)
_FUSED_GPU = _Speeds(0.00025, 50.0, 2.5, 0.005, 3e6)
_ARRAY_GPU = _Speeds(0.008, 10e3, 2.5, 0.005, 3e6)
_COMPLEX = 500.0  # on one value, on a CPU: a linear part that oscillates is not compiled
_STAGE_OPERATIONS = 10  # for each field, besides the equation's own
_THIRD_AXIS = 2  # tiles overlap far more in three dimensions
_TRANSFORMS, _EVALUATIONS = 4, 2


def spectral_cost(engine: Engine, program: Program, parts: list[LinearPart]) -> float:
    on_cpu, is_fused = engine.torch_device == "cpu", engine.name == "fused"
    speeds = ((_ARRAY_GPU, _FUSED_GPU), (_ARRAY_CPU, _FUSED_CPU))[on_cpu][is_fused]
    shape, threads = engine.state.shape[:0:-1], getattr(engine, "threads", 1)
    operations = program.operations + _STAGE_OPERATIONS * len(parts)
    if on_cpu and is_fused and program.dimensions == 3:
        operations *= _THIRD_AXIS
    cells = math.prod(shape) / threads
    pointwise = _COMPLEX if on_cpu and not all(p.is_real for p in parts) else speeds.pointwise
    step = 0.0
    for part in parts:
        axes = zip(shape, part.waves, strict=True)
        doublings = sum(_doublings(length) for length, waves in axes if waves != "none")
        step += speeds.step + cells * (pointwise + _TRANSFORMS * speeds.transform * doublings)
    return _EVALUATIONS + step / (operations * (speeds.call + cells * speeds.operation))


def _doublings(length: int) -> float:
    """A length with a large prime factor takes Bluestein's far longer way."""
    is_smooth = max(sympy.primefactors(length), default=1) <= 13
    return math.log2(length) * (1 if is_smooth else 5)
