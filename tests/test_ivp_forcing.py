"""Which `fun`s count as forced, and which as random."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from rod_support import centres, conduction

from gpu_optml import solve_ivp
from gpu_optml.core.system import Goal
from gpu_optml.ivp.forcing import with_pulses


class Model:
    def __call__(self, t, y):
        return -y

    def forced(self, t, y):
        return t - y

    @classmethod
    def free(cls, t, y):
        return -y


class Forced:
    def __call__(self, t, y):
        return t - y


class Network(torch.nn.Module):
    def forward(self, t, y):
        return t - y


def free_with_rate(rate, t, y):
    return -rate * y


def forced_with_rate(rate, t, y):
    return t - rate * y


def in_a_closure(t, y):
    return (lambda: t)() - y


FREE = {
    "lambda": lambda t, y: -y,
    "renamed": lambda _, t: -t,
    "object": Model(),
    "class method": Model.free,
    "partial": partial(free_with_rate, 2.0),
}
FORCED = {
    "lambda": lambda t, y: t - y,
    "renamed": lambda time, t: time - t,
    "handed on": lambda t, y: Model()(t, y),
    "starred": lambda *arguments: -arguments[1],
    "object": Forced(),
    "method": Model().forced,
    "partial": partial(forced_with_rate, 2.0),
    "closure": in_a_closure,
    "comprehension": lambda t, y: [t - each for each in y],
    "locals": lambda t, y: locals()["t"] - y,
    "eval": lambda t, y: eval("t - y"),
    "ufunc": np.subtract,
    "module": Network(),
}


def is_forced(fun):
    return with_pulses(Goal(0.0, 1.0, 1e-3, 1e-6), fun).pulse < math.inf


@pytest.mark.parametrize("name", FREE)
def test_a_fun_that_plainly_ignores_t_is_not_forced(name):
    assert not is_forced(FREE[name])


@pytest.mark.parametrize("name", FORCED)
def test_any_other_is(name):
    assert is_forced(FORCED[name])


def test_only_a_forced_fun_pays_for_pulses():
    u0 = np.cos(np.pi * centres(60))
    free = solve_ivp(lambda t, u: conduction(u), (0, 0.2), u0)
    forced = solve_ivp(lambda t, u: conduction(u) + 0 * t, (0, 0.2), u0)
    assert free.nfev < 1000 < forced.nfev < 4000


@pytest.mark.parametrize("size", [1, 5, 200])
def test_a_fun_that_draws_random_numbers_is_named_as_the_cause(size):
    random = np.random.default_rng(size)
    result = solve_ivp(lambda t, y: random.normal(size=size) - 2 * y, (0, 5), np.ones(size))
    assert not result.success
    assert "random numbers" in result.message


def test_sums_in_no_fixed_order_are_not_taken_for_noise():
    random = np.random.default_rng(0)

    def fun(t, y):
        return (np.sign(np.sin(5 * t)) - y) * (1 + 1e-15 * random.normal())

    result = solve_ivp(fun, (0, 5), [1.0])
    assert result.success
    assert result.n_rejected > 20
