"""Small problems with general equations, and their rates on the host."""

import numpy as np

from gpu_optml import Problem
from gpu_optml.discrete.grid import Grid
from gpu_optml.discrete.initial import initial_state
from gpu_optml.discrete.lowering import lower
from gpu_optml.discrete.on_arrays import ArrayProgram


def problem(cells, fields, mask=None, **rest):
    """On the unit cube. A field may be given by its rate alone, and starts as noise."""
    grid = {name: {"from": 0, "to": 1, "cells": n} for name, n in zip("xyz", cells, strict=False)}
    if mask is not None:
        grid["mask"] = mask
    usual = {"initial": {"low": 0.5, "high": 1}, "boundary": rest.pop("boundary", "no-flux")}
    given = {name: {"rate": f} if isinstance(f, str) else f for name, f in fields.items()}
    fields = {name: usual | field for name, field in given.items()}
    return Problem({"t_end": 1, "grid": grid, "fields": fields, **rest})


def start(problem):
    return initial_state(Grid(problem.description))


def rates(problem, y=None, t=0.3):
    grid = Grid(problem.description)
    y = initial_state(grid) if y is None else y
    return ArrayProgram(grid, y).rhs()(t, y)


def defined(problem, name, y):
    """A defined name's value at each cell."""
    description = problem.description
    grid = Grid(description, program=lower(description, [description.defined[name]]))
    return ArrayProgram(grid, y).rhs()(0.0, y)[0]


def every_form(*cells, count=3, **settings):
    """Fluxes, mixed derivatives, a family with sums, arrays, a mask, and every kind of wall."""
    axes, random = "xyz"[: len(cells)], np.random.default_rng(1)
    last = axes[-1]
    inside = random.random(cells[::-1]) < 0.9
    inside.flat[0] = True
    wraps = dict.fromkeys(axes[1:], "periodic")
    walls = {"x_low": {"gradient": "D*(e^2 - c) + sum(e)/9"}, "x_high": {"value": "i*c*cos(t)"}}
    fields = {
        "c": {
            "rate": f"div(D*(1 + c^2)*grad(mu) + c*grad(sum(e)) + [{', '.join(axes)}])/cells^2",
            "boundary": {"x": "no-flux", **wraps},
        },
        "e": {
            "count": count,
            "rate": f"(i*laplace(e) + dx(d{last}(e)) + dot(grad(e), grad(c)))/cells^2/{count}"
            "- e*sum(e^2) + erf(c)",
            "boundary": walls | wraps,
        },
    }
    define = {
        "D": np.where(inside, 0.5 + random.random(cells[::-1]), np.nan),
        "mu": {"value": "c^3 - laplace(c)/cells^2", "boundary": {"x": {"value": "t"}, **wraps}},
    }
    parameters = {"cells": 2 * max(cells)}
    return problem(cells, fields, inside, define=define, parameters=parameters, **settings)


def random_rate(random, names, dimensions, depth=3):
    """Nested operators and functions, as a seeded `random.Random` picks them."""
    if depth == 0:
        return random.choice(names)
    axis = random.choice("xyz"[:dimensions])
    vector = f"[{', '.join(['{0}', '{1}', '1'][:dimensions])}]"
    forms = ["laplace({0})", f"d{axis}({{0}})", "div({0}*grad({1}))", "dot(grad({0}), grad({1}))"]
    forms += [f"div({vector})", f"dot({vector}, grad({{1}}))", "{0} - {1}", "{0}*{1}", "tanh({0})"]
    parts = (random_rate(random, names, dimensions, random.randrange(depth)) for _ in range(2))
    return f"({random.choice(forms).format(*parts)})"


def random_problem(random, dimensions):
    """A field and a family, with any operators and walls."""
    axes, cells = (
        "xyz"[:dimensions],
        [random.randint(1, 8 // dimensions) for _ in range(dimensions)],
    )
    wraps = [axis for axis in axes if random.random() < 0.3]

    def boundary(laws, values):
        walls = ["no-flux", *({"gradient": g} for g in laws), *({"value": g} for g in values)]
        ends = (f"{axis}_{end}" for axis in axes if axis not in wraps for end in ("low", "high"))
        return dict.fromkeys(wraps, "periodic") | {end: random.choice(walls) for end in ends}

    shared = ["u", "u^2", "x*u", "D", "sum(e)", "sum(e^2*u)", "mu", "sum(dx(e))", "t"]
    own = [*shared, "e", "e", "i*e", "i"]
    fields = {
        "u": {
            "rate": random_rate(random, shared, dimensions),
            "boundary": boundary(["x + t", "0.7*u", "-u^3/4 + sum(e)"], [1, "D"]),
        },
        "e": {
            "count": 2,
            "rate": random_rate(random, own, dimensions),
            "boundary": boundary(["i", "0.3*e*u", "sum(e^2)/5"], [1, "3*u", "i*x"]),
        },
    }
    values = np.random.default_rng(random.randrange(99)).random((2, *cells[::-1]))
    mask = values[1] >= np.median(values[1]) / 2 if random.random() < 0.4 else None
    mu = {"value": "u^3 - laplace(u)", "boundary": boundary(["u"], ["u^2", 0])}
    return problem(cells, fields, mask, define={"D": values[0], "mu": mu})
