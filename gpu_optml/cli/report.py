"""What the command line prints."""

from typing import Any

from ..core.errors import InputError, IntegrationError
from ..equations.presets import preset_names, preset_text


def describe_run(run: dict[str, Any]) -> str:
    fields, *cells = run["shape"]
    grid = " x ".join(map(str, reversed(cells)))
    methods = ", ".join(sorted(run["methods"], key=lambda name: name != run["method"]))
    ranks = f", {run['ranks']} ranks" * (run["ranks"] > 1)
    cause = ", where stop_when holds" * (run["ended_by"] == "stop_when")
    lines = [
        f"{run['problem']}: reached t = {run['t']:.9g}{cause}",
        f"  grid     {grid} cells, {fields} field{'s' * (fields > 1)}, {run['dtype']}",
        f"  control  {methods}, {run['controller']}, rtol {run['rtol']:g}, atol {run['atol']:g}",
        f"  steps    {run['accepted']:,} accepted, {run['rejected']:,} rejected, "
        f"{run['rhs_evals']:,} evaluations",
        f"  machine  {run['backend']}, {run['engine']} engine, {run['device']}{ranks}",
        *[f"  no GPU   {run['why_cpu']}"] * bool(run["why_cpu"]),
        f"  time     {run['solve_seconds']:.3g} s solving, {run['setup_seconds']:.3g} s setting up",
    ]
    return "\n".join(lines + [f"  wrote    {path}" for path in run["files"].values()])


def describe_presets() -> str:
    """Each with the comment that opens its file."""
    width = max(map(len, preset_names()))
    return "\n".join(
        f"{name:{width}}  {preset_text(name).splitlines()[0].lstrip('# ')}"
        for name in preset_names()
    )


def describe_error(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename:
        text = f"cannot write {error.filename}: {error.strerror}"
    elif isinstance(error, MemoryError):
        text = f"out of memory ({error}): use a smaller grid, float32, or more nodes with MPI"
    elif isinstance(error, InputError | IntegrationError | KeyboardInterrupt | OSError):
        text = str(error) or "interrupted"
    else:
        text = f"{type(error).__name__}: {error} (`python -X dev -m gpu_optml` shows where)"
    return "\n  ".join([text, *getattr(error, "__notes__", ())])
