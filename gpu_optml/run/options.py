"""What a user may ask of a run. Light to import, for the command line's sake."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from ..control.settings import ControlSettings
from ..core.errors import InputError, suggestion
from ..equations.paths import pinned_path

DEFAULT_PROBLEM = "allen-cahn"
CHOICES = {
    "backend": ("auto", "numpy", "cupy", "torch"),
    "engine": ("auto", "fused", "array"),
    "dtype": ("float64", "float32"),
}
#: Each option that names a file to write, and the endings it takes; none means any.
FILES = {
    "out": (".npy", ".nc"),
    "plot": (".png", ".svg", ".pdf"),
    "animation": (".gif",),
    "steps": (),
    "monitors": (),
    "checkpoint": (),
}
#: The options that change the problem itself: the arguments of `Problem.replace`.
OVERRIDES = (
    *("grid", "t_end", "rtol", "atol", "parameters"),
    *("t_start", "max_step", "times", "stop_when", "save"),
)
MOST_SNAPSHOTS = 1_000_000
_LARGEST = {"threads": 1024, "snapshots": MOST_SNAPSHOTS}


@dataclass(frozen=True)
class Options:
    backend: str = "auto"
    engine: str = "auto"
    dtype: str = "float64"
    threads: int | None = None
    control: ControlSettings = field(default_factory=ControlSettings)

    snapshots: int | None = None
    out: Path | None = None
    plot: Path | None = None
    animation: Path | None = None
    steps: Path | None = None
    monitors: Path | None = None
    checkpoint: Path | None = None
    checkpoint_every: float = 300.0

    #: Whether the result holds the snapshots, if they go to no NetCDF file.
    keep_snapshots: bool = True
    log: bool = False
    progress: bool = False
    #: Given the time and the fields at each snapshot. A true result ends the run.
    callback: Callable[[float, dict[str, Any]], object] | None = None

    def __post_init__(self) -> None:
        for name, known in CHOICES.items():
            if (value := getattr(self, name)) not in known:
                raise InputError(f"unknown {name} {value!r}: {suggestion(value, known)}")
        for name, most in _LARGEST.items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Integral) and 1 <= int(value) <= most):
                raise InputError(f"{name} must be a whole number from 1 to {most}, not {value!r}")
        every = self.checkpoint_every
        if not isinstance(every, Real) or not 0 <= every < math.inf:
            raise InputError(f"checkpoint_every must be 0 or more seconds, not {every!r}")
        if self.callback is not None and not callable(self.callback):
            raise InputError(f"callback must be a function f(t, fields), not {self.callback!r}")
        if self.backend == "torch" and self.engine == "fused":
            raise InputError("the torch backend has no fused engine: use numpy or cupy for that")
        if self.checkpoint and not isinstance(self.control.model, str):
            raise InputError("a checkpoint holds no code, so it needs one of the named models")

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> "Options":
        """From flat keywords, among which None means the default."""
        control = [f.name for f in fields(ControlSettings)]
        own = [f.name for f in fields(cls) if f.name != "control"]
        for name in keywords.keys() - {*control, *own}:
            hint = suggestion(name, [*OVERRIDES, *own, *control])
            raise InputError(f"unknown option {name!r}: {hint}")
        given = {name: value for name, value in keywords.items() if value is not None}
        for name in given.keys() & FILES.keys():
            given[name] = _file(name, given[name])
        if "dtype" in given:  # "float32", numpy.float32 and torch.float32 all name the same
            dtype = given["dtype"]
            given["dtype"] = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
        settings = ControlSettings(**{name: given.pop(name) for name in control if name in given})
        return cls(control=settings, **given)

    def keywords(self) -> dict[str, Any]:
        flat = {**vars(self), **vars(self.control)}
        del flat["control"]
        return flat

    @property
    def files(self) -> dict[str, Path]:
        return {name: path for name in FILES if (path := getattr(self, name))}

    @property
    def writes_netcdf(self) -> bool:
        return self.out is not None and self.out.suffix == ".nc"

    @property
    def intervals(self) -> int:
        """Between evenly spaced snapshots; 0 if nothing wants any."""
        is_watched = self.animation or self.callback is not None
        wanted = 50 if is_watched else 4 if self.plot else int(self.writes_netcdf)
        return int(self.snapshots or wanted)


def _file(name: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise InputError(f"{name} must be a file's path, not {value!r}")
    path = pinned_path(value)
    if FILES[name] and path.suffix not in FILES[name]:
        raise InputError(f"{name} must end in {' or '.join(FILES[name])}, not {path.name!r}")
    return path
