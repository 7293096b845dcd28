"""The CUDA engine against the array engine: on the emulator, and with `-m gpu` on a card."""

import tracemalloc

import numpy as np
import pytest
import torch
from cuda_cases import array_engine, assert_same_run, grid_table, prepare, run, study, tangle
from emulator.fixtures import card, cupy  # noqa: F401

from gpu_optml import InputError, IntegrationError, Tableau, solve
from gpu_optml.backends.cuda import source as cuda_source
from gpu_optml.backends.cuda.engine import CudaEngine
from gpu_optml.backends.cuda.layout import choose_layout, tilings
from gpu_optml.control.factory import make_controller
from gpu_optml.control.fixed_rules import pi_rule
from gpu_optml.control.leaps.ladder import ladder_for
from gpu_optml.control.settings import ControlSettings
from gpu_optml.core import rules
from gpu_optml.core.arrays import to_host
from gpu_optml.core.engine import Task
from gpu_optml.core.loop import integrate
from gpu_optml.core.plan import Cycles, Plan
from gpu_optml.discrete.grid import Discretisation
from gpu_optml.equations.description import Slab
from gpu_optml.equations.file import Problem
from gpu_optml.methods.tables import BS3, DP5, METHODS, RKF45

# ruff: noqa: F811 (fixtures)

variants = pytest.mark.parametrize("variant", ["staged", "tiled"])
HEUN = Tableau("heun", [[], [1]], ["1/2", "1/2"], [1, 0])
# u[0, 0], u[0, 1], u[-1, -1] and the mean at t = 0.3, on 32² points.
STUDY_VALUES = [0.806190057728, 0.817719154970, 1.214044941866, 0.998383214802]


def compare(problem, tableau, variant, stops=()):
    arguments = prepare(problem)
    expected = run(array_engine(*arguments), tableau, stops)
    assert_same_run(run(CudaEngine(*arguments, variant), tableau, stops), expected)


def one_field(reaction, initial, cells=(5, 3), t_end=1.0):
    field = {"diffusion": 0, "reaction": reaction, "initial": initial}
    return Problem({"t_end": t_end, "grid": grid_table(cells), "fields": {"u": field}})


@variants
@pytest.mark.parametrize("method", METHODS)
def test_whole_runs_match_the_array_engine(cupy, variant, method):
    compare(study(71, 45, t_end=5e-4), METHODS[method], variant, stops=[1e-4, 1.1e-4])


@variants
@pytest.mark.parametrize(
    "cells", [(1,), (2,), (251,), (600,), (1, 1), (2, 3), (3, 70), (61, 19), (3, 2, 1), (13, 11, 4)]
)
def test_any_grid_with_mixed_walls_matches_the_array_engine(cupy, variant, cells):
    compare(tangle(*cells), HEUN if len(cells) == 3 else BS3, variant)


def test_every_tile_shape_matches_the_array_engine(cupy):
    problem = study(113, 59, t_end=1e-4)
    for layout in tilings(Discretisation(problem.description).stencil, RKF45, 8):
        compare(problem, RKF45, layout)


@variants
def test_wide_indices_give_the_same_run(cupy, variant, monkeypatch):
    monkeypatch.setattr(cuda_source, "WIDE_INDEX_FROM", 0)
    compare(tangle(61, 19), BS3, variant)


@variants
def test_the_order_of_blocks_and_threads_changes_no_bit(card, variant):
    arguments = prepare(tangle(70, 41))
    forwards = run(CudaEngine(*arguments, variant), BS3)
    card.backwards = True
    np.testing.assert_equal(run(CudaEngine(*arguments, variant), BS3), forwards)


@variants
def test_a_run_repeats_bit_for_bit_from_a_device_array(cupy, variant):
    grid, y0, task = prepare(study(150, t_end=5e-5))
    on_device = cupy.asarray(y0)
    first = run(CudaEngine(grid, on_device, task, variant), RKF45)
    np.testing.assert_equal(run(CudaEngine(grid, y0, task, variant), RKF45), first)
    np.testing.assert_array_equal(on_device.get(), y0)


@pytest.mark.parametrize("controller", ["classic", "pi", "shrink", "learned"])
def test_each_controller_reproduces_the_study(cupy, controller):
    engine = CudaEngine(*prepare(study(32)))
    for _ in integrate(engine, make_controller(ControlSettings(controller))):
        pass
    u = engine.state.get()[0]
    assert engine.cursor.t == 0.3
    np.testing.assert_allclose([u[0, 0], u[0, 1], u[-1, -1], u.mean()], STUDY_VALUES, atol=1e-7)


@pytest.mark.parametrize(
    ("backend", "engine"), [("cupy", "fused"), ("cupy", "array"), ("torch", "array")]
)
def test_each_backend_solves_the_study_with_its_model_on_the_device(cupy, backend, engine):
    result = solve("allen-cahn", grid=32, backend=backend, engine=engine)
    u = to_host(result.state).reshape(32, 32)
    np.testing.assert_allclose([u[0, 0], u[0, 1], u[-1, -1], u.mean()], STUDY_VALUES, atol=1e-7)


@variants
def test_the_pair_may_change_between_plans(cupy, variant):
    arguments = prepare(study(20))
    engines = CudaEngine(*arguments, variant), array_engine(*arguments)
    for engine in engines:
        engine.cursor.stop, engine.cursor.proposal = 1.0, 1e-6
        for tableau in (BS3, RKF45, DP5, BS3):
            engine.load(Plan(tableau, pi_rule(tableau), 3))
            engine.run()
    assert engines[0].cursor.accepted == engines[1].cursor.accepted > 6
    np.testing.assert_allclose(engines[0].state.get(), engines[1].state, atol=1e-7)
    # An FSAL pair begins with an attempt of size zero.
    assert engines[0].cursor.evaluations == 4 * 3 + 3 * 6 + 4 * 6 + 4 * 3


@pytest.mark.parametrize("own_stream", [False, True])
def test_advice_and_log_pass_between_torch_and_the_engine(cupy, own_stream):
    engine = CudaEngine(*prepare(study(20)))
    engine.cursor.stop, engine.cursor.proposal = 1.0, 1e-6
    with cupy.cuda.Stream(non_blocking=True) if own_stream else cupy.cuda.Stream.null:
        cupy.cuda.Device().synchronize()
        advice = torch.full((1,), 0.25, dtype=torch.float64, device=engine.torch_device)
        engine.load(Plan(RKF45, pi_rule(RKF45), 1, advice))
        engine.run()
        attempts, trials = map(torch.from_dlpack, engine.log())
        components = torch.from_dlpack(engine.components(2))
        assert attempts.device == components.device == advice.device
        assert attempts[:, 1].tolist() == [0.25e-6]
        assert trials.shape == (0, rules.TRIAL_COLUMNS)
        assert components.tolist() == engine.state.get().ravel()[[0, -1]].tolist()


@variants
def test_an_infinite_state_is_never_accepted(cupy, variant):
    # The error estimate of a constant slope is zero, however large the step.
    engine = CudaEngine(*prepare(one_field("1e300", 1.0, t_end=1e12)), variant)
    engine.use(HEUN)
    assert np.isnan(engine.attempt(0.0, 1e10, 1e10))
    with pytest.raises(IntegrationError, match="NaN or infinity"):
        run(engine, HEUN)
    assert np.isfinite(engine.state.get()).all()


@variants
def test_float32_keeps_time_in_float64(cupy, variant):
    grid, y0, _ = prepare(one_field("cos(t)", 0.0), np.float32)
    start = 1e8  # where float32 cannot tell t from t + 1
    state, _ = run(CudaEngine(grid, y0, Task(start, start + 1, 1e-6, 1e-6), variant), BS3)
    assert state.dtype == np.float32
    np.testing.assert_allclose(state, np.sin(start + 1) - np.sin(start), atol=2e-5)


@variants
@pytest.mark.parametrize(
    ("problem", "tableau"),
    [(study(23, 31), RKF45), (tangle(9, 31), BS3), (tangle(31), BS3), (tangle(5, 4, 31), HEUN)],
    ids=["study", "2-D", "1-D", "3-D"],
)
def test_slabs_add_up_to_the_whole_attempt(cupy, variant, problem, tableau):
    def attempt(slab, whole=None):
        engine = CudaEngine(*prepare(problem, slab=slab), variant)
        engine.use(tableau)
        before = [to_host(array) for array in engine.stored()]
        for mine, fresh in zip(engine.stored(), whole or (), strict=False):
            mine[...] = cupy.asarray(fresh[:, slab.indices(31)])
        squares = engine.attempt(0.0, 1e-3, 1e-3)
        engine.commit()
        return before, squares, to_host(engine.state)

    whole, squares, state = attempt(None)
    slabs = [Slab(start, stop, tableau.stages) for start, stop in ((0, 2), (2, 27), (27, 31))]
    _, parts, states = zip(*(attempt(slab, whole) for slab in slabs), strict=True)
    assert sum(parts) == pytest.approx(squares, rel=1e-6)
    np.testing.assert_allclose(np.concatenate(states, axis=1), state, rtol=0, atol=1e-13)


@variants
def test_a_slope_worked_out_afresh_is_the_one_that_the_last_step_left(cupy, variant):
    grid, y0, task = prepare(tangle(61, 19))
    engine = CudaEngine(grid, y0, task, variant)
    engine.use(BS3)
    engine.attempt(0.0, 1e-3, 1e-3)
    engine.commit()
    resumed = CudaEngine(grid, engine.state, Task(1e-3, 1.0, task.rtol, task.atol), variant)
    resumed.use(BS3)
    np.testing.assert_equal([*map(to_host, resumed.stored())], [*map(to_host, engine.stored())])


def test_the_host_reads_one_status_for_hundreds_of_attempts(card):
    engine = CudaEngine(*prepare(study(32)), "tiled")
    engine.cursor.stop, engine.cursor.proposal = 0.3, 1e-6
    engine.load(Plan(RKF45, pi_rule(RKF45), 500))
    engine.run()
    assert engine.cursor.attempts == 500
    assert card.host_reads <= 3
    assert card.values_read < 3 * 100
    assert card.launches == 501


def test_a_short_plan_of_cycles_launches_no_more_than_it_may_use(card):
    engine, ladder = CudaEngine(*prepare(study(32)), "tiled"), ladder_for(RKF45)
    engine.cursor.stop = 0.3
    rule = Cycles(ladder.table, 1, engine.spectral_radius(), damper=1.0)
    engine.load(Plan(RKF45, rule, 4))
    engine.run()
    assert 0 < engine.cursor.attempts < card.launches <= 1 + 2 * 4


def test_frequent_stops_waste_few_launches(card):
    engine = CudaEngine(*prepare(study(32, t_end=0.1)), "tiled")
    _, log = run(engine, RKF45, stops=np.linspace(0, 0.1, 21).tolist())
    assert card.launches < 2 * len(log)


def test_tiles_are_chosen_where_they_save_traffic_or_launches():
    def chosen(problem):
        return choose_layout(Discretisation(problem.description), RKF45, 8).name

    assert chosen(study(512)) == chosen(study(4096)) == chosen(tangle(1000)) == "tiled"
    cube = {"diffusion": 1, "reaction": "u", "initial": 0, "boundary": "periodic"}
    assert chosen(Problem({"t_end": 1, "grid": grid_table([99] * 3), "fields": {"u": cube}})) == (
        "staged"
    )


def test_a_tile_that_cannot_fit_is_refused(card):
    with pytest.raises(InputError, match="no 'tiled' kernel"):
        CudaEngine(*prepare(tangle(4, 4, 4)), "tiled").use(RKF45)


def test_stepping_holds_at_most_ten_copies_of_the_state(card):
    problem = Problem.load("travelling-front").replace(grid=48)
    grid, y0, task = prepare(problem)
    CudaEngine(grid, y0, task, "staged").use(DP5)  # so that compiling is not measured
    tracemalloc.start()
    engine = CudaEngine(grid, y0, task, "staged")
    engine.use(DP5)
    engine.spectral_radius()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 8 * y0.nbytes < peak < 10.5 * y0.nbytes  # the rest is the log, and source text
