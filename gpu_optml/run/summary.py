"""Sums a run up: for its caller, and for the attributes of its output."""

from typing import Any

from .job import Job
from .ledger import Ledger
from .result import Summary
from .setup import Placement


def summarise(
    job: Job,
    placement: Placement,
    ledger: Ledger,
    ranks: int,
    setup_seconds: float,
    ended_by: str | None,
) -> Summary:
    """It names no files. The engine's first-use work is added to `setup_seconds`."""
    engine, description, seconds = placement.engine, job.problem.description, ledger.seconds
    return Summary(
        problem=job.name,
        shape=description.shape,
        t=engine.cursor.t,
        ended_by=ended_by,
        rtol=description.rtol,
        atol=description.atol,
        accepted=engine.cursor.accepted,
        rejected=engine.cursor.rejected,
        rhs_evals=engine.cursor.evaluations,
        solve_seconds=seconds["solve"],
        training_seconds=seconds["training"],
        setup_seconds=setup_seconds + engine.setup_seconds,
        output_seconds=seconds["output"],
        backend=placement.backend.name,
        device=engine.device_name,
        why_cpu=placement.backend.why_cpu,
        engine=engine.name,
        dtype=job.options.dtype,
        method=ledger.method,
        methods=dict(ledger.attempts),
        controller=job.options.control.controller,
        ranks=ranks,
        files={},
    )


def output_settings(job: Job, summary: Summary) -> dict[str, Any]:
    """Nothing here depends on the clock, or on a resume."""
    control = job.options.control
    names = "problem ended_by rtol atol accepted rejected rhs_evals backend engine dtype method"
    model = control.model if isinstance(control.model, str) else type(control.model).__name__
    return {
        **vars(control),
        **{name: getattr(summary, name) for name in names.split()},
        "model": model,
        "threshold": control.trust_above,
        "t_end": job.problem.description.t_end,
        "definition": job.definition,
    }
