"""Draws the pictures. It leaves pyplot, and so the caller's figures and backend, alone."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure, SubFigure
from matplotlib.image import AxesImage
from PIL import Image

from .files import Target
from .plot_data import PlotData, is_logarithmic, panels

Columns = dict[str, np.ndarray]

_DPI = 100
_MOST_MONITORS, _MONITORS_IN_A_ROW = 9, 3
_COLOURS = colormaps["viridis"].with_extremes(bad="0.8")  # grey outside the mask
#: With no date, and no random names in SVG, a resumed run draws the same bytes.
_UNDATED: dict[str, dict[str, None]] = {
    "png": {},
    "svg": {"Date": None},
    "pdf": {"CreationDate": None},
}


def save_plot(target: Target, data: PlotData, monitors: Columns, settings: dict[str, Any]) -> None:
    figure, kind = draw_plot(data, monitors, settings), target.path.suffix[1:]
    with target.replacing() as draft, rc_context({"svg.hashsalt": "gpu-optml"}):
        figure.savefig(draft, format=kind, metadata=_UNDATED[kind])


def draw_plot(data: PlotData, monitors: Columns, settings: dict[str, Any]) -> Figure:
    """The variables at some frames, above the monitors, the step sizes and the model's accuracy.

    The last two are left out if `data` has no steps.
    """
    names = [name for name in monitors if name != "t"][:_MOST_MONITORS]
    rows = [names[i : i + _MONITORS_IN_A_ROW] for i in range(0, len(names), _MONITORS_IN_A_ROW)]
    has_steps = len(data.series["accepted"].rows) > 0
    height, charts = len(_names(data)) * (0.75 + 1.75 * _aspect(data)), len(rows) + has_steps
    figure = Figure((11, height + (0.3 + 2.9 * charts)), _DPI, layout="constrained")
    places = figure.add_gridspec(1 + charts, height_ratios=[height, *[2.9] * charts])
    above, *below = (figure.add_subfigure(places[i]) for i in range(1 + charts))
    title = (
        "{problem}: {method}, {controller} controller, {accepted:,} accepted, {rejected:,} rejected"
    )
    figure.suptitle(title.format(**settings) + _plane(data), parse_math=False)
    (_draw_curves if len(data.layout.axes) == 1 else _draw_images)(above, data, panels(data.times))
    for row, place in zip(rows, below, strict=False):
        for name, axes in zip(row, place.subplots(1, len(row), squeeze=False)[0], strict=True):
            _draw_monitor(axes, monitors, name, data)
    if has_steps and data.plot is None:  # a result's log tells nothing of the model
        _draw_steps(below[-1].subplots(), data)
    elif has_steps:
        steps, accuracy = below[-1].subplots(1, 2, width_ratios=[2, 1])
        _draw_steps(steps, data)
        _draw_accuracy(accuracy, data)
    return figure


def save_animation(target: Target, data: PlotData, settings: dict[str, Any]) -> None:
    first, *others = _movie(data, settings["problem"])
    with target.replacing() as draft:
        first.save(draft, "GIF", save_all=True, append_images=others, duration=80, loop=0)


def _movie(data: PlotData, problem: str) -> Iterator[Image.Image]:
    names = _names(data)
    size = (4.2 * len(names), 1.1 + 2.6 * _aspect(data))
    figure = Figure(size, _DPI, layout="constrained")
    canvas = FigureCanvasAgg(figure)
    artists: list[Any] = []
    for i, axes in enumerate(figure.subplots(1, len(names), squeeze=False)[0]):
        limits = _limits(data, i)
        if len(data.layout.axes) == 1:
            axes.update_datalim([(data.coordinates["x"][0], limit) for limit in limits])
            artists += axes.plot(data.coordinates["x"], data.frames[0][i], color=_COLOURS(0.3))
            axes.set(xlabel="x", ylabel=names[i])
        else:
            artists.append(_image(axes, data, data.frames[0][i], limits))
            axes.set(xlabel="x", ylabel="y")
            figure.colorbar(artists[-1], label=names[i])
    title = figure.suptitle(problem, parse_math=False, animated=True)
    for artist in artists:
        artist.set_animated(True)
    canvas.draw()  # the axes and the colour bars, once
    background = canvas.copy_from_bbox(figure.bbox)
    palette = _palette()
    for t, frame in zip(data.times, data.frames, strict=True):
        canvas.restore_region(background)
        title.set_text(f"{problem}, t = {t:.4g}{_plane(data)}")
        figure.draw_artist(title)
        for artist, values in zip(artists, frame, strict=False):
            (artist.set_data if values.ndim == 2 else artist.set_ydata)(values)
            figure.draw_artist(artist)
        picture = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        yield picture.quantize(palette=palette, dither=Image.Dither.NONE)


def _palette() -> Image.Image:
    """The colour map and some greys. With one palette for all frames, nothing flickers."""
    greys = np.linspace(0, 255, 16).repeat(3).astype(np.uint8)
    colours = _COLOURS(np.linspace(0, 1, 128), bytes=True)[:, :3]
    palette = Image.new("P", (1, 1))
    palette.putpalette(greys.tobytes() + colours.tobytes())
    return palette


def _draw_curves(figure: SubFigure, data: PlotData, shown: np.ndarray) -> None:
    names, x = _names(data), data.coordinates["x"]
    colours = _COLOURS(np.linspace(0, 0.9, len(shown)))
    rows = figure.subplots(len(names), 1, sharex=True, squeeze=False)[:, 0]
    for i, axes in enumerate(rows):
        for k, colour in zip(shown, colours, strict=True):
            axes.plot(x, data.frames[k][i], color=colour, label=f"t = {data.times[k]:.4g}")
        axes.set_ylabel(names[i])
    rows[0].legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    rows[-1].set_xlabel("x")


def _draw_images(figure: SubFigure, data: PlotData, shown: np.ndarray) -> None:
    names = _names(data)
    rows = figure.subplots(len(names), len(shown), sharex=True, sharey=True, squeeze=False)
    for i, row in enumerate(rows):
        for k, axes in zip(shown, row, strict=True):
            image = _image(axes, data, data.frames[k][i], _limits(data, i))
            axes.set(title=f"t = {data.times[k]:.4g}" if i == 0 else None, xlabel="x", ylabel="y")
            axes.label_outer()
        figure.colorbar(image, ax=row, label=names[i], pad=0.015, shrink=0.9)


def _draw_monitor(axes: Axes, monitors: Columns, name: str, data: PlotData) -> None:
    t, values = monitors["t"], monitors[name]
    axes.plot(t, values, linewidth=1.5)
    axes.set(xlabel="t", ylabel=name)
    axes.ticklabel_format(axis="y", useOffset=False)
    finite, rtol = values[np.isfinite(values)], data.layout.description.rtol
    if finite.size and np.ptp(finite) < (unresolved := rtol * abs(finite).max()):
        # Or else the rounding of what is conserved would fill the panel.
        axes.set_ylim(finite.min() - unresolved, finite.max() + unresolved)
    _scale_time(axes, data)


def _scale_time(axes: Axes, data: PlotData) -> None:
    if is_logarithmic(data.times):
        axes.set_xscale("log")
        axes.set_xlim(data.times[0] or data.times[1] / 10, data.times[-1])


def _draw_steps(axes: Axes, data: PlotData) -> None:
    accepted, rejected = (data.series[name].rows.T for name in ("accepted", "rejected"))
    size = 4 if accepted.shape[1] < 500 else 1.5
    axes.plot(*accepted, ".", markersize=size, label="accepted", rasterized=True)
    axes.plot(*rejected, "x", color="tab:red", markersize=5, label="rejected", rasterized=True)
    axes.set(xlabel="t", ylabel="step size", yscale="log")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderpad=0)
    _scale_time(axes, data)


def _draw_accuracy(axes: Axes, data: PlotData) -> None:
    points = data.series["accuracy"].rows
    axes.plot(*points.T, ".-", markersize=3, linewidth=1)
    axes.set(xlabel="t", ylabel="validation accuracy", ylim=(-0.03, 1.03))
    axes.set_xlim(data.times[0], data.times[-1])
    _scale_time(axes, data)
    if not len(points):
        axes.text(0.5, 0.5, "no model was used", ha="center", transform=axes.transAxes)


def _image(
    axes: Axes, data: PlotData, values: np.ndarray, limits: tuple[float, float]
) -> AxesImage:
    x, y, *_ = data.layout.description.axes
    return axes.imshow(
        values,
        cmap=_COLOURS,
        origin="lower",
        extent=(x.low, x.high, y.low, y.high),
        aspect=_aspect(data) * (x.high - x.low) / (y.high - y.low),
        vmin=limits[0],
        vmax=limits[1],
    )


def _aspect(data: PlotData) -> float:
    """A panel's height over its width: the domain's, unless that would leave only a sliver."""
    x, *others = data.layout.description.axes
    if not others:
        return 0.8
    return min(max((others[0].high - others[0].low) / (x.high - x.low), 0.25), 2.0)


def _limits(data: PlotData, field: int) -> tuple[float, float]:
    finite = (frame[field][np.isfinite(frame[field])] for frame in data.frames)
    ends = [end for values in finite if values.size for end in (values.min(), values.max())]
    return min(ends, default=0.0), max(ends, default=1.0)


def _names(data: PlotData) -> list[str]:
    return list(data.shown)


def _plane(data: PlotData) -> str:
    z = data.coordinates.get("z")
    return "" if z is None else f" (at z = {z[0]:.4g})"
