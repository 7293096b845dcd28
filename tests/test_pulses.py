"""No step passes over a pulse. An insulated rod keeps all the heat that it is given."""

import math

import numpy as np
import pytest
from rod_support import centres, conduction, field, in_every_way, rod, solved, tight_reference

from gpu_optml import solve_ivp

ROOT_PI = math.sqrt(math.pi)


def random_pulse(seed, span, narrowest):
    """Its start and width."""
    random = np.random.default_rng(seed)
    width = span * narrowest * 10 ** random.uniform(0, 0.8)
    return random.uniform(0.05, 0.95) * (span - width), width


@in_every_way
def test_each_of_many_brief_beats_counts(way):
    beats = rod(5e4, cells=4, u=field("4*(mod(t - 3, 625) < 0.25)", diffusion=0))
    assert solved(beats, **way).state == pytest.approx(80, abs=1e-6)


@in_every_way
@pytest.mark.parametrize("initial", [0, "cos(pi*x)"])
def test_a_spot_that_crosses_the_rod_leaves_its_heat(way, initial):
    spot = field("4000*exp(-((x - 400*(t - 0.61))/0.1)^2)", initial)
    assert solved(rod(1, u=spot), **way).state.mean() == pytest.approx(ROOT_PI, abs=1e-4)


@in_every_way
@pytest.mark.parametrize(
    ("fields", "heat"),
    [
        ({"u": field("1e7*exp(-((t - 0.4321)/1e-7)^2)")}, ROOT_PI),
        ({"u": field("2e4*exp(-((mod(t, 0.2) - 0.13)/1e-5)^2)")}, ROOT_PI),
        ({"u": field("500*(abs(t - 0.3 - 0.4*x) < 0.001)", diffusion=0)}, 1),
        ({"u": field(0, gradient="1e5*x*(0.7 < t < 0.70001)")}, 1),
        ({"u": field(0, gradient="1e4*x*exp(-((t - 0.7)/1e-4)^2)")}, ROOT_PI),
        ({"u": field("500*(abs(t - 0.3 - v) < 0.001)"), "v": field(0, 0.2)}, 1),
        ({"u": field("500*(abs(v - 0.6) < 0.001)"), "v": field(1)}, 1),
        ({"u": field("1000*v*exp(-((v - 0.6)/0.001)^2)"), "v": field("-v", 1)}, ROOT_PI),
    ],
    ids=["narrow", "beats", "moving", "wall", "smooth wall", "delayed", "timer", "decaying timer"],
)
def test_other_kinds_of_pulse_leave_their_heat(way, fields, heat):
    assert solved(rod(1, 8, **fields), **way).fields["u"].mean() == pytest.approx(heat, abs=1e-3)


@pytest.mark.parametrize("method", ["auto", "rkf45"])
@pytest.mark.parametrize("seed", range(8))
def test_a_random_pulse_in_a_file_is_met(seed, method):
    start, width = random_pulse(seed, 2, 1e-3)
    shape = ["(0 < t - a - w*x < w)", "exp(-(2*(t - a - w*x)/w)^2)"][seed % 2]
    heated = field(f"(1 + x)/w*{shape}", f"{seed // 4}*cos(pi*x)")
    problem = rod(2, parameters={"a": start, "w": width}, u=heated)
    exact = tight_reference(problem, atol=1e-10)
    assert abs(solved(problem, method=method).state - exact).max() < 3e-4


@pytest.mark.parametrize(("dtype", "error"), [("float64", 0.005), ("float32", 0.03)])
@pytest.mark.parametrize("seed", range(6))
def test_long_steps_meet_a_random_pulse_of_a_thousandth_of_the_span(seed, dtype, error):
    start, width = random_pulse(seed, 3, 1e-3)

    def heated(t, u):
        return conduction(u) + (start < t < start + width) / width

    result = solve_ivp(heated, (0, 3), (seed % 2 * np.cos(np.pi * centres(60))).astype(dtype))
    assert result.y_last.mean() == pytest.approx(1, abs=error)


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("seed", range(10))
def test_a_pair_meets_a_random_pulse_of_a_tenth_of_the_span(seed, direction):
    start, width = random_pulse(seed, 8, 0.1)

    def driven(t, y):
        return direction * (-y + (start < direction * t < start + width))

    result = solve_ivp(driven, (0, 8 * direction), [0.0], t_eval=[direction * (start + width)])
    assert result.y[0, 0] == pytest.approx(1 - math.exp(-width), abs=0.01)


@pytest.mark.parametrize("level", [0.3, 1.0, 1.7])
def test_a_jump_that_the_state_sets_off_is_not_overshot(level):
    result = solve_ivp(lambda t, y: 1.0 * (y < level), (0, 3), [0.0])
    assert result.y_last[0] == pytest.approx(level, rel=0.005)


def test_sliding_along_a_jump_does_not_crawl():
    def dry_friction(t, y):
        return [y[1], -y[0] - 0.3 * np.sign(y[1])]

    auto, pi = (solve_ivp(dry_friction, (0, 6.3), [1, 0], controller=c) for c in ("learned", "pi"))
    assert auto.y_last[0] == pytest.approx(-0.2, abs=1e-3)
    assert auto.nfev < 3 * pi.nfev
