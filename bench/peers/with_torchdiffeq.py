"""torchdiffeq: a compiled right-hand side on the CPU, and torch's own operations on a GPU."""

from time import perf_counter

import torch
from torchdiffeq import odeint

from gpu_optml.discrete.on_arrays import ArrayProgram
from gpu_optml.equations.file import Problem

from . import Outcome, Solve
from .system import discretise, host_rhs


def prepare(problem: Problem, tolerance: float, device: str, method: str) -> Solve:
    grid, initial = discretise(problem)
    y0 = torch.asarray(initial, device=device)
    times = torch.tensor([0, problem.description.t_end], dtype=y0.dtype, device=device)
    if device == "cpu":
        label, on_host = host_rhs(grid)

        def rhs(t: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
            return torch.from_numpy(on_host(float(t), y.numpy()))
    else:
        label, rhs = "torch right-hand side", ArrayProgram(grid, y0).rhs()

    def solve(span: torch.Tensor = times) -> Outcome:
        calls = 0

        def counted(t: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
            nonlocal calls
            calls += 1
            return rhs(t, y)

        start = perf_counter()
        with torch.inference_mode():
            state = odeint(counted, y0, span, rtol=tolerance, atol=tolerance, method=method)[-1]
        if state.is_cuda:
            torch.cuda.synchronize(state.device)
        seconds = perf_counter() - start
        return Outcome(state.numpy(force=True), seconds, calls, f"{method}, {label}")

    solve(1e-9 * times)  # loads the device's kernels
    return solve
