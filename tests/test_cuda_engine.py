"""The CUDA engine against the array engine: on the emulator, and with `-m gpu` on a card."""

import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from cuda_cases import (
    array_engine,
    assert_same_run,
    grid_table,
    prepare,
    run,
    study,
    tangle,
    two_passes,
)
from emulator.fixtures import card, cupy  # noqa: F401

from gpu_optml import InputError, IntegrationError, Tableau, solve
from gpu_optml.backends.cuda import layout as layouts
from gpu_optml.backends.cuda import source as sources
from gpu_optml.backends.cuda.cost import CostModel
from gpu_optml.backends.cuda.engine import CudaEngine
from gpu_optml.backends.cuda.holdings import holdings_of
from gpu_optml.backends.cuda.layout import Tiled
from gpu_optml.backends.fused import WholeGrid
from gpu_optml.control.fixed_rules import pi_rule
from gpu_optml.control.predictive import Predictive
from gpu_optml.core.arrays import to_host
from gpu_optml.core.error_test import SQUARES, STRICT
from gpu_optml.core.plan import Plan
from gpu_optml.core.rules import SAMPLE_COLUMNS
from gpu_optml.core.system import Goal
from gpu_optml.equations.description import Slab
from gpu_optml.equations.file import Problem
from gpu_optml.methods import METHODS
from gpu_optml.methods.chebyshev import MOST_STAGES, RKC3, stable_reach
from gpu_optml.methods.tables import BS3, DP5, RKF45, TSIT5

# ruff: noqa: F811 (fixtures)

variants = pytest.mark.parametrize("variant", ["staged", "tiled"])
HEUN = Tableau("heun", [[], [1]], ["1/2", "1/2"], [1, 0])
# u[0, 0], u[0, 1], u[-1, -1] and the mean at t = 0.3, on 32² points.
STUDY_VALUES = [0.806190057728, 0.817719154970, 1.214044941866, 0.998383214802]
WALLED_CELLS = [(1,), (2,), (600,), (1, 1), (2, 3), (3, 70), (61, 19), (3, 2, 1), (17, 11, 4)]


def compare(case, method, variant, **options):
    arguments = prepare(case)
    expected = run(array_engine(*arguments), method, **options)
    assert_same_run(run(CudaEngine(*arguments, variant=variant), method, **options), expected)


def one_field(reaction, initial, cells=(5, 3), t_end=1.0):
    field = {"diffusion": 0, "reaction": reaction, "initial": initial}
    return Problem({"t_end": t_end, "grid": grid_table(cells), "fields": {"u": field}})


def cost_model(case, method):
    lasting = 2 + len(method.scheme.histories)
    return CostModel(prepare(case)[0], holdings_of(method.scheme), lasting, itemsize=8)


def follow(engine, plan, step=1e-6, stop=1.0):
    engine.cursor.stop, engine.cursor.proposal = stop, step
    engine.load(plan)
    engine.run()
    return engine


def even_steps(stages, attempts, h=1e-6):
    """A plan of rkc3 steps of size h, which take this many stages."""
    radius = 0.999 * stable_reach(stages, 1.0) / h
    return Plan(RKC3, replace(pi_rule(RKC3), safety=1e9), attempts, radius=radius, longest=h)


def attempt(engine, method, h, stages):
    """One that the host judges. Returns its measures."""
    engine.use(method)
    c = engine.cursor
    c.h, c.t_next, c.stages = h, c.t + h, stages
    return engine.attempt()


@variants
@pytest.mark.parametrize("method", [*METHODS.values(), HEUN], ids=lambda method: method.name)
def test_whole_runs_match_the_array_engine(cupy, variant, method):
    compare(study(41, 29, t_end=3e-4), method, variant, stops=[1e-4, 1.1e-4], stiffer=1000)


@variants
@pytest.mark.parametrize("cells", WALLED_CELLS)
def test_any_grid_with_mixed_walls_matches_the_array_engine(cupy, variant, cells):
    compare(tangle(*cells), RKC3, variant, stiffer=100)


@variants
@pytest.mark.parametrize("cells", [(300,), (61, 19), (17, 11, 4)])
def test_a_pair_matches_the_array_engine_in_each_dimension(cupy, variant, cells):
    compare(tangle(*cells), BS3, variant)


@variants
@pytest.mark.parametrize(
    ("cells", "method"), [((300,), RKC3), ((40, 37), RKC3), ((40, 37), RKF45), ((14, 5, 13), RKC3)]
)
def test_a_program_of_two_passes_matches_the_array_engine(cupy, variant, cells, method):
    compare(two_passes(*cells), method, variant, stiffer=10)


@pytest.mark.parametrize("method", [RKC3, RKF45], ids=["rkc3", "rkf45"])
def test_every_tile_shape_matches_the_array_engine(cupy, method):
    problem = study(83, 67, t_end=3e-6)
    for layout in cost_model(problem, method).layouts():
        if layout.depth == 4:
            compare(problem, method, layout, stiffer=3e4)


@pytest.mark.parametrize("depth", [1, 2, 3, 8])
def test_an_attempt_may_end_anywhere_in_a_sweep(cupy, depth):
    arguments = prepare(study(20))
    engines = CudaEngine(*arguments, variant=Tiled((32, 8), 4, depth)), array_engine(*arguments)
    counts = set()
    for stages in range(3, 20):
        for engine in engines:
            follow(engine, even_steps(stages, 2, h=1e-8), step=1e-8)
        counts.add(engines[0].cursor.stages)
        np.testing.assert_allclose(*(to_host(e.log().attempts) for e in engines), atol=1e-5)
    assert counts == set(range(3, 20))
    np.testing.assert_allclose(engines[0].state.get(), engines[1].state, rtol=0, atol=1e-13)


@variants
def test_the_device_may_choose_the_most_stages(cupy, variant):
    arguments = prepare(study(6))
    plan = even_steps(MOST_STAGES, 3)
    ours = follow(CudaEngine(*arguments, variant=variant), plan)
    theirs = follow(array_engine(*arguments), plan)
    assert ours.cursor.evaluations == theirs.cursor.evaluations > 3 * 0.85 * MOST_STAGES
    np.testing.assert_allclose(ours.state.get(), theirs.state, rtol=0, atol=1e-12)


@variants
def test_the_measures_are_those_of_the_array_engine(cupy, variant):
    arguments = prepare(tangle(61, 19))
    reference = array_engine(*arguments)
    reference.load(Plan(BS3, pi_rule(BS3), 1, test=STRICT))
    measures = attempt(CudaEngine(*arguments, variant=variant), BS3, 1e-2, 3)
    np.testing.assert_allclose(measures, attempt(reference, BS3, 1e-2, 3), rtol=1e-8)


def test_many_fields_match_the_array_engine(cupy):
    field = {"diffusion": 0.1, "initial": {"mean": 0.5, "noise": 0.1}, "boundary": "periodic"}
    fields = {f"u{i}": field | {"reaction": f"{i}*u{(i + 1) % 7} - u{i}^3"} for i in range(7)}
    table = {"t_end": 0.01, "rtol": 1e-4, "atol": 1e-4, "grid": grid_table((19, 17))}
    compare(Problem(table | {"fields": fields}), RKC3, "staged", stiffer=100)


def test_a_thread_may_take_many_cells(cupy, monkeypatch):
    monkeypatch.setattr(layouts, "_MOST_STAGED_BLOCKS", 4)
    compare(two_passes(40, 37), RKC3, "staged")


@variants
def test_wide_indices_give_the_same_run(cupy, variant, monkeypatch):
    monkeypatch.setattr(sources, "WIDE_INDEX_FROM", 0)
    compare(tangle(61, 19), BS3, variant)


@variants
@pytest.mark.parametrize("case", [tangle(61, 19), two_passes(40, 37)], ids=["fields", "passes"])
def test_the_order_of_blocks_and_threads_changes_no_bit(card, variant, case):
    arguments = prepare(case)
    forwards = run(CudaEngine(*arguments, variant=variant), RKC3, stiffer=30)
    card.backwards = True
    np.testing.assert_equal(
        run(CudaEngine(*arguments, variant=variant), RKC3, stiffer=30), forwards
    )


@variants
def test_a_run_repeats_bit_for_bit_from_a_device_array(cupy, variant):
    grid, y0, goal = prepare(study(90, t_end=5e-5))
    on_device = cupy.asarray(y0)
    first = run(CudaEngine(grid, on_device, goal, variant=variant), RKF45)
    np.testing.assert_equal(run(CudaEngine(grid, y0, goal, variant=variant), RKF45), first)
    np.testing.assert_array_equal(on_device.get(), y0)


@variants
def test_the_kept_arrays_resume_a_run_bit_for_bit(cupy, variant):
    grid, y0, goal = prepare(study(20), np.float32)
    goal, plan = replace(goal, rtol=1e-3, atol=1e-3), even_steps(11, 3)
    first = follow(CudaEngine(grid, y0, goal, variant=variant), plan)
    second = CudaEngine(grid, first.state, goal, variant=variant)
    second.use(RKC3)
    assert set(first.kept()) == {"slope", "carry", "history", "older history"}
    for name, array in first.kept().items():
        second.kept()[name][...] = array
    second.cursor = replace(first.cursor)
    np.testing.assert_equal(*(follow(engine, plan).state.get() for engine in (first, second)))


@pytest.mark.parametrize(
    "options",
    [
        {"backend": "cupy"},
        {"backend": "cupy", "method": "rkc3"},
        {"backend": "cupy", "method": "rkf45"},
        {"backend": "cupy", "controller": "pi"},
        {"backend": "cupy", "controller": "shrink"},
        {"backend": "cupy", "engine": "array"},
        {"backend": "torch"},
    ],
    ids=lambda options: " ".join(options.values()),
)
def test_the_study_is_solved_with_its_model_on_the_device(cupy, options):
    u = to_host(solve("allen-cahn", grid=32, **options).state).reshape(32, 32)
    np.testing.assert_allclose([u[0, 0], u[0, 1], u[-1, -1], u.mean()], STUDY_VALUES, atol=1e-7)


@variants
def test_the_method_may_change_between_plans(cupy, variant):
    arguments = prepare(study(20))
    engines = CudaEngine(*arguments, variant=variant), array_engine(*arguments)
    for engine in engines:
        for method in (BS3, RKC3, RKF45, DP5, RKC3, BS3):
            follow(engine, Plan(method, pi_rule(method), 3, radius=1e8, longest=1e-6))
    ours, theirs = (engine.cursor for engine in engines)
    assert ours.accepted == theirs.accepted > 12
    assert ours.evaluations == theirs.evaluations
    np.testing.assert_allclose(engines[0].state.get(), engines[1].state, rtol=0, atol=1e-10)


def test_a_rule_takes_its_memory_and_its_samples_back_from_the_device(cupy):
    arguments = prepare(study(20))
    rules = Predictive(RKC3.error_order), Predictive(RKC3.error_order)
    ours = follow(CudaEngine(*arguments), Plan(RKC3, rules[0], 9, radius=1e8))
    theirs = follow(array_engine(*arguments), Plan(RKC3, rules[1], 9, radius=1e8))
    assert rules[0].has_constant is True
    assert rules[0].log_constant == pytest.approx(rules[1].log_constant)
    assert len(theirs.log().samples) > 3
    np.testing.assert_allclose(ours.log().samples.get(), theirs.log().samples, atol=1e-5)


@pytest.mark.parametrize("own_stream", [False, True])
def test_advice_and_log_pass_between_torch_and_the_engine(cupy, own_stream):
    engine = CudaEngine(*prepare(study(20)))
    with cupy.cuda.Stream(non_blocking=True) if own_stream else cupy.cuda.Stream.null:
        cupy.cuda.Device().synchronize()
        advice = torch.full((1,), 0.25, dtype=torch.float64, device=engine.torch_device)
        follow(engine, Plan(RKF45, pi_rule(RKF45), 1, advice))
        attempts, samples = map(torch.from_dlpack, engine.log())
        components = torch.from_dlpack(engine.components(2))
        assert attempts.device == components.device == advice.device
        assert attempts[:, 1].tolist() == [0.25e-6]
        assert samples.shape == (0, SAMPLE_COLUMNS)
        assert components.tolist() == engine.state.get().ravel()[[0, -1]].tolist()


def test_the_engine_works_on_the_current_card_whichever_holds_y0(card):
    import cupy

    card.count = 2
    grid, y0, goal = prepare(study(20))
    elsewhere = cupy.asarray(y0)
    with cupy.cuda.Device(1):
        engine = CudaEngine(grid, elsewhere, goal)
        advice = torch.ones(1, dtype=torch.float64, device=engine.torch_device)
        follow(engine, Plan(RKF45, pi_rule(RKF45), 2, advice))
    assert engine.state.device.id == advice.device.index == 1


@variants
def test_an_infinite_state_is_never_accepted(cupy, variant):
    # The error estimate of a constant slope is zero, however large the step.
    engine = CudaEngine(*prepare(one_field("1e300", 1.0, t_end=1e12)), variant=variant)
    assert np.isnan(attempt(engine, HEUN, 1e10, 2)[SQUARES])
    engine.cursor.proposal = 1.0
    with pytest.raises(IntegrationError, match="NaN or infinity"):
        run(engine, HEUN)
    assert np.isfinite(engine.state.get()).all()


def test_a_state_of_zeros_passes_with_no_absolute_tolerance(cupy):
    grid, y0, goal = prepare(one_field("-u", 0.0))
    assert attempt(CudaEngine(grid, y0, replace(goal, atol=0.0)), BS3, 0.1, 3)[SQUARES] == 0


@variants
def test_float32_keeps_time_in_float64(cupy, variant):
    grid, y0, _ = prepare(one_field("cos(t)", 0.0), np.float32)
    start = 1e8  # where float32 cannot tell t from t + 1
    state, _ = run(CudaEngine(grid, y0, Goal(start, start + 1, 1e-6, 1e-6), variant=variant), BS3)
    assert state.dtype == np.float32
    np.testing.assert_allclose(state, np.sin(start + 1) - np.sin(start), atol=2e-5)


@variants
@pytest.mark.parametrize("method", [BS3, RKC3], ids=["bs3", "rkc3"])
def test_float32_adds_up_changes_that_are_too_small_for_the_state(cupy, variant, method):
    engine = CudaEngine(*prepare(one_field("1e-5", 1.0), np.float32), variant=variant)
    follow(engine, Plan(method, pi_rule(method), 500, longest=1e-3), step=1e-3)
    assert engine.cursor.t == pytest.approx(0.5)
    np.testing.assert_allclose(engine.state.get(), 1 + 0.5e-5, rtol=0, atol=1.2e-7)


@variants
def test_float32_matches_the_array_engine(cupy, variant):
    arguments, plan = prepare(tangle(61, 19), np.float32), even_steps(13, 5, h=1e-4)
    ours = follow(CudaEngine(*arguments, variant=variant), plan, step=1e-4)
    theirs = follow(array_engine(*arguments), plan, step=1e-4)
    assert ours.cursor.accepted == theirs.cursor.accepted == 5
    np.testing.assert_allclose(ours.state.get(), theirs.state, rtol=0, atol=5e-7)


@variants
def test_a_slope_worked_out_afresh_is_the_one_that_the_last_step_left(cupy, variant):
    engine = follow(CudaEngine(*prepare(tangle(61, 19)), variant=variant), even_steps(5, 2))
    before = {name: array.get() for name, array in engine.stored().items()}
    engine.stored()["slope"].fill(np.nan)
    engine.refresh_slope()
    np.testing.assert_equal({name: a.get() for name, a in engine.stored().items()}, before)


class Ranks:
    """Slabs in threads, of which one runs at a time. A halo gets only the rows that are asked
    for, and NaN beyond them."""

    def __init__(self, cupy, slabs):
        self._cupy, self._slabs, self._own_rows = cupy, slabs, {}
        self._turn, self._barrier = threading.Lock(), threading.Barrier(len(slabs), timeout=60)

    def map(self, work):
        """`work` takes a slab and what joins it to the others."""

        def in_turn(slab):
            joint = WholeGrid()
            joint.exchange = lambda arrays, depth: self._exchange(slab, arrays, depth)
            with self._turn:
                return work(slab, joint)

        with ThreadPoolExecutor(len(self._slabs)) as pool:
            return list(pool.map(in_turn, self._slabs))

    def _exchange(self, slab, arrays, depth):
        self._own_rows[slab] = np.array([array.get()[:, slab.own] for array in arrays])
        self._meet()
        whole = np.concatenate([self._own_rows[each] for each in self._slabs], axis=2)
        stored, beyond = whole[:, :, slab.indices(whole.shape[2])], slab.halo - depth
        stored[:, :, :beyond] = stored[:, :, stored.shape[2] - beyond :] = np.nan
        for array, rows in zip(arrays, stored, strict=True):
            array[...] = self._cupy.asarray(rows)
        self._meet()

    def _meet(self):
        self._turn.release()
        try:
            self._barrier.wait()
        finally:
            self._turn.acquire()


@variants
@pytest.mark.parametrize(
    ("case", "method", "stages"),
    [
        pytest.param(study(23, 31), RKF45, 6, id="pair"),
        pytest.param(tangle(31), RKC3, 13, id="1-D"),
        pytest.param(tangle(9, 31), RKC3, 13, id="2-D"),
        pytest.param(tangle(5, 4, 31), RKC3, 4, id="3-D"),
        pytest.param(two_passes(9, 31), RKC3, 7, id="two passes"),
    ],
)
def test_slabs_add_up_to_the_whole_grid(cupy, variant, case, method, stages):
    def two_steps(slab, joint):
        engine = CudaEngine(*prepare(case, slab=slab), joint, variant)
        for _ in range(2):
            measures = attempt(engine, method, 1e-3, stages)
            engine.commit()
            engine.cursor.t, engine.cursor.previous_step = engine.cursor.t_next, 1e-3
        return measures, engine.state.get()

    measures, state = two_steps(None, None)
    slabs = [Slab(start, stop, halo=4) for start, stop in ((0, 2), (2, 27), (27, 31))]
    parts, states = zip(*Ranks(cupy, slabs).map(two_steps), strict=True)
    combined = np.max(parts, axis=0)
    combined[SQUARES] = np.sum(parts, axis=0)[SQUARES]
    np.testing.assert_allclose(combined, measures, rtol=1e-6)
    np.testing.assert_allclose(np.concatenate(states, axis=1), state, rtol=0, atol=1e-13)


def test_the_host_reads_one_status_for_hundreds_of_attempts(card):
    engine = follow(CudaEngine(*prepare(study(20))), Plan(RKF45, pi_rule(RKF45), 500))
    assert engine.cursor.attempts == 500
    assert card.host_reads == 2
    assert card.values_read < 2 * 100
    assert card.launches == 2 + 2 * 500  # the first slope, the plan's start, and the attempts


def test_a_plan_of_thousands_of_stages_takes_one_read_and_the_counted_launches(card):
    problem, layout = study(20), Tiled((32, 8), 4, depth=8)
    model = cost_model(problem, RKC3)
    plan = even_steps(model.stages, 20, h=1e-8)
    engine = follow(CudaEngine(*prepare(problem), variant=layout), plan, step=1e-8)
    card.host_reads = card.launches = card.uploads = 0
    follow(engine, plan, step=1e-8)
    assert engine.cursor.stages == model.stages
    assert (card.host_reads, card.uploads) == (1, 0)
    assert card.launches == 1 + 20 * model.cost(layout).launches < 20 * model.stages / 5


def test_a_rules_table_is_uploaded_once(card):
    engine = follow(CudaEngine(*prepare(study(20))), Plan(RKF45, pi_rule(RKF45), 2))
    card.uploads = 0
    follow(engine, Plan(RKF45, pi_rule(RKF45), 2))
    assert card.uploads == 0


def test_frequent_stops_waste_few_launches(card):
    engine = CudaEngine(*prepare(study(32, t_end=0.1)))
    _, log = run(engine, RKF45, stops=np.linspace(0, 0.1, 21).tolist())
    assert card.launches < 1.5 * 2 * len(log)


@pytest.mark.parametrize("method", [RKC3, RKF45], ids=["rkc3", "rkf45"])
def test_tiles_are_chosen_where_they_save_traffic_or_launches(method):
    for case in (study(512), study(4096), tangle(1000), two_passes(512, 512)):
        assert cost_model(case, method).choose("auto").depth > 2
    cube = {"diffusion": 1, "reaction": "u", "initial": 0, "boundary": "periodic"}
    problem = Problem({"t_end": 1, "grid": grid_table([199] * 3), "fields": {"u": cube}})
    assert cost_model(problem, method).choose("auto").name == "staged"


def test_a_pair_too_long_for_any_tile_runs_staged(card):
    count = 40  # Euler steps across the whole step, and then the trapezoidal rule
    rows, zeros = [[f"1/{count}"] * i for i in range(count + 1)], [0] * (count - 1)
    long_pair = Tableau("long", rows, ["1/2", *zeros, "1/2"], [1, *zeros, 0])
    compare(one_field("-u", 1.0, t_end=1e-3), long_pair, "auto")
    with pytest.raises(InputError, match="no 'tiled' kernel"):
        CudaEngine(*prepare(one_field("u", 1.0)), variant="tiled").use(long_pair)


@pytest.mark.parametrize(("method", "copies"), [(RKC3, 9), (TSIT5, 11)], ids=["rkc3", "tsit5"])
def test_stepping_holds_the_stated_copies_of_the_state(card, method, copies):
    grid, y0, goal = prepare(Problem.load("travelling-front").replace(grid=64))
    CudaEngine(grid, y0, goal, variant="staged").use(method)  # so that compiling is not measured
    tracemalloc.start()
    CudaEngine(grid, y0, goal, variant="staged").use(method)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert copies < peak / y0.nbytes < copies + 0.5  # the rest is the log, and source text
