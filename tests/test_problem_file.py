import json
import re
import tomllib

import numpy as np
import pytest

from gpu_optml import InputError, Problem, solve_ivp
from gpu_optml.discrete.grid import Grid
from gpu_optml.discrete.initial import initial_state
from gpu_optml.discrete.lowering import lower
from gpu_optml.discrete.on_arrays import ArrayProgram
from gpu_optml.equations.description import Axis

TEXT = """\
t_end = 2.0
[grid]
x = { from = 0, to = 1, cells = 8 }
y = { from = 0, to = 0.5, cells = 4 }
[parameters]
eps = 0.04
[fields.u]
diffusion = 1.0
reaction = "(u - u**3) / eps**2"
initial = "tanh((0.25 - y) / eps)"
boundary = { x = "periodic", y_low = { value = 1 }, y_high = { gradient = "0.1 * sin(t)" } }
"""


def changed(changes):
    """The table of TEXT with some dotted keys set, or removed where the value is None."""
    table = tomllib.loads(TEXT)
    for key, value in changes.items():
        *parents, last = key.split(".")
        inner = table
        for parent in parents:
            inner = inner[parent]
        inner[last] = value
        if value is None:
            del inner[last]
    return table


def slope(problem, t=0.3):
    grid = Grid(problem.description)
    y = initial_state(grid)
    return ArrayProgram(grid, y).rhs()(t, y)


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_gives_the_equation_that_it_states(tmp_path, mark, newline):
    path = tmp_path / "front.toml"
    path.write_text(mark + TEXT, encoding="utf-8", newline=newline)
    problem = Problem.load(path)
    u = np.tanh((0.25 - (np.arange(4) + 0.5) / 8) / 0.04)
    padded = np.array([2 - u[0], *u, u[-1] + 0.1 * np.sin(0.3) / 8])
    expected = 64 * np.diff(padded, 2) + (u - u**3) / 0.04**2
    assert problem.name == "front"
    np.testing.assert_allclose(slope(problem)[0], np.tile(expected[:, None], 8))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("tend", 1, "tend: unknown key: did you mean 't_end'"),
        ("t_end", None, "t_end: missing"),
        ("t_end", 0, "t_end: must be above 0"),
        ("t_end", float("inf"), "t_end: must be a finite number"),
        pytest.param("t_end", 10**5000, "t_end: must be a finite number", id="huge"),
        ("t_end", True, "t_end: must be a number"),
        ("t_end", "2*t", "t_end: 't' cannot be used here"),
        ("rtol", 1, "rtol: must be below 1"),
        ("atol", -1e-6, "atol: must be above 0"),
        ("parameters.rtol", 1e-9, "parameters.rtol: this is a setting: move it to the top"),
        ("grid", 128, "grid: must be a table"),
        ("grid.x", None, "grid.x: missing"),
        ("grid.x.cell", 3, "grid.x.cell: unknown key: did you mean 'cells'"),
        ("grid.x.cells", 0, "grid.x.cells: must be a whole number"),
        ("grid.x.cells", 2.5, "grid.x.cells: must be a whole number"),
        ("grid.x.cells", 2**40, "grid.x.cells: must be a whole number"),
        ("grid.x.points", 8, "grid.x: give either cells or points"),
        ("grid.x", {"from": 0, "to": 1, "points": 1}, "grid.x.points: must be a whole number"),
        ("grid.x.to", -1, "grid.x.to: must be above from"),
        ("grid.x.to", 1e-200, "grid.x: float64 cannot resolve"),
        ("grid.y", None, "boundary.y_low: the grid has no y axis"),
        ("parameters.eps", 0, "u.reaction: is not a finite real number when eps = 0"),
        ("parameters.eps", "2*eps", "only those above it"),
        ("parameters.eps", [1, 2], "parameters.eps: must be a number"),
        ("parameters.t", 1, "parameters.t: 't' is time"),
        ("parameters.y", 1, "parameters.y: 'y' is a coordinate"),
        ("parameters.u", 1, "fields.u: 'u' is a parameter too"),
        ("fields", {}, "fields: there is no field"),
        ("fields.a/b", {"initial": 0}, "fields.'a/b': a name is"),
        ("fields._FillValue", {"initial": 0}, "NetCDF reserves"),
        ("fields.u.difusion", 1, "fields.u.difusion: unknown key: did you mean 'diffusion'"),
        ("fields.u.diffusion", None, "fields.u.diffusion: missing"),
        ("fields.u.diffusion", "-eps", "fields.u.diffusion: must be 0 or more"),
        ("fields.u.diffusion", [1, "-eps"], "fields.u.diffusion: must be 0 or more"),
        ("fields.u.reaction", "u/esp", "fields.u.reaction: unknown name 'esp'"),
        ("fields.u.reaction", "z", "the grid has no z axis"),
        ("fields.u.initial", None, "fields.u.initial: missing"),
        ("fields.u.initial", "u", "an initial state cannot use fields"),
        ("fields.u.initial", "start.npy", '{ file = "start.npy" }'),
        ("fields.u.initial", {"mean": 0}, "initial.noise: missing"),
        ("fields.u.initial", {"noise": 1, "seed": -1}, "initial.seed: must be a whole number"),
        ("fields.u.initial", {"noise": 1, "file": "a.npy"}, "either a file or noise"),
        ("fields.u.initial", np.zeros((8, 4)), "needs (4, 8), indexed [y, x]: transpose it"),
        ("fields.u.initial", np.zeros((4, 8), complex), "must hold real numbers"),
        ("fields.u.initial", np.ma.masked_equal(np.eye(4, 8), 1), "initial: the array has masked"),
        ("parameters.eps", np.ma.masked, "parameters.eps: the array has masked"),
        ("fields.u.boundary", None, 'boundary.x: missing: set it to "periodic"'),
        ("fields.u.boundary", "neumann", "boundary: must be"),
        ("fields.u.boundary.y_high", None, "boundary.y_high: missing"),
        ("fields.u.boundary.y_hi", {"value": 0}, "did you mean 'y_high'"),
        ("fields.u.boundary.y_high", "periodic", "one end alone cannot be periodic"),
        ("fields.u.boundary.x_low", {"value": 0}, "x sets both ends, so it contradicts x_low"),
        ("fields.u.boundary.value", 0, "either one condition for every side"),
        ("fields.u.boundary.y_low.gradient", 0, "y_low: give exactly one of value and gradient"),
        (
            "fields.u.boundary.y_low.value",
            "-u",
            "boundary: its value on the wall depends on itself",
        ),
    ],
)
def test_bad_input_is_told_with_the_file_the_key_and_the_mend(key, value, message):
    with pytest.raises(InputError, match=f"^mine.toml: .*{re.escape(message)}"):
        Problem(changed({key: value}), source="mine.toml")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"t_end = 2*pi", "not valid TOML.*line 1.*quotes"),
        (b"a = " + b"[" * 5000, "not valid TOML"),
        (TEXT.encode("utf-16"), "save the problem file as UTF-8"),
        (b"#" * 2**21, "at most"),
        (b"", "grid: missing"),
        (TEXT.replace("eps =", "eps\xa0=").encode(), r"line 6.*no-break space \(U\+00A0\)"),
        (TEXT.replace("\n", "\u202f\r\n").encode(), "line 1.*no-break space.*plain space"),
        (TEXT.replace("[grid]", "\u200b[grid]").encode(), "line 2.*zero width space.*delete"),
        (f"```toml\n{TEXT}```".encode(), "line 1.*Delete the lines of ```"),
    ],
    ids=range(9),
)
def test_a_file_that_cannot_be_read_is_named(tmp_path, content, message):
    (tmp_path / "bad.toml").write_bytes(content)
    with pytest.raises(InputError, match=f"bad.toml: .*{message}"):
        Problem.load(tmp_path / "bad.toml")


def test_a_no_break_space_in_an_expression_is_a_space():
    pasted = Problem(changed({"fields.u.reaction": "(u\xa0-\xa0u**3) /\u202feps**2"}))
    np.testing.assert_array_equal(slope(pasted), slope(Problem(changed({}))))


@pytest.mark.parametrize("name", ["~/start.npy", "~start.npy"])
def test_a_tilde_is_the_home_folder_wherever_a_shell_takes_it_so(name, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (folder := tmp_path / "study").mkdir()
    np.save(tmp_path / "start.npy" if "/" in name else folder / name, np.full((4, 8), 0.5))
    text = TEXT.replace('"tanh((0.25 - y) / eps)"', f'{{ file = "{name}" }}')
    (folder / "p.toml").write_text(text)
    problem = Problem.load("~/study/p.toml")
    assert (initial_state(Grid(problem.description)) == 0.5).all()


def test_a_masked_array_with_nothing_masked_is_an_array():
    values = np.ma.masked_invalid(np.eye(4, 8))  # as netCDF4 gives every variable
    problem = Problem(changed({"fields.u.initial": values}))
    assert (initial_state(Grid(problem.description)) == np.eye(4, 8)).all()
    result = solve_ivp(lambda t, y: np.ma.array(-y), (0, 1), values[0])
    assert result.y[0, -1] == pytest.approx(np.exp(-1), rel=1e-2)


HIDDEN = np.ma.masked_equal([1.0, -999.0], -999)


@pytest.mark.parametrize(
    ("fun", "y0", "culprit"),
    [
        (lambda t, y: -y, HIDDEN, "y0"),
        (lambda t, y: -y, [HIDDEN, HIDDEN], "y0"),
        (lambda t, y: HIDDEN * y, np.ones(2), "fun's result"),
        (lambda t, y: [HIDDEN, -y[1]], np.ones((2, 2)), "fun's result"),
        (lambda t, y: np.ma.masked, np.ones(1), "fun's result"),
    ],
)
def test_solve_ivp_uses_no_masked_values_either(fun, y0, culprit):
    with pytest.raises(InputError, match=f"{culprit} has masked values"):
        solve_ivp(fun, (0, 1), y0)


def test_an_unknown_problem_is_told_from_a_missing_file(tmp_path):
    with pytest.raises(InputError, match="did you mean 'gray-scott'"):
        Problem.load("grey-scott")
    with pytest.raises(InputError, match=r"none\.toml: cannot read"):
        Problem.load(tmp_path / "none.toml")


def test_numbers_may_be_expressions_that_follow_their_parameters():
    changes = {"parameters.L": "50*eps*pi", "grid.x.to": "L", "grid.x.cells": "2^3", "t_end": "1/4"}
    description = Problem(changed(changes)).replace(parameters={"eps": "1/50"}).description
    assert description.axes[0] == Axis(0, np.pi, 8)
    assert description.t_end == 0.25


def test_no_users_name_and_no_parameters_value_reaches_the_kernels():
    other = TEXT.replace("eps", "λ").replace("u - u", "I - I").replace("fields.u", "fields.I")
    other = other.replace("λ = 0.04", '"λ" = 0.5')
    first, second = (Problem(tomllib.loads(text)).description for text in (TEXT, other))
    assert lower(first) == lower(second)


def test_an_axis_that_the_grid_lacks_may_name_a_field():
    fields = {"y": {"reaction": "z", "initial": 1}, "z": {"reaction": "-y", "initial": 2}}
    problem = Problem(changed({"grid.y": None, "fields": fields}))
    assert slope(problem)[:, 0].tolist() == [2, -1]


def test_a_field_needs_a_boundary_only_while_it_diffuses():
    still = {"parameters.D": 0, "fields.u.diffusion": "D", "fields.u.boundary": None}
    problem = Problem(changed(still | {"fields.u.reaction": 3}))
    assert (slope(problem) == 3).all()
    with pytest.raises(InputError, match=r"boundary\.x: missing"):
        problem.replace(parameters={"D": 1})


def test_one_condition_may_stand_for_every_side():
    wall = {"value": "x*y + t"}
    sides = dict.fromkeys(["x_low", "x_high", "y"], wall)
    short, full = (Problem(changed({"fields.u.boundary": given})) for given in (wall, sides))
    np.testing.assert_array_equal(slope(short), slope(full))


def test_the_period_of_points_is_one_spacing_longer_than_their_span():
    field = {"diffusion": 1, "initial": "sin(2*pi*x)", "boundary": "periodic"}
    grid = {"x": {"from": 0, "to": "63/64", "points": 64}}
    expected = -((128 * np.sin(np.pi / 64)) ** 2) * np.sin(2 * np.pi * np.arange(64) / 64)
    actual = slope(Problem(changed({"grid": grid, "fields.u": field})))[0]
    np.testing.assert_allclose(actual, expected, atol=1e-10)


def test_replace_gives_a_changed_copy():
    problem = Problem(changed({}))
    other = problem.replace(
        grid=np.int64(30), t_end=1, rtol=1e-3, parameters={"eps": 2}
    ).description
    assert (other.shape, other.t_end, other.rtol, other.atol) == ((1, 15, 30), 1, 1e-3, 1e-6)
    assert other.parameters == {"eps": 2}
    assert problem.replace(grid=(3, 5)).description.shape == (1, 5, 3)
    assert problem.table == changed({})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": 0}, "grid: must be a whole number"),
        ({"grid": (1, 2, 3)}, "grid: must be one number, or 2"),
        ({"t_end": float("nan")}, "t_end: must be a finite number"),
        ({"parameters": {"epss": 1}}, "did you mean 'eps'"),
        ({"parameters": ["eps"]}, "parameters: must be a table"),
    ],
)
def test_replace_refuses_nonsense(options, message):
    with pytest.raises(InputError, match=message):
        Problem(changed({})).replace(**options)


def test_the_table_is_json_and_rebuilds_the_problem_without_its_initial_file(tmp_path):
    changes = {"parameters.eps": np.float32(0.5), "fields.u.initial": {"file": tmp_path / "a.npy"}}
    again = Problem(json.loads(json.dumps(Problem(changed(changes)).table))).description
    assert again.parameters == {"eps": 0.5}
    assert again.fields[0].initial.path == tmp_path / "a.npy"
