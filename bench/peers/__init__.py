"""The solvers that the benchmark compares, all on the same discretised problem.

solve = SOLVERS["diffrax-bosh3"].prepare(problem, tolerance, device)  # imports and compiles
outcome = solve()
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from gpu_optml.equations.file import Problem


class Outcome(NamedTuple):
    state: np.ndarray  # at the end time, on the host, in the description's shape
    seconds: float  # without set-up, and with the device synchronised
    evaluations: int | None
    settings: str


Solve = Callable[[], Outcome]
LOOSEST = 1e-2  # tolerance


@dataclass(frozen=True)
class Solver:
    """Solvers of one `family` are settings of one library; the tables take the fastest."""

    family: str
    module: str
    #: Its work per cell grows at least as (cells along an axis) to this power.
    growth: float
    options: dict[str, Any] = field(default_factory=dict)
    #: Where its search starts, if not at the wanted error.
    first_tolerance: float | None = None
    #: If it takes equal steps, whose length goes with this root of the tolerance; else 0.
    order: int = 0

    def prepare(self, problem: "Problem", tolerance: float, device: str = "cpu") -> Solve:
        """`device` is "cpu", or "cuda" for diffrax, torchdiffeq and gpu_optml."""
        module = import_module(f"{__name__}.{self.module}")
        return module.prepare(problem, tolerance, device, **self.options)


OURS = "gpu-optml"
_EULER = {"backend": "numba", "method": "Euler"}
SOLVERS = {
    OURS: Solver(OURS, "ours", 1),
    "pi": Solver("pi controller", "ours", 2, {"controller": "pi"}),
    "array": Solver("array engine", "ours", 1, {"engine": "array"}),
    "etdrk4": Solver("ETDRK4", "etdrk4", 0, order=4),
    "etd35": Solver("rkstiff ETD35", "with_rkstiff", 0),
    "cvode": Solver("CVODE", "cvode", 1),
    "rkc": Solver("RKC", "scipy_style", 1, {"method": "RKC"}),
    "diffrax-bosh3": Solver("diffrax", "with_diffrax", 2, {"method": "Bosh3"}),
    "diffrax-tsit5": Solver("diffrax", "with_diffrax", 2, {"method": "Tsit5"}),
    "py-pde-euler": Solver("py-pde", "py_pde", 2, _EULER, LOOSEST, order=1),
    "py-pde-numba": Solver("py-pde", "py_pde", 2, {"backend": "numba", "method": "RK"}),
    "py-pde-jax": Solver("py-pde", "py_pde", 2, {"backend": "jax", "method": "RK"}),
    "scipy-rk45": Solver("SciPy RK45", "scipy_style", 2, {"method": "RK45"}),
    "scipy-bdf": Solver("SciPy BDF", "scipy_style", 1, {"method": "BDF"}),
    "torchdiffeq-bosh3": Solver("torchdiffeq", "with_torchdiffeq", 2, {"method": "bosh3"}),
    "torchdiffeq-dopri5": Solver("torchdiffeq", "with_torchdiffeq", 2, {"method": "dopri5"}),
}
