"""solve_ivp on diffusive problems, where the default controller takes Chebyshev steps."""

import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from ivp_support import METHODS, Counted, Heat, assert_close, event, on_every_library

from gpu_optml import solve_ivp
from gpu_optml.core.arrays import to_host
from gpu_optml.ivp import small_tensors

pytestmark = pytest.mark.filterwarnings("error")
HEAT, END = Heat(64), 0.2
START, TIMES = HEAT.exact(0), np.linspace(0, END, 2001)
# What PI would need with the default pair. A `fun` that reads t takes more, to meet any pulse.
PI_EVALUATIONS = 6 * END * HEAT.radius / 3.5


def solve(y0=START, fun=HEAT, span=(0, END), tolerance=1e-6, **options):
    result = solve_ivp(fun, span, y0, rtol=tolerance, atol=tolerance, **options)
    assert result.success, result.message
    return result


def worst_error(values, times, tolerance):
    """In the norm that the tolerance bounds."""
    exact = HEAT.exact(times)
    scaled = (to_host(values) - exact) / (tolerance * (1 + abs(exact)))
    return np.sqrt(np.mean(abs(scaled) ** 2, axis=0)).max()


@on_every_library
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float64", 1e-6), ("complex128", 1e-6), ("float32", 1e-3)]
)
@pytest.mark.parametrize("method", ["auto", "rkc3"])
def test_long_steps_save_evaluations_and_keep_the_accuracy(lib, method, dtype, tolerance):
    result = solve(lib(START, dtype), method=method, tolerance=tolerance, t_eval=TIMES[::100])
    assert result.nfev < PI_EVALUATIONS / 2
    assert worst_error(result.y, result.t, tolerance) < 3


@pytest.mark.parametrize("method", ["auto", *METHODS])
@pytest.mark.parametrize("tolerance", [1e-3, 1e-6, 1e-9])
def test_values_inside_steps_are_as_accurate_as_their_ends(method, tolerance):
    result = solve(method=method, tolerance=tolerance, dense_output=True)
    inside = (result.t[:-1, None] + np.diff(result.t)[:, None] * [0.2, 0.5, 0.7, 0.85]).ravel()
    at_steps = worst_error(result.y, result.t, tolerance)
    assert worst_error(result.sol(inside), inside, tolerance) < at_steps + 3


@pytest.mark.parametrize("controller", ["pi", "classic", "shrink"])
def test_the_other_controllers_stay_on_a_pair_unless_rkc3_is_named(controller):
    on_a_pair = solve(controller=controller, span=(0, END / 10))
    assert np.diff(on_a_pair.t).mean() * HEAT.radius < 4
    named = solve(controller=controller, method="rkc3")
    assert named.nfev < PI_EVALUATIONS / 2
    assert worst_error(named.y, named.t, 1e-6) < 3


@pytest.mark.parametrize("method", ["auto", "rkc3"])
def test_every_call_is_counted_and_saved_times_change_no_step(method):
    fun = Counted(HEAT)
    plain = solve(fun=fun, method=method, log=True)
    for times in (TIMES, TIMES[::500]):
        fun.times.clear()
        saving = solve(fun=fun, method=method, t_eval=times, log=True)
        assert np.array_equal(plain.log, saving.log)
        assert plain.nfev == saving.nfev == len(fun.times)
        assert worst_error(saving.y, times, 1e-6) < 3


@pytest.mark.parametrize("method", ["auto", "rkc3"])
def test_an_event_is_located_inside_a_long_step(method):
    level = HEAT.exact(0.1)[0]
    result = solve(method=method, events=event(lambda t, u: u[0] - level, terminal=True))
    assert_close(result.t_events[0], [0.1], 1e-4)


@pytest.mark.parametrize("method", ["auto", "rkc3"])
def test_a_backward_run_takes_long_steps_too(method):
    bound = Counted(lambda t, u, sign: HEAT.radius)
    result = solve(
        fun=lambda t, u, sign: sign * HEAT(0, u),
        span=(3, 3 - END),
        method=method,
        args=(-1,),
        spectral_radius=bound,
    )
    assert result.nfev < PI_EVALUATIONS / 2
    assert worst_error(result.y, 3 - result.t, 1e-6) < 3
    assert 3 - END <= min(bound.times) <= max(bound.times) <= 3


@pytest.mark.parametrize("factor", [0, 0.01, 0.3, 0.9, 1, 10])
@pytest.mark.parametrize("method", ["auto", "rkc3"])
def test_a_wrong_bound_costs_work_but_no_accuracy(method, factor):
    result = solve(method=method, spectral_radius=factor * HEAT.radius)
    assert result.nfev < PI_EVALUATIONS * (0.5 if factor == 1 else 1.3)
    assert worst_error(result.y, result.t, 1e-6) < 3


def test_long_steps_obey_stops_and_max_step():
    stops, longest = np.linspace(0, END, 8), 20 / HEAT.radius
    result = solve(t_stops=stops, max_step=longest)
    assert np.isin(stops, result.t).all()
    assert longest / 3 < np.diff(result.t).max() <= longest * (1 + 1e-12)


def test_an_endless_stiff_run_stops_at_its_event():
    result = solve(span=(0, math.inf), events=event(lambda t, u: t - END, terminal=True))
    assert result.nfev < PI_EVALUATIONS / 2


def test_probes_stay_inside_the_span_and_survive_shared_buffers():
    buffer = np.empty_like(START)

    def scribbling(t, u):
        assert 0 <= t <= END
        buffer[:] = HEAT(t, u)
        u[:] = np.nan
        return buffer

    assert np.array_equal(solve(fun=scribbling).y, solve(fun=Counted(HEAT)).y)


@on_every_library
def test_probes_and_long_steps_do_a_square_root_no_harm(lib):
    def fun(u):
        return HEAT(0, u) - 0.1 * u * lib.xp.sqrt(u)

    # The last value stays far below atol, where a careless probe would turn it negative.
    def with_trace(t, y):
        return lib.xp.concat([fun(y[:-1]), -y[-1:] * lib.xp.sqrt(y[-1:])])

    result = solve(lib([*START, 1e-14]), with_trace)
    assert result.nfev < PI_EVALUATIONS / 2


def test_array_tolerances_work_with_long_steps():
    result = solve(tolerance=np.full(HEAT.n, 1e-6))
    assert np.allclose(result.y_last, HEAT.exact(END), atol=1e-5)
    assert result.nfev < PI_EVALUATIONS / 2


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
def test_a_users_torch_model_is_trained(mode):
    model = torch.nn.LazyLinear(1)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        solve(model=model)
    before = model.weight.detach().clone()
    with mode():
        result = solve(torch.asarray(START), model=model)
    assert not torch.equal(model.weight, before)
    assert worst_error(result.y, result.t, 1e-6) < 3


def test_long_steps_work_in_torchs_inference_mode():
    with torch.inference_mode():
        assert solve(torch.asarray(START)).nfev < PI_EVALUATIONS / 2


def test_a_short_or_non_stiff_solve_imports_nothing_heavy():
    script = """
import sys, numpy, gpu_optml
result = gpu_optml.solve_ivp(
    lambda t, y: y[::-1] * [1, -1], (0, 300), [0, 1], t_eval=[1, 2], dense_output=True, rtol=1e-6
)
assert result.n_accepted > 1000
gpu_optml.solve_ivp(lambda t, y: -y, (0, 1), numpy.ones(10**6))
heat = lambda t, u: numpy.diff(u, 2, prepend=0, append=0) * 1e4
for method in ("auto", "rkc3"):
    assert gpu_optml.solve_ivp(heat, (0, 1), numpy.ones(100), method).nfev < 10_000
heavy = {"torch", "cupy", "numba", "sympy", "scipy", "matplotlib", "xarray", "mpi4py", "tqdm"}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("method", ["auto", "rkc3"])
def test_a_stage_out_of_the_domain_of_a_raising_fun_is_only_rejected(method):
    def relax(t, y, log=math.log):
        rate, level = (3000, 2.1) if t > 3 else (1000, 2)
        return [rate * (level - y[0]), log(y[0]) - y[1]]

    fun = Counted(relax)
    result = solve_ivp(fun, (0, 5), [2.1, 0], method, log=True)
    plain = solve_ivp(relax, (0, 5), [2.1, 0], args=[lambda x: math.log(abs(x))], controller="pi")
    assert_close(result.y_last, plain.y_last, 5e-3)
    assert result.nfev == len(fun.times) < plain.nfev / 2
    assert np.isnan(result.log.error).any()


@pytest.mark.parametrize("cause", ["once", "time", "state"])
def test_any_other_exception_in_a_long_step_reaches_the_caller(cause):
    error, level = ValueError("mine"), HEAT.exact(0.1).max()

    def failing(t, u):
        if {"once": len(fun.times) == 300, "time": t > 0.1, "state": u.max() < level}[cause]:
            raise error
        return HEAT(t, u)

    fun = Counted(failing)
    with pytest.raises(ValueError) as caught:
        solve(fun=fun)
    assert caught.value is error
    assert error.__context__ is None


@pytest.mark.parametrize("method", ["auto", "rkc3"])
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_long_step_that_meets_nan_is_rejected_and_leaves_no_trace(method, bad):
    fun = Counted(lambda t, u: HEAT(t, u) * (bad if 300 <= len(fun.times) <= 303 else 1))
    with np.errstate(invalid="ignore"):
        result = solve(fun=fun, method=method, t_eval=TIMES, log=True)
    assert not np.isfinite(result.log.error).all()
    assert worst_error(result.y, TIMES, 1e-6) < 3


@pytest.mark.parametrize(("dtype", "scale"), [("f8", 1e-200), ("f8", 1e200), ("f4", 1e-22)])
def test_long_steps_do_not_depend_on_the_states_unit(dtype, scale):
    result = solve_ivp(HEAT, (0, END), (START * scale).astype(dtype), atol=1e-3 * scale)
    assert result.nfev < PI_EVALUATIONS / 2
    assert worst_error(result.y / scale, result.t, 1e-3) < 3


@pytest.mark.parametrize("options", [{"rtol": 1e-13}, {"atol": [math.inf] + [1e-6] * 63}])
def test_probes_stay_near_the_state_where_atol_rules(options):
    result = solve_ivp(lambda t, u: HEAT(0, u) - u**3, (0, END), START, **options)
    assert result.success
    assert result.nfev < PI_EVALUATIONS / 2


def test_probes_outlast_rounding_once_the_state_has_decayed():
    result = solve_ivp(lambda t, y: 1000 * (1 - np.exp(y)), (0, 10), [0.5])
    assert result.nfev < 6 * 10 * 1000 / 3.5 / 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex128])
@pytest.mark.parametrize("largest_on_numpy", [0, 64])
def test_tensors_stay_tensors_whichever_library_steps_them(monkeypatch, dtype, largest_on_numpy):
    monkeypatch.setattr(small_tensors, "_LARGEST", largest_on_numpy)
    y0, seen = torch.nn.Parameter(torch.asarray(START, dtype=dtype), requires_grad=False), set()

    def watch(t, u):
        seen.add((type(u), u.dtype, u.shape))

    result = solve(
        y0,
        lambda t, u: watch(0, u) or HEAT(0, u),
        tolerance=torch.full((64,), 1e-3),
        t_eval=TIMES[::100],
        dense_output=True,
        events=lambda t, u: watch(t, u) or t - 0.1,
        callback=watch,
    )
    sol = pickle.loads(pickle.dumps(result)).sol
    for state in (result.y[:, 0], result.y_last, result.y_events[0][0], sol(0.1), sol([0])[:, 0]):
        watch(0, state)
    assert seen == {(torch.Tensor, dtype, (64,))}
    assert result.nfev < PI_EVALUATIONS / 2
    assert worst_error(result.y, result.t, 1e-3) < 3
