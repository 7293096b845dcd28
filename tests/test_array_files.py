"""Images, NetCDF files and DataArrays as initial states, defined names and masks."""

import numpy as np
import pytest
import xarray
from PIL import Image
from run_support import PLAIN

from gpu_optml import InputError, Problem, solve
from gpu_optml.discrete.grid import Grid
from gpu_optml.discrete.initial import initial_state

#: Indexed [y, x], so a picture of it has the last row at its top.
LEVELS = np.array([[0, 51, 102], [153, 204, 255]], np.uint8)
VALUES, PICTURE = LEVELS / 255, Image.fromarray(LEVELS[::-1])
AXES = {"x": {"from": 0, "to": 3, "cells": 3}, "y": {"from": 0, "to": 2, "cells": 2}}


def table(initial, **field):
    return {"t_end": 1, "grid": AXES, "fields": {"u": {"rate": "-u", "initial": initial, **field}}}


def start_of(problem):
    return initial_state(Grid(Problem(problem).description))


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        *((mode, "a.png") for mode in ("L", "LA", "P", "RGB", "RGBA")),
        *(("RGB", name) for name in ("a.BMP", "a.gif", "a.tiff")),
        ("CMYK", "a.tif"),
    ],
)
def test_an_image_goes_from_black_to_white_the_right_way_up(mode, name):
    PICTURE.convert(mode).save(name)
    np.testing.assert_allclose(start_of(table({"file": name, "range": [2, -1]}))[0], 2 - 3 * VALUES)


@pytest.mark.parametrize(
    ("dtype", "name"), [("<u2", "a.png"), ("<u2", "a.tif"), (">u2", "a.tif"), ("<u2", "a.pgm")]
)
def test_a_16_bit_image_keeps_all_its_levels(dtype, name):
    levels = np.array([[0, 1, 300], [40_001, 65_534, 65_535]], dtype)
    Image.fromarray(levels[::-1]).save(name)
    np.testing.assert_array_equal(start_of(table({"file": name}))[0], levels / 65_535)


def test_what_is_transparent_is_white_and_a_photograph_is_turned_upright():
    Image.merge("LA", [Image.new("L", PICTURE.size), PICTURE]).save("ink.png")
    np.testing.assert_allclose(start_of(table({"file": "ink.png"}))[0], 1 - VALUES)
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown turned clockwise
    PICTURE.transpose(Image.Transpose.ROTATE_90).save("turned.png", exif=exif)
    np.testing.assert_array_equal(start_of(table({"file": "turned.png"}))[0], VALUES)


def test_the_pages_of_a_tiff_lie_along_z():
    PICTURE.save("stack.tif", save_all=True, append_images=[Image.new("L", PICTURE.size)])
    grid = AXES | {"z": {"from": 0, "to": 1, "cells": 2}}
    state = start_of(table({"file": "stack.tif"}) | {"grid": grid})
    np.testing.assert_array_equal(state[0], [VALUES, 0 * VALUES])


def test_an_image_serves_as_a_defined_name_and_as_a_mask():
    PICTURE.save("a.png")
    keys = {"define": {"k": {"file": "a.png"}}, "grid": AXES | {"mask": {"file": "a.png"}}}
    result = solve(table(0, rate="k") | keys, **PLAIN, engine="array")
    np.testing.assert_allclose(result.state, np.where(VALUES, VALUES, np.nan))


def test_a_runs_own_netcdf_file_starts_a_new_one_with_its_family_and_its_mask():
    grid = {"grid": AXES | {"mask": "x + y > 1.5"}}
    first = solve(table("i*x + y", count=2) | grid, **PLAIN, engine="array", out="run.nc")
    again = table({"file": "run.nc"}, count=2) | grid
    np.testing.assert_array_equal(start_of(again), np.nan_to_num(first.state))
    for initial in ({"file": "run.nc", "variable": "u2"}, xarray.load_dataset("run.nc").u2):
        np.testing.assert_array_equal(start_of(table(initial) | grid)[0], start_of(again)[1])
    with pytest.raises(InputError, match="an input of the run"):
        solve(again, **PLAIN, out="run.nc")


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_dimensions_are_told_by_their_names_and_coordinates(kind):
    days = np.array(["2020-01-01", "2020-01-02"], "datetime64[ns]")
    array = xarray.DataArray([0 * VALUES, VALUES], {"time": days, "y": [0, 1], "x": [0, 1, 2]})
    array = array.sortby("y", ascending=False).transpose("x", "time", "y")
    packed = {"u": {"dtype": "int16", "scale_factor": 0.2, "_FillValue": -1}}
    array.to_dataset(name="u").to_netcdf("a.nc", format=kind, encoding=packed)
    for initial in (array, {"file": "a.nc"}):
        np.testing.assert_allclose(start_of(table(initial))[0], VALUES)


@pytest.mark.parametrize(
    ("initial", "message"),
    [
        ({"file": "wide.png"}, r"wide\.png has the shape \(2, 5\), but the grid needs \(2, 3\)"),
        ({"file": "a.nc", "variable": "v"}, r"has the shape \(4,\), but the grid needs \(2, 3\)"),
        ({"file": "a.nc"}, "has no variable 'u'"),
        ({"file": "text.nc"}, "is not a whole NetCDF file"),
        ({"file": "text.png"}, "cannot be read as an image"),
        ({"file": "chalk.png"}, "white on a transparent ground"),
        ({"file": "floats.tif"}, "values pass 0 to 1"),
        ({"file": "none.png"}, "cannot read .*No such file"),
        ({"file": "a.nc", "range": [0, 2]}, "range: this is for image files"),
        ({"file": "wide.png", "range": 2}, "the values of black and of white"),
        ("wide.png", "write a file as"),
    ],
)
def test_a_file_that_does_not_fit_gets_a_message_with_the_cause(initial, message, tmp_path):
    Image.new("L", (5, 2)).save("wide.png")
    Image.new("F", (3, 2), 7.5).save("floats.tif")
    Image.merge("LA", [Image.new("L", PICTURE.size, 255), PICTURE]).save("chalk.png")
    xarray.Dataset({"v": ("x", np.zeros(4))}).to_netcdf("a.nc")
    for name in ("text.nc", "text.png"):
        (tmp_path / name).write_text("1 2 3")
    with pytest.raises(InputError, match=f"fields.u.initial.*{message}"):
        start_of(table(initial))
