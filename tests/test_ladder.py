import numpy as np
import pytest

from gpu_optml import Tableau, solve
from gpu_optml.control.ladder_design import design_ladder
from gpu_optml.control.leaps.cycles import MAX_RUNGS
from gpu_optml.control.leaps.ladder import ladder_for, noise_peak
from gpu_optml.methods.tables import BS3, PAIRS

HEUN = Tableau("heun", [[], [1]], ["1/2", "1/2"], [1, 0])


def mean_steps(ladder):
    return [np.mean(cycle) for cycle in ladder.cycles]


def proves_stable(tableau, cycle):
    """Whether |∏R(-zx)| <= 1 for every x in [0, 1], and not just at some samples.

    On an interval, |R| is largest at an end or at a critical point, which bounds the product.
    Intervals whose bound is not below 1 are halved.
    """
    polynomial = tableau.stability_polynomial
    turns = [-root.real for root in np.roots(np.polyder(polynomial)) if abs(root.imag) < 1e-9]
    sizes, counts = np.unique(cycle, return_counts=True)

    def log_growth(z):
        return np.log(abs(np.polyval(polynomial, -z)) + 1e-9)

    # Below the first interval, every single step is stable.
    edges = np.geomspace(
        0.9 * tableau.stability_limit / max(*cycle, tableau.stability_limit), 1, 200
    )
    low, high = edges[:-1], edges[1:]
    for _ in range(16):
        ends = np.outer(low, sizes), np.outer(high, sizes)
        candidates = [*ends, *(np.clip(turn, *ends) for turn in turns)]
        open_ = np.max([log_growth(z) for z in candidates], axis=0) @ counts >= 0
        if not open_.any():
            return True
        middle = (low[open_] + high[open_]) / 2
        low, high = np.append(low[open_], middle), np.append(middle, high[open_])
    return False


@pytest.mark.parametrize("name", PAIRS)
def test_every_stored_cycle_is_stable(name):
    tableau = PAIRS[name]
    assert all(proves_stable(tableau, cycle) for cycle in ladder_for(tableau).cycles)


def test_the_proof_fails_for_a_cycle_that_lacks_a_step():
    assert not proves_stable(BS3, ladder_for(BS3).cycles[12][:-1])


@pytest.mark.parametrize("name", PAIRS)
def test_each_rung_leaps_first_and_goes_further_than_the_one_below(name):
    tableau = PAIRS[name]
    ladder = ladder_for(tableau)
    assert len(ladder.cycles) <= MAX_RUNGS
    assert ladder.leaps == [max(cycle) for cycle in ladder.cycles] == sorted(ladder.leaps)
    assert mean_steps(ladder) == sorted(mean_steps(ladder))
    assert mean_steps(ladder)[1] > tableau.stability_limit
    peaks = [noise_peak(tableau, np.array(cycle)) for cycle in ladder.cycles]
    assert ladder.peaks == pytest.approx(peaks, rel=1e-3)


def test_the_design_gives_the_stored_ladder_again():
    fresh, stored = design_ladder(BS3, longest=8), ladder_for(BS3)
    assert len(fresh.cycles) > 10
    assert mean_steps(fresh) == pytest.approx(mean_steps(stored)[: len(fresh.cycles)], rel=0.03)


def test_a_users_pair_gets_a_stable_ladder_that_pays():
    ladder = ladder_for(HEUN)
    assert all(proves_stable(HEUN, cycle) for cycle in ladder.cycles)
    options = {"grid": 32, "t_end": 0.5, "rtol": 1e-4, "atol": 1e-4, "backend": "numpy"}
    pi, learned = (solve(method=HEUN, controller=name, **options) for name in ("pi", "learned"))
    assert learned.rhs_evals < 0.7 * pi.rhs_evals
    np.testing.assert_allclose(learned.state, pi.state, atol=1e-3)


def test_no_leap_is_offered_where_the_error_estimate_is_blind():
    # The estimate, z² (1 + z/4) / 4, vanishes at z = -4, where the step is unstable.
    blind = Tableau("blind", [[], [1], [0, 1]], ["1/2", "1/2", 0], ["3/4", "5/16", "-1/16"])
    assert np.polyval(blind.error_polynomial, -4) == 0
    assert max(ladder_for(blind).leaps) < 4
