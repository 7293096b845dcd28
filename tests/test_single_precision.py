"""float32 loses no change to rounding, and takes about as many evaluations as float64."""

import numpy as np
import pytest
import torch
from rod_support import centres, conduction, field, in_every_way, rod, solved

from gpu_optml import solve_ivp


@in_every_way
def test_changes_below_the_states_rounding_add_up(way):
    warming = rod(2, 16, u=field(0.05, "2000 + cos(pi*x)"))
    state = solved(warming, dtype="float32", **way).state
    assert state.mean(dtype=float) == pytest.approx(2000.1, abs=1e-3)


def test_changes_below_the_states_rounding_add_up_in_solve_ivp():
    y0 = np.float32([5000, 1, 0])
    result = solve_ivp(lambda t, y: [0.01, 200 * y[2], -200 * y[1]], (0, 3), y0)
    assert result.y_last[0] == pytest.approx(5000.03, abs=1e-3)


@pytest.mark.parametrize("method", ["auto", "rkc3"])
def test_autocast_does_not_lower_the_stage_sums(method):
    def final():
        return solve_ivp(lambda t, y: -2 * y, (0, 1), torch.ones(20_000), method, rtol=1e-5).y_last

    with torch.autocast("cpu"):
        inside = final()
    assert torch.equal(inside, final())
    assert float(inside[0]) == pytest.approx(np.exp(-2), abs=2e-5)


@pytest.mark.parametrize("engine", ["fused", "array", "solve_ivp"])
@pytest.mark.parametrize("level", [0, 1])
def test_a_fine_rod_takes_about_the_evaluations_of_float64(engine, level):
    u0 = level + np.cos(np.pi * centres(1000))

    def evaluations(dtype):
        if engine == "solve_ivp":
            return solve_ivp(lambda t, u: conduction(u), (0, 0.1), u0.astype(dtype)).nfev
        problem = rod(0.1, 1000, u=field(0, u0))
        return solved(problem, rtol=1e-3, dtype=dtype, engine=engine).rhs_evals

    assert evaluations("float32") <= 1.5 * evaluations("float64")
