"""Drives any engine one attempt at a time, and builds a program that no problem file can."""

import numpy as np
from sympy import Symbol, cos, sin

from gpu_optml import Problem
from gpu_optml.control.fixed_rules import pi_rule
from gpu_optml.core.plan import Plan
from gpu_optml.discrete.program import HIGH, LOW, Neighbour, Pass, Program, Table
from gpu_optml.equations.description import COORDINATES, TIME, field_symbol


def forced_step(engine, method, h, radius=0.0, stages=None):
    """Takes a step of h whatever its error. Returns the error test's measures."""
    engine.load(Plan(method, pi_rule(method), 1, radius=radius))
    cursor = engine.cursor
    cursor.h, cursor.t_next = h, cursor.t + h
    cursor.stages = stages or method.stage_rules.count(cursor)
    measures = engine.attempt()
    cursor.t, cursor.previous_step, cursor.older_step = cursor.t_next, h, cursor.previous_step
    engine.commit()
    return np.array(measures)


def wide_passes(*cells, walls=(0, 1, 2)):
    """A problem and a program of two passes, of which the first has more results than fields.

    u follows Cahn-Hilliard's u' = ∇²(u³ - u - ∇²u / 2), and drives v. Other axes than `walls` wrap.
    """
    u, v = field_symbol(0), field_symbol(1)
    potential, flux, source, wave, clock = map(Symbol, ("mu", "flux", "source", "w0", "a0"))
    axes = range(len(cells))

    def around(array, ghost):
        ends = [(axis, end) for axis in axes for end in (LOW, HIGH)]
        return tuple(Neighbour(array, a, end, ghost if a in walls else None) for a, end in ends)

    def laplacian(neighbours):
        return sum(n.symbol - n.array for n in neighbours)

    by_u, by_v = around(u, u), around(v, clock - v)
    by_potential, by_flux = around(potential, potential), around(flux, wave - flux)
    first = {
        potential: u**3 - u - laplacian(by_u) / 2,
        flux: v * wave + laplacian(by_v) / 9,
        source: u * clock,
    }
    second = {
        Symbol("rate0"): laplacian(by_potential),
        Symbol("rate1"): laplacian(by_flux) / 9 + source - v,
    }
    program = Program(
        len(cells),
        (u, v),
        (Pass(first, by_u + by_v), Pass(second, by_potential + by_flux)),
        constants={},
        tables={wave: Table(2 + cos(sum(COORDINATES[: len(cells)])), tuple(axes))},
        clocks={clock: sin(3 * TIME)},
    )
    grid = {name: {"from": 0, "to": n, "cells": n} for name, n in zip("xyz", cells, strict=False)}
    fields = {name: {"initial": {"noise": 0.3, "seed": 1}} for name in "uv"}
    return Problem({"t_end": 9, "grid": grid, "fields": fields}), program
