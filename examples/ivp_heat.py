"""Heat spreads over a plate. Stability limits the step, so `auto` takes Chebyshev steps."""

import numpy as np

from gpu_optml import solve_ivp

n = 48
x, y = np.meshgrid(np.arange(n) / n, np.arange(n) / n)
start = np.exp(np.sin(2 * np.pi * x) + np.cos(2 * np.pi * y))


def heat(t, u):
    neighbours = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1)
    return (neighbours - 4 * u) * n**2


options = {"t_eval": [0.02, 0.1, 0.3], "rtol": 1e-6, "atol": 1e-6}
default = solve_ivp(heat, (0, 0.3), start, **options)
classical = solve_ivp(heat, (0, 0.3), start, controller="pi", **options)
print(f"y has shape {default.y.shape}")
print(f"evaluations: {default.nfev} by default, {classical.nfev} with PI on a pair")

assert default.nfev < classical.nfev
assert abs(default.y - classical.y).max() < 1e-4
