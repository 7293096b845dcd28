"""diffrax: the whole solve compiled by XLA, with PI control, which suits a stability limit."""

from functools import cache
from time import perf_counter
from typing import Any

import diffrax
import jax
import numpy as np

from gpu_optml.equations.file import Problem

from . import Outcome, Solve
from .jax_rhs import jax_rhs
from .system import discretise


def prepare(problem: Problem, tolerance: float, device: str, method: str) -> Solve:
    place = jax.devices(device)[0]
    y0, *settings = jax.device_put((discretise(problem)[1], np.float64(tolerance)), place)
    compiled = _jitted(problem, method).lower(y0, *settings).compile()
    stages = getattr(diffrax, method).tableau.num_stages

    def solve() -> Outcome:
        start = perf_counter()
        state, attempts = jax.block_until_ready(compiled(y0, *settings))
        seconds = perf_counter() - start
        label = f"{method}, pcoeff 0.4, icoeff 0.3"
        return Outcome(np.asarray(state), seconds, int(attempts) * (stages - 1), label)

    return solve


@cache
def _jitted(problem: Problem, method: str) -> Any:
    rhs = jax_rhs(discretise(problem)[0])

    @jax.jit
    def integrate(y0: jax.Array, tolerance: jax.Array) -> tuple[jax.Array, jax.Array]:
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, args: rhs(t, y)),
            getattr(diffrax, method)(),
            t0=0.0,
            t1=problem.description.t_end,
            dt0=None,
            y0=y0,
            stepsize_controller=diffrax.PIDController(tolerance, tolerance, pcoeff=0.4, icoeff=0.3),
            max_steps=None,
            adjoint=diffrax.ForwardMode(),  # a plain while loop, with no checkpoints
        )
        return solution.ys[0], solution.stats["num_steps"]

    return integrate
