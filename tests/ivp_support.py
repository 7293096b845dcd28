"""The array libraries and the problems that the tests of solve_ivp share."""

import importlib
from functools import cached_property

import numpy as np
import pytest
from array_api_compat import array_namespace

from gpu_optml.core.arrays import to_host

PAIRS = ["rkf45", "bs3", "dp5", "tsit5"]
METHODS = [*PAIRS, "rkc3"]


class Library:
    """Makes one library's arrays, in float64 unless the values are complex."""

    def __init__(self, name):
        self.name = name

    @cached_property
    def xp(self):
        if self.name == "cupy" and not pytest.importorskip("cupy").is_available():
            pytest.skip("no GPU")
        return array_namespace(importlib.import_module(self.name).zeros(1))

    def __call__(self, values, dtype=None):
        dtype = dtype or ("complex128" if np.iscomplexobj(values) else "float64")
        return self.xp.asarray(np.array(values, dtype=dtype))


on_every_library = pytest.mark.parametrize(
    "lib",
    [
        pytest.param(Library(name), id=name, marks=[pytest.mark.gpu] if name == "cupy" else [])
        for name in ("numpy", "torch", "array_api_strict", "cupy")
    ],
)


def assert_close(actual, expected, tolerance):
    actual = to_host(actual)
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def decay(t, y):
    return -y


def event(function, terminal=False, direction=0):
    function.terminal, function.direction = terminal, direction
    return function


class Counted:
    """A function that remembers the times at which it was called."""

    def __init__(self, function):
        self.function, self.times = function, []

    def __call__(self, t, *arguments):
        self.times.append(t)
        return self.function(t, *arguments)


class Heat:
    """u' = u_xx on a ring of n points, whose exact solution is a few decaying waves."""

    def __init__(self, n):
        self.n, self.radius = n, 4.0 * n**2

    def __call__(self, t, u):
        xp = array_namespace(u)
        return (xp.roll(u, 1) + xp.roll(u, -1) - 2 * u) * self.n**2

    def exact(self, t):
        x = 2 * np.pi * np.arange(self.n) / self.n
        return 2 + sum(
            np.multiply.outer(np.sin(k * x + k), np.exp(-self.rate(k) * np.asarray(t))) / k
            for k in (1, 2, 3)
        )

    def rate(self, k):
        return self.radius * np.sin(np.pi * k / self.n) ** 2


def robertson(t, y):
    slow, back, fast = 0.04 * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
    return [back - slow, slow - back - fast, fast]
