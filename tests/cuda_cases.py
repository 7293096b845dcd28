"""Problems for the CUDA tests, and short runs of them on any engine."""

import numpy as np

from gpu_optml.backends.array.engine import ArrayEngine
from gpu_optml.control.fixed_rules import FixedRule, pi_rule
from gpu_optml.core.arrays import to_host
from gpu_optml.core.engine import Task
from gpu_optml.core.loop import integrate
from gpu_optml.discrete.grid import Discretisation
from gpu_optml.discrete.initial import initial_state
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


def prepare(problem, dtype=np.float64, slab=None):
    """The arguments of a fused engine."""
    description = problem.description
    grid = Discretisation(description, slab)
    task = Task(0.0, description.t_end, description.rtol, description.atol)
    return grid, initial_state(problem, grid).astype(dtype), task


def array_engine(grid, y0, task):
    return ArrayEngine(grid.array_rhs(y0), y0, task, grid.array_radius(y0))


def run(engine, tableau, stops=()):
    """A whole run under the PI rule. Returns the final state and the log of attempts."""
    controller = FixedRule(tableau, pi_rule(tableau))
    logs = [to_host(log.attempts).copy() for _, log in integrate(engine, controller, stops)]
    engine.close()
    return to_host(engine.state), np.concatenate(logs)


def assert_same_run(ours, reference):
    (state, log), (expected_state, expected_log) = ours, reference
    assert state.dtype == expected_state.dtype
    assert log.shape == expected_log.shape
    np.testing.assert_allclose(log, expected_log, rtol=1e-4, atol=1e-7)
    np.testing.assert_allclose(state, expected_state, rtol=0, atol=1e-10)
