"""Times each feature of reaction-diffusion runs on the CPU, and the fused engine's scaling.

    python -m bench.features [SECTION ...]

Sections:
  features  each feature, small and large, from Python and through the command line
  scaling   cell evaluations a second at 250² and 2000², and one thread against two at 512²
  memory    copies of the state that a run holds
  family    the set-up of 36 grains against that of one field, each with an empty cache
"""

import argparse
import math
import tempfile
import tomllib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import gpu_optml
from gpu_optml.equations.presets import preset_text

from .processes import command_line, peak_bytes, print_table, run_sections, study_span

#: Values in the state, and the run's length in steps at the stability limit.
SIZES = {"small": (2**12, 2000), "large": (2**20, 600)}
_CHEBYSHEV_SPAN = 50  # times a pair's, which takes about as many evaluations


@dataclass(frozen=True)
class Feature:
    """An Allen-Cahn problem on the unit cube, with one thing changed."""

    dimensions: int = 2
    fields: int = 1
    boundary: str = '"periodic"'
    options: dict[str, Any] = field(default_factory=dict)
    #: Bytes of snapshots to write, in 2000 snapshots at most.
    output: int = 0

    def text(self, values: int, steps: int, rate: int = 10) -> str:
        axes = "xyz"[: self.dimensions]
        cells = round((values / self.fields) ** (1 / len(axes)))
        lines = [f"t_end = {steps * 3 / (4 * len(axes) * cells**2)}", "[grid]"]
        lines += [f"{axis} = {{ from = 0, to = 1, cells = {cells} }}" for axis in axes]
        for i in range(self.fields):
            lines += [
                f"[fields.u{i}]",
                f"diffusion = {1 / (1 + i)}",
                f'reaction = "{rate} * (u{(i + 1) % self.fields} - u{i}^3)"',
                f'initial = "0.5 + 0.4 * {" * ".join(f"abs(sin(2*pi*{axis}))" for axis in axes)}"',
                f"boundary = {self.boundary}",
            ]
        return "\n".join(lines)


FEATURES = {
    "2-D, periodic": Feature(),
    "1-D": Feature(dimensions=1),
    "3-D": Feature(dimensions=3),
    "three fields": Feature(fields=3),
    "value walls": Feature(boundary="{ value = 0.5 }"),
    "gradient walls": Feature(boundary="{ gradient = 0 }"),
    "walls that vary": Feature(boundary='{ value = "0.5 + t * sin(x + y)" }'),
    "float32": Feature(options={"dtype": "float32"}),
    "many snapshots": Feature(output=2**28),
}


def _rate(run: dict[str, Any]) -> float:
    """In 10⁹ evaluations of one field in one cell, a second."""
    return run["rhs_evals"] * math.prod(run["shape"]) / run["solve_seconds"] / 1e9


def _fastest(repeats: int, *problem: Any, **options: Any) -> dict[str, Any]:
    runs = (gpu_optml.solve(*problem, backend="numpy", **options) for _ in range(repeats))
    return min((run.summary() for run in runs), key=lambda run: run["solve_seconds"])


def features(folder: Path, names: list[str], shrink: int) -> None:
    rows = []
    for name in names:
        for size, (values, steps) in SIZES.items():
            feature, path = FEATURES[name], folder / "feature.toml"
            path.write_text(feature.text(values // shrink, steps // shrink + 1))
            options = dict(feature.options)
            if feature.output:
                count = min(feature.output // (8 * values), 2000) // shrink + 1
                options.update(out=folder / "feature.nc", snapshots=count)
            run, shell = _fastest(2, path, **options), command_line(path, **options)
            shape = " × ".join(map(str, run["shape"]))
            inside = run["solve_seconds"], run["training_seconds"], run["output_seconds"]
            outside = shell["solve_seconds"], shell["wall_seconds"]
            rows.append((name, size, shape, run["rhs_evals"], _rate(run), *inside, *outside))
    heads = "Feature, Size, State, Evaluations, G cell evaluations/s, Python: solve, of it training"
    heads += ", output, Command line: solve, whole process"
    print_table("Features, at the default settings (seconds)", heads.split(", "), rows)


def scaling(shrink: int) -> None:
    @cache
    def rate(method: str, grid: int, steps: int, threads: int | None) -> float:
        grid //= shrink
        steps *= _CHEBYSHEV_SPAN if method == "rkc3" else 1
        options = {"controller": "pi", "method": method, "threads": threads}
        return _rate(_fastest(3, grid=grid, t_end=study_span(grid, steps / shrink), **options))

    rows = []
    for method in ("rkf45", "bs3", "rkc3"):
        for name, first, second in (
            ("2000² against 250²", (250, 5000, None), (2000, 300, None)),
            ("two threads against one, 512²", (512, 1500, 1), (512, 1500, 2)),
        ):
            base, other = rate(method, *first), rate(method, *second)
            rows.append((f"{method}, {name}", other, base, other / base))
    cells = 128 // shrink
    steps = 300 * _CHEBYSHEV_SPAN // shrink
    cube = Feature(dimensions=3, boundary="{ gradient = 0 }").text(cells**3, steps)
    in_3d = _rate(_fastest(2, tomllib.loads(cube), controller="pi", method="rkc3"))
    base = rate("rkc3", 250, 5000, None)
    rows.append(("rkc3, 128³ against 250²", in_3d, base, in_3d / base))
    title = "G cell evaluations a second: Allen-Cahn with pi, best of three"
    print_table(title, ["Comparison", "First", "Second", "Ratio"], rows)


def memory(folder: Path, shrink: int) -> None:
    rows, grid = [], 2000 // shrink
    files = {"out": folder / "u.nc", "snapshots": 3, "checkpoint": folder / "run.ckpt"}
    cases = {"default": {}, "snapshots and checkpoints": files, "pi": {"controller": "pi"}}
    cases |= {method: {"method": method} for method in ("rkc3", "exponential")}
    for name, options in cases.items():
        peak = peak_bytes("allen-cahn", grid=grid, t_end=study_span(grid, 150), **options)
        rows.append((name, peak / 1e6, peak / (8 * grid**2)))
    cells = 160 // shrink
    (path := folder / "cube.toml").write_text(Feature(dimensions=3).text(cells**3, 20))
    peak = peak_bytes(path, controller="pi")
    rows.append((f"pi, {cells}³", peak / 1e6, peak / (8 * cells**3)))
    title = f"Peak allocations at {grid}², by tracemalloc"
    print_table(title, ["Run", "MB", "Copies of the state"], rows)


def family(folder: Path, shrink: int) -> None:
    grains = preset_text("grain-growth")
    single = grains.replace("count = 36\n", "").replace("sum(eta^2)", "eta^2")
    seconds = {}
    for name, text in (("one field", single), ("36 grains", grains)):
        (path := folder / "grains.toml").write_text(text, encoding="utf-8")
        caches = (
            {"GPU_OPTML_CACHE": tempfile.mkdtemp(dir=folder)} for _ in range(3 // shrink or 1)
        )
        # Under `auto`, only one of the two would go on to compile a second method.
        options = {"grid": 128 // shrink, "t_end": 20, "method": "rkc3", "controller": "pi"}
        runs = (command_line(path, env=env, **options) for env in caches)
        seconds[name] = min(run["setup_seconds"] for run in runs)
    rows = [(name, time, time / seconds["one field"]) for name, time in seconds.items()]
    title = "Set-up with an empty cache, best of three (seconds)"
    print_table(title, ["Problem", "setup_seconds", "Ratio"], rows)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m bench.features",
        description=__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="default: all")
    parser.add_argument("--features", nargs="+", choices=FEATURES, default=list(FEATURES))
    parser.add_argument("--shrink", type=int, default=1, help="divide sizes, to try the script")
    given = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sections = {
            "features": lambda: features(folder, given.features, given.shrink),
            "scaling": lambda: scaling(given.shrink),
            "memory": lambda: memory(folder, given.shrink),
            "family": lambda: family(folder, given.shrink),
        }
        run_sections(parser, given.sections, sections)


if __name__ == "__main__":
    main()
