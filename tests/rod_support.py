"""Insulated rods, as problem files and as functions, and the ways to solve the files."""

import numpy as np
import pytest

from gpu_optml import solve

WAYS = [("fused", "auto"), ("array", "auto"), ("fused", "rkf45"), ("fused", "bs3")]
#: A named pair leaps.
in_every_way = pytest.mark.parametrize(
    "way", [pytest.param({"engine": e, "method": m}, id=f"{e}-{m}") for e, m in WAYS]
)


def field(reaction, initial=0, diffusion=1, gradient=0):
    boundary = {"gradient": gradient}
    return {"reaction": reaction, "initial": initial, "diffusion": diffusion, "boundary": boundary}


def rod(t_end, cells=24, length=1, parameters=None, **fields):
    grid = {"x": {"from": 0, "to": length, "cells": cells}}
    return {"t_end": t_end, "grid": grid, "parameters": parameters or {}, "fields": fields}


def solved(problem, **options):
    return solve(problem, backend="numpy", threads=1, **options)


def tight_reference(problem, atol=1e-16):
    """The snapshots keep its steps short, whatever it sees."""
    options = {"controller": "pi", "method": "dp5", "snapshots": 500, "keep_snapshots": False}
    return solved(problem, rtol=1e-12, atol=atol, **options).state


def centres(cells):
    return (np.arange(cells) + 0.5) / cells


def conduction(u):
    return np.diff(u, 2, prepend=u[..., :1], append=u[..., -1:]) * u.shape[-1] ** 2
