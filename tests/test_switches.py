"""Every switch of a condition on t is found at its exact time."""

from itertools import pairwise

import numpy as np
import pytest
from rod_support import field, rod, solved

from gpu_optml import Problem
from gpu_optml.equations.forcing import Forcing


def problem(condition, t_end):
    return rod(t_end, 2, u=field(condition, diffusion=0))


def times(condition, t_end=10):
    found = list(Forcing(Problem(problem(condition, t_end)).description).switches())
    assert all(s.before <= s.t <= s.after and s.before < s.after for s in found)
    assert all(a.after <= b.before for a, b in pairwise(found))
    return np.array([switch.t for switch in found])


def assert_found(expected, found):
    assert abs(np.subtract.outer(expected, found)).min(axis=1).max() < 1e-11


def test_a_plain_condition_switches_at_the_time_that_was_written():
    assert times("(1.3 < t <= 1.32) + (t >= 7)").tolist() == [1.3, 1.32, 7]


def test_a_pulse_of_a_trillionth_of_the_run_is_found():
    assert times("4 < t < 4 + 1e-11").tolist() == [4, 4 + 1e-11]


def test_more_switches_than_samples_are_all_found():
    found = times("sin(pi*t) > 0", 100_000.5)
    np.testing.assert_allclose(found[found > 0], np.arange(1, 100_001), rtol=1e-14)


@pytest.mark.parametrize("seed", range(10))
def test_random_beats_are_found(seed):
    random = np.random.default_rng(seed)
    period = 10 ** random.uniform(-1.5, 0.5)
    delay, width = period * random.uniform(), period * 10 ** random.uniform(-8, -0.5)
    starts = np.arange(delay, 10 - width, period)
    found = times(f"mod(t - {delay}, {period}) < {width}")
    assert_found([*starts, *(starts + width)], found)
    assert len(found) <= 2 * len(starts) + 2


def test_conditions_that_coincide_give_one_switch():
    np.testing.assert_allclose(times("(t > 0.3) + 2*(10*t >= 3) + 4*(t/3 < 0.1)"), [0.3])


@pytest.mark.parametrize(
    ("condition", "duration"),
    [
        ("mod(mod(t, 4), 1.5) < 0.01", 0.08),
        ("where(t < 5, mod(t, 1), mod(t, 2.5)) < 0.001", 0.007),
        ("floor(t)*(mod(t, 1) < 0.001)", 0.045),
        ("mod(t^2, 25) < 1e-8", 1e-4 + 1e-8 * (1 / 10 + 1 / 200**0.5 + 1 / 300**0.5)),
        # At the start and the end.
        ("t > 0", 10),
        ("t <= 0", 0),
        ("t == 0", 0),
        ("t < 1e-9", 1e-9),
        ("t >= 10", 0),
        ("t > 10 - 1e-6", 1e-6),
        # Tests that only touch 0.
        ("(t - 3)^2 > 0", 10),
        ("t == 3", 0),
        ("sin(t) > 1", 0),
        ("t*t - 6*t + 9 < 0", 0),
        ("(sin(t)^2 + cos(t)^2 > 1.5) + (4 < t < 4.001)", 0.001),
        ("(t*t - 6*t + 9 < 0) + (4 < t < 4.001)", 0.001),
        # Tests that are undefined for a while, and so false.
        ("sqrt(t - 6) > 1", 3),
        ("log(t - 6) < -7", np.exp(-7)),
        ("sqrt(1e-6 - (t - 5)^2) > 0", 0.002),
        ("1/(t - 5) > 1000", 0.001),
        ("tan(t) > 1000", 3 * np.arctan(1e-3)),
    ],
)
def test_a_condition_holds_for_its_exact_time(condition, duration):
    held = solved(problem(condition, 10), engine="array").state
    assert held == pytest.approx(duration, rel=1e-6, abs=1e-12)
