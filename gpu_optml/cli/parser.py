"""The command line's options. An option that is not given is None, so `solve` sets the defaults."""

import argparse
from typing import Any, NoReturn

from ..control.settings import CONTROLLER_NAMES, METHOD_NAMES, MODEL_NAMES, ControlSettings
from ..core.errors import InputError
from ..run.options import CHOICES, DEFAULT_PROBLEM, Options

_EPILOG = """\
examples:
  gpu-optml --grid 256 --plot run.png
  gpu-optml --print-preset gray-scott > mine.toml
  gpu-optml mine.toml --out run.nc --snapshots 20 --checkpoint run.ckpt
  gpu-optml --resume run.ckpt
  gpu-optml pfhub1b --monitors energy.csv --plot energy.png

exit status: 0 solved, 1 the run failed, 2 bad input, 130 Ctrl-C, 143 SIGTERM"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see --help)")


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals and value):
        raise argparse.ArgumentTypeError(f"write NAME=VALUE, not {text!r}")
    return name.strip(), value.strip()


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _times(text: str) -> list[float]:
    try:
        return [float(item) for item in _items(text)]
    except ValueError:
        raise argparse.ArgumentTypeError(f"write numbers such as 1,10,100, not {text!r}") from None


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="gpu-optml",
        usage="%(prog)s [PROBLEM] [options]",
        description="Solve a PDE on a grid with learned step control, on CPU or GPU.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=False,
    )
    defaults = vars(Options()) | vars(ControlSettings())
    group: Any = None

    def option(flag: str, meaning: str, metavar: str | None = None, **more: Any) -> None:
        default = defaults.get(flag[2:].replace("-", "_"))
        meaning += "" if default is None else f" (default: {default})"
        group.add_argument(flag, help=meaning, metavar=metavar, **more)

    def switch(*flags: str, meaning: str) -> None:
        group.add_argument(*flags, help=meaning, action="store_true")

    group = parser.add_argument_group("problem")
    option(
        "problem", f"a preset or a .toml file (default: {DEFAULT_PROBLEM})", "PROBLEM", nargs="?"
    )
    option("--grid", "cells along x; the other axes scale with it", "N", type=int)
    option("--t-start", "start time (default: 0)", "T", type=float)
    option("--t-end", "end time; with --resume, carry the run on to it", "T", type=float)
    option("--max-step", "the longest step", "H", type=float)
    option("--stop-when", 'end once this holds, such as "F < 5"', "CONDITION")
    option("--rtol", "relative tolerance", "TOL", type=float)
    option("--atol", "absolute tolerance", "TOL", type=float)
    option(
        "--set", "change a parameter; repeatable", "NAME=VALUE", type=_assignment, action="append"
    )
    switch("--list-presets", meaning="list the presets")
    option("--print-preset", "print a preset's file, to copy and edit", "NAME")

    group = parser.add_argument_group("machine")
    option("--backend", "auto takes CuPy if a GPU works", choices=CHOICES["backend"])
    option("--engine", "auto is fused, except on torch", choices=CHOICES["engine"])
    option("--dtype", "of the state", choices=CHOICES["dtype"])
    option("--threads", "of the fused CPU engine, per rank (default: by the grid)", "N", type=int)

    group = parser.add_argument_group("step control")
    option(
        "--method",
        "a Runge-Kutta pair, Chebyshev or exponential steps; auto takes the cheapest",
        choices=METHOD_NAMES,
    )
    option("--controller", "what sizes the steps", choices=CONTROLLER_NAMES)
    option("--model", "what predicts whether a step passes", choices=MODEL_NAMES)
    option("--observations", "state components that shrink's model sees", "O", type=int)
    option("--window", "predictions on which the model is validated", "W", type=int)
    option(
        "--threshold",
        "accuracy above which it is trusted (default: 0.3; shrink 0.6)",
        "P",
        type=float,
    )
    option("--shrink-factor", "on a step that it expects to fail", "F", type=float)
    option("--max-shrinks", "of one step", "M", type=int)
    option("--samples", "accepted, and rejected, samples that it trains on", "K", type=int)

    group = parser.add_argument_group("output")
    option("--out", "F.npy for the final state, F.nc for snapshots in NetCDF", "F")
    option("--snapshots", "save at N + 1 evenly spaced times", "N", type=int)
    option("--times", "save at these times, the start and the end", "T1,T2,...", type=_times)
    option(
        "--save",
        "the fields and defined names to save (default: all fields)",
        "A,B,...",
        type=_items,
    )
    option("--monitors", "the problem's monitors over time", "F.csv")
    option("--plot", "the fields, the monitors, the step sizes and the model's accuracy", "F.png")
    option("--animation", "the fields over time", "F.gif")
    option("--steps", "the log of attempts", "F.csv")
    switch("--json", meaning="print one JSON object in place of the summary")

    group = parser.add_argument_group("restart")
    option("--checkpoint", "save the run here: regularly, and on Ctrl-C or SIGTERM", "F")
    option("--checkpoint-every", "time between checkpoints", "SECONDS", type=float)
    option("--resume", "finish the run in this checkpoint", "F")

    group = parser.add_argument_group("help")
    switch("-h", "--help", meaning="show this help")
    return parser
