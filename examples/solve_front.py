"""Sweeps a parameter of a problem file. Fisher's front moves at nearly 2 sqrt(r)."""

from pathlib import Path

import gpu_optml

problem = gpu_optml.Problem.load(Path(__file__).with_name("front.toml"))

for r in (0.8, 1.2):
    # A parameter's value is no part of the kernels, so they are compiled once.
    data = gpu_optml.solve(problem, parameters={"r": r}, snapshots=4).to_xarray()
    position = data.u.integrate("x")
    speed = float(position.differentiate("time")[-1])
    print(f"r = {r}: speed {speed:.3f}, theory {2 * r**0.5:.3f}")
    assert 0.9 < speed / (2 * r**0.5) < 1
