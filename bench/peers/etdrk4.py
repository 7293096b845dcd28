"""A specialist's solver: fourth-order exponential time differencing, in Krogstad's form.

Cosine, sine or Fourier transforms make the discrete Laplacian diagonal, so it is integrated
exactly. The reaction and the walls' inhomogeneous terms are explicit. Steps are equal.
"""

import math
from dataclasses import replace
from functools import cache, partial
from time import perf_counter

import numpy as np
from numba import vectorize
from scipy import fft
from sympy import S

from gpu_optml.backends.cpu.engine import available_cores
from gpu_optml.discrete.grid import Grid
from gpu_optml.discrete.on_arrays import ArrayProgram
from gpu_optml.equations.description import TIME, Description
from gpu_optml.equations.file import Problem

from . import Outcome, Solve
from .system import Function, discretise, fastest, host_rhs


def prepare(problem: Problem, tolerance: float, device: str) -> Solve:
    """The number of steps is set so that the error is proportional to `tolerance`."""
    y0, description = discretise(problem)[1], problem.description
    steps = math.ceil(tolerance**-0.25)
    h = description.t_end / steps
    basis, (label, explicit) = _Basis(description), _explicit_part(description)
    basis.workers = fastest({n: partial(basis.round_trip, y0, n) for n in {1, available_cores()}})
    z = h * basis.eigenvalues
    (half1, half2, _), (phi1, phi2, phi3) = _phi(z / 2), _phi(z)
    decay, half_decay = np.exp(z), np.exp(z / 2)
    a21, a32, a41, a43 = h / 2 * half1, h * half2, h * phi1, 2 * h * phi2
    b23, b4 = h * (2 * phi2 - 4 * phi3), h * (4 * phi3 - phi2)

    def slope(t: float, v: np.ndarray) -> np.ndarray:
        return basis.forward(explicit(t, basis.backward(v)))

    def solve(steps: int = steps) -> Outcome:
        start = perf_counter()
        v = basis.forward(y0)
        for t in h * np.arange(steps):
            n1 = slope(t, v)
            midpoint = _combine(half_decay, v, a21, n1)
            n2 = slope(t + h / 2, midpoint)
            n3 = slope(t + h / 2, _correct(midpoint, a32, n2, n1))
            euler = _combine(decay, v, a41, n1)
            n4 = slope(t + h, _correct(euler, a43, n3, n1))
            v = _correct(_correct(_correct(euler, b23, n2, n1), b23, n3, n1), b4, n4, n1)
        state = basis.backward(v)
        return Outcome(state, perf_counter() - start, 4 * steps, f"{steps} steps, {label}")

    solve(1)  # compiles
    return solve


@vectorize
def _combine(a: float, v: complex, b: float, w: complex) -> complex:
    return a * v + b * w


@vectorize
def _correct(v: complex, weight: float, new: complex, old: complex) -> complex:
    return v + weight * (new - old)


def _phi(z: np.ndarray) -> list[np.ndarray]:
    """φ₁, φ₂ and φ₃; by their series where the recurrence would cancel."""
    small = abs(z) < 1
    near, far = np.where(small, z, 0), np.where(small, 1, z)
    phi, values = np.exp(z), []
    for k in (1, 2, 3):
        series = np.polyval([1 / math.factorial(k + n) for n in range(18, -1, -1)], near)
        phi = np.where(small, series, (phi - 1 / math.factorial(k - 1)) / far)
        values.append(phi)
    return values


@cache
def _explicit_part(description: Description) -> tuple[str, Function]:
    def without(part: str) -> Grid:
        fields = tuple(replace(field, **{part: S.Zero}) for field in description.fields)
        return Grid(replace(description, fields=fields))

    label, reaction = host_rhs(without("diffusion"))
    walls = [wall for field in description.fields for pair in field.walls for wall in pair or ()]
    if not walls:
        return label, reaction
    # What diffusion does to a state of zeros is the walls' inhomogeneous term.
    zero, diffusion = np.zeros(description.shape), without("reaction")
    if any(wall.expression.has(TIME) for wall in walls):
        forcing = host_rhs(diffusion)[1]
        return label, lambda t, y: reaction(t, y) + forcing(t, zero)
    steady = ArrayProgram(diffusion, zero).rhs()(0.0, zero)
    return label, lambda t, y: reaction(t, y) + steady


class _Basis:
    """The eigenvectors of the Laplacian with homogeneous walls."""

    workers = 1

    def __init__(self, description: Description) -> None:
        self._shape = description.shape
        self._axes: dict[str, list[int]] = {"gradient": [], "value": [], "periodic": []}
        for i in reversed(range(len(description.axes))):
            pairs = (field.walls[i] or (None,) for field in description.fields)
            kind, *others = {wall.kind if wall else "periodic" for pair in pairs for wall in pair}
            if others:
                raise ValueError("the transforms need one kind of boundary along each axis")
            self._axes[kind].append(-1 - i)
        laplacian = 0.0
        for kind, positions in self._axes.items():
            for position in positions:
                axis = description.axes[-1 - position]
                halved = kind == "periodic" and position == positions[-1]
                k = np.arange(axis.cells // 2 + 1 if halved else axis.cells) + (kind == "value")
                angle = np.pi * k / axis.cells / (1 if kind == "periodic" else 2)
                values = -((2 * np.sin(angle) / axis.spacing) ** 2)
                laplacian = laplacian + values.reshape(-1, *(1,) * (-1 - position))
        known = description.parameter_values
        self.eigenvalues = np.stack(
            [float(field.diffusion.subs(known)) * laplacian for field in description.fields]
        )

    def forward(self, y: np.ndarray) -> np.ndarray:
        for transform, axes in zip(
            (fft.dctn, fft.dstn, fft.rfftn), self._axes.values(), strict=True
        ):
            y = transform(y, axes=axes, workers=self.workers) if axes else y
        return y

    def backward(self, v: np.ndarray) -> np.ndarray:
        for transform, kind in (
            (fft.irfftn, "periodic"),
            (fft.idstn, "value"),
            (fft.idctn, "gradient"),
        ):
            if axes := self._axes[kind]:
                v = transform(v, s=[self._shape[a] for a in axes], axes=axes, workers=self.workers)
        return v

    def round_trip(self, y: np.ndarray, workers: int) -> np.ndarray:
        self.workers = workers
        return self.backward(self.forward(y))
