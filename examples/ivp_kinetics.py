"""Robertson's reactions, whose rates lie nine decades apart. `auto` goes over to LSODA."""

import numpy as np

from gpu_optml import solve_ivp


def reactions(t, y):
    slow, back, fast = 0.04 * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
    return [back - slow, slow - back - fast, fast]


result = solve_ivp(reactions, (0, 1e11), [1, 0, 0], t_eval=np.logspace(-1, 11, 7))
for t, y in zip(result.t, result.y.T, strict=True):
    print(f"t = {t:7.0e}: {y}")
print(f"{result.nfev} evaluations and {result.njev} Jacobians")

assert abs(result.y_last[0] / 2.083e-8 - 1) < 0.01
