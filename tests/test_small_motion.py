"""Long steps follow seeds far below atol, and small active parts of a large system."""

from functools import cache

import numpy as np
import pytest
from rod_support import centres, conduction, field, in_every_way, rod, solved, tight_reference

from gpu_optml import solve_ivp

BUMP = "1e-9 + exp(-(x - 4)^2)"


def logistic(seed, growth):
    return seed / (seed + (1 - seed) * np.exp(-growth))


def spiral(seed, t):
    """Solves a' = (20 + 150i) a - 20 |a|² a."""
    return np.sqrt(logistic(seed**2, 40 * t)) * np.exp(150j * t)


def random_seed(number):
    """From 1e-4 · atol up, and the time at which it has grown to a half at a rate of 25."""
    size = 10 ** np.random.default_rng(number).uniform(-10, -5) if number else 1e-10
    return size, -np.log(size) / 25


@in_every_way
@pytest.mark.parametrize("rest", [0, 3])
def test_an_oscillating_instability_keeps_its_time(way, rest):
    a, b = f"(u - {rest})", f"(v - {rest})"
    gain = f"20*(1 - {a}^2 - {b}^2)"
    u, v = field(f"{gain}*{a} - 150*{b}", rest + 1e-7), field(f"{gain}*{b} + 150*{a}", rest)
    u, v = solved(rod(0.9, u=u, v=v), **way).state - rest
    assert abs(u + 1j * v - spiral(1e-7, 0.9)).max() < 0.005


def test_an_oscillating_instability_keeps_its_time_in_solve_ivp():
    def fun(t, a):
        return conduction(a) + (20 + 150j - 20 * abs(a) ** 2) * a

    result = solve_ivp(fun, (0, 1.1), np.full(80, 1e-8 + 0j))
    assert abs(result.y_last - spiral(1e-8, 1.1)).max() < 0.05


@pytest.mark.parametrize("method", ["auto", "rkf45"])
@pytest.mark.parametrize("number", range(8))
def test_a_random_seed_in_a_file_is_followed(number, method):
    (size, time), rest = random_seed(number), number % 2
    growing = field("25*(u - b)*(1 + b - u)", "b + s*(1 + cos(pi*x)/2)")
    problem = rod(time, parameters={"s": size, "b": rest}, u=growing)
    assert abs(solved(problem, method=method).state - tight_reference(problem)).max() < 3e-3


@pytest.mark.parametrize("cells", [1, 60])
@pytest.mark.parametrize("rest", [0, 1])
@pytest.mark.parametrize("number", range(6))
def test_a_random_seed_in_solve_ivp_is_followed(number, rest, cells):
    size, time = random_seed(number)

    def fun(t, u):
        return conduction(u) + 25 * (u - rest) * (1 + rest - u)

    result = solve_ivp(fun, (0, time), rest + size * (1 + np.cos(np.pi * centres(cells)) / 2))
    assert abs(result.y_last - rest - 0.5).max() < 0.02


HIDDEN = {
    "a front's tail": rod(25, 300, 80, u=field("u*(1 - u)", "x < 5")),
    "a front's tail, above 0": rod(25, 300, 80, u=field("(u - 1)*(2 - u)", "1 + (x < 5)")),
    "switched on late": rod(20, 240, 60, u=field("3*(t > 13)*(x > 35)*u*(1 - u)", BUMP)),
    "growing late": rod(20, 240, 60, u=field("1.5*(1 + tanh(t - 13))*(x > 35)*u*(1 - u)", BUMP)),
    "started by a field": rod(
        20, 240, 60, u=field("3*(v/14)^9/(1 + (v/14)^9)*(x > 35)*u*(1 - u)", BUMP), v=field(1)
    ),
    "a small patch": rod(6, 600, 60, u=field("6*(abs(x - 50) < 0.4)*u*(1 - u)", BUMP, 0.5)),
    "Turing waves": rod(
        11, 60, 12,
        u=field("2 - 5*u + u^2*v", "2 + 1e-8*cos(pi*x/2)", 0.3), v=field("4*u - u^2*v", 2, 8),
    ),
}  # fmt: skip


@cache
def exact(name):
    return tight_reference(HIDDEN[name])


@in_every_way
@pytest.mark.parametrize("name", HIDDEN)
def test_growth_that_the_error_test_cannot_see_is_followed(way, name):
    assert abs(solved(HIDDEN[name], **way).state - exact(name)).max() < 5e-4


@in_every_way
def test_a_small_oscillating_patch_keeps_its_phase(way):
    gain = "(3*exp(-(x - 20)^2) - 1 - u^2 - v^2)"
    u, v = field(f"{gain}*u - 4*v", "exp(-(x - 20)^2)", 0.2), field(f"{gain}*v + 4*u", 0, 0.2)
    patch = rod(10, 1200, 60, u=u, v=v)
    assert abs(solved(patch, **way).state - tight_reference(patch)).max() < 3e-5


@pytest.mark.parametrize(("diffusion", "error"), [(1e-4, 0.05), (0.02, 0.03)])
def test_an_oscillator_beside_a_rod_keeps_its_amplitude_and_its_zeros(diffusion, error):
    def fun(t, y):
        return np.concatenate([[25 * y[1], -25 * y[0]], diffusion * conduction(y[2:])])

    y0 = np.concatenate([[1, 0], np.cos(np.pi * centres(300))])
    result = solve_ivp(fun, (0, 6), y0, events=lambda t, y: y[0])
    assert np.hypot(*result.y_last[:2]) == pytest.approx(1, abs=error)
    assert len(result.t_events[0]) == 48


@pytest.mark.parametrize("method", ["auto", "rkf45"])
@pytest.mark.parametrize(("sign", "diffusion"), [("-", 1), ("", 0.01)])
def test_a_roots_steep_derivative_does_not_set_the_step(sign, diffusion, method):
    problem = rod(0.1, 100, u=field(f"{sign}sqrt(max(u, 0))", "exp(-300*x^2)", diffusion))
    assert (
        solved(problem, method=method).rhs_evals < 1.5 * solved(problem, controller="pi").rhs_evals
    )
