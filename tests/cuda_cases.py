"""Problems for the CUDA tests, and short runs of them on any engine."""

import numpy as np
from sympy import Symbol, sin, symbols

from gpu_optml.backends.array.engine import ArrayEngine
from gpu_optml.control.fixed_rules import pi_rule
from gpu_optml.core.arrays import to_host
from gpu_optml.core.loop import integrate
from gpu_optml.core.plan import Plan
from gpu_optml.core.system import Goal
from gpu_optml.discrete.bounds import RadiusBound
from gpu_optml.discrete.grid import Grid
from gpu_optml.discrete.initial import initial_state
from gpu_optml.discrete.lowering import SPACINGS
from gpu_optml.discrete.on_arrays import ArrayProgram
from gpu_optml.discrete.program import HIGH, LOW, Neighbour, Pass, Program, Table
from gpu_optml.equations.description import COORDINATES, TIME, field_symbol
from gpu_optml.equations.file import Problem


def grid_table(cells):
    return {
        name: {"from": -0.5, "to": 0.1 * count, "cells": count}
        for name, count in zip("xyz", cells, strict=False)
    }


def study(nx, ny=None, t_end=0.3):
    table = Problem.load("allen-cahn").table
    grid = {name: {"from": 0, "to": 1, "points": n} for name, n in (("x", nx), ("y", ny or nx))}
    return Problem({**table, "grid": grid, "t_end": t_end})


def tangle(*cells):
    """On each axis, u wraps and v has walls that change with time. w does not diffuse."""
    axes = "xyz"[: len(cells)]
    place = " + ".join(f"{i + 1}*{axis}" for i, axis in enumerate(axes))
    walls = {f"{axis}_low": {"value": f"cos({place}) + sin(9*t)"} for axis in axes}
    walls |= {f"{axis}_high": {"gradient": f"t*sin({place} - t)"} for axis in axes}
    fields = {
        "u": {"diffusion": 0.1, "reaction": f"v*w - u^3 + sin({place})", "boundary": "periodic"},
        "v": {"diffusion": "D", "reaction": "exp(-D*t)*u - max(v, x)", "boundary": walls},
        "w": {"diffusion": 0, "reaction": f"tanh(u) - abs(w)*{axes[-1]}^2/(9 + {axes[-1]}^2)"},
    }
    parameters = {"D": 0.05}
    if len(cells) == 3:  # where a tile has room for two fields only
        del fields["w"]
        parameters["w"] = 0.5
    for seed, field in enumerate(fields.values()):
        field["initial"] = {"mean": 0.5, "noise": 0.1, "seed": seed}
    table = {"grid": grid_table(cells), "parameters": parameters, "fields": fields}
    return Problem({"t_end": 0.05, "rtol": 1e-4, "atol": 1e-4, **table})


def two_passes(*cells):
    """A problem, and Cahn-Hilliard's program for it. x wraps if there are other axes to have
    walls. Both passes look at the field's neighbours."""
    u, (mu, rate, mobility, clock) = field_symbol(0), symbols("mu rate mobility clock")
    weights = [Symbol(f"weight{axis}") for axis in range(len(cells))]

    def beside(array, ghost):
        return tuple(
            Neighbour(array, axis, end, None if axis == 0 and len(cells) > 1 else ghost)
            for axis in range(len(cells))
            for end in (LOW, HIGH)
        )

    def laplace(neighbours):
        return sum(weights[n.axis] * (n.symbol - n.array) for n in neighbours)

    of_u, of_mu = beside(u, u + clock / 9), beside(mu, mu + u / 9)
    passes = (
        Pass({mu: u**3 - u - laplace(of_u) / 100}, of_u),
        Pass({rate: mobility * laplace(of_mu) + laplace(of_u) / 50 + clock * mu}, of_mu + of_u),
    )
    program = Program(
        len(cells),
        (u,),
        passes,
        constants={weight: SPACINGS[axis] ** -2 for axis, weight in enumerate(weights)},
        tables={mobility: Table((2 + sin(COORDINATES[0])) / 50, (0,))},
        clocks={clock: sin(9 * TIME)},
    )
    field = {"diffusion": 0, "reaction": "0", "initial": {"mean": 0.2, "noise": 0.1, "seed": 1}}
    table = {"grid": grid_table(cells), "fields": {"u": field}}
    return Problem({"t_end": 0.05, "rtol": 1e-3, "atol": 1e-3, **table}), program


def prepare(case, dtype=np.float64, slab=None):
    """The arguments of a fused engine, for a problem, or for a problem and a program."""
    problem, program = case if isinstance(case, tuple) else (case, None)
    description = problem.description
    grid = Grid(description, slab, program)
    goal = Goal(0.0, description.t_end, description.rtol, description.atol)
    return grid, initial_state(grid).astype(dtype), goal


def array_engine(grid, y0, goal):
    code = ArrayProgram(grid, y0)
    engine = ArrayEngine(code.rhs(), y0, goal, RadiusBound(code), fields=len(y0))
    if grid.inside is not None:
        engine.counted = len(y0) * int(grid.inside.sum())
    return engine


class PiPlans:
    """The PI rule with one method. A stabilised one assumes `stiffer` times the true radius, so
    that a short run takes many stages."""

    def __init__(self, method, stiffer):
        self._method, self._stiffer = method, stiffer

    def plan(self, cursor, sensors):
        method = self._method
        cursor.proposal = cursor.proposal or sensors.first_step(method.error_order)
        radius = self._stiffer * sensors.spectral_radius().value if method.stabilised else 0.0
        return Plan(method, pi_rule(method), 64, radius=radius)

    def learn(self, cursor, log):
        pass


def run(engine, method, stops=(), stiffer=1.0):
    """A whole run under the PI rule. Returns the final state and the log of attempts."""
    plans = integrate(engine, PiPlans(method, stiffer), stops)
    logs = [to_host(log.attempts).copy() for _, log in plans]
    engine.close()
    return to_host(engine.state), np.concatenate(logs)


def assert_same_run(ours, reference):
    (state, log), (expected_state, expected_log) = ours, reference
    assert state.dtype == expected_state.dtype
    assert log.shape == expected_log.shape
    np.testing.assert_allclose(log, expected_log, rtol=1e-4, atol=1e-7)
    np.testing.assert_allclose(state, expected_state, rtol=0, atol=1e-10)
