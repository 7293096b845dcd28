import numpy as np
import pytest

from gpu_optml import Tableau, solve_ivp
from gpu_optml.control.ladder_design import design_ladder
from gpu_optml.control.leaps.ladder import ladder_for, noise_peak
from gpu_optml.core.rules import MAX_CYCLE_FLOATS, MAX_RUNGS
from gpu_optml.methods.tables import BS3, METHODS

HEUN = Tableau("heun", [[], [1]], ["1/2", "1/2"], [1, 0])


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


@pytest.mark.parametrize("name", METHODS)
def test_every_stored_cycle_is_stable(name):
    tableau = METHODS[name]
    assert all(proves_stable(tableau, cycle) for cycle in ladder_for(tableau).cycles)


def test_the_proof_fails_for_a_cycle_that_lacks_a_step():
    assert not proves_stable(BS3, ladder_for(BS3).cycles[12][:-1])


@pytest.mark.parametrize("name", METHODS)
def test_each_rung_leaps_first_and_goes_further_than_the_one_below(name):
    tableau = METHODS[name]
    ladder = ladder_for(tableau)
    assert len(ladder.cycles) <= MAX_RUNGS
    assert len(ladder.table) <= MAX_CYCLE_FLOATS
    assert ladder.leaps == [max(cycle) for cycle in ladder.cycles] == sorted(ladder.leaps)
    assert ladder.mean_steps == sorted(ladder.mean_steps)
    assert ladder.mean_steps[1] > tableau.stability_limit
    peaks = [noise_peak(tableau, np.array(cycle)) for cycle in ladder.cycles]
    assert ladder.peaks == pytest.approx(peaks, rel=1e-3)


def test_the_design_gives_the_stored_ladder_again():
    fresh, stored = design_ladder(BS3, longest=8), ladder_for(BS3)
    assert len(fresh.cycles) > 10
    assert fresh.mean_steps == pytest.approx(stored.mean_steps[: len(fresh.cycles)], rel=0.03)


def test_a_users_pair_gets_a_stable_ladder_that_pays():
    ladder = ladder_for(HEUN)
    assert all(proves_stable(HEUN, cycle) for cycle in ladder.cycles)
    rates = np.linspace(0.1, 3000, 50)
    pi, learned = (
        solve_ivp(lambda t, y: -rates * y, (0, 2), np.ones(50), HEUN, controller=controller)
        for controller in ("pi", "learned")
    )
    assert learned.nfev < 0.7 * pi.nfev
    np.testing.assert_allclose(learned.y[:, -1], np.exp(-2 * rates), atol=1e-4)


def test_no_leap_is_offered_where_the_error_estimate_is_blind():
    # The estimate, z² (1 + z/4) / 4, vanishes at z = -4, where the step is unstable.
    blind = Tableau("blind", [[], [1], [0, 1]], ["1/2", "1/2", 0], ["3/4", "5/16", "-1/16"])
    assert np.polyval(blind.error_polynomial, -4) == 0
    assert max(ladder_for(blind).leaps) < 4
