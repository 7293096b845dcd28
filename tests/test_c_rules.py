"""The printer that turns the stepping rules into CUDA."""

import numpy as np
import pytest
from emulator.fixtures import cupy  # noqa: F401
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpu_optml.backends.subset.to_cuda import OutsideSubset, translate

SAMPLE = '''
"""Where C and Python would differ."""
WIDTH = 2 + 1

def sample(x: float, n: int, out: Floats) -> None:
    out[0] = n / 2
    out[1] = n // WIDTH
    out[2] = n % -WIDTH
    out[3] = min(x, 1)
    out[4] = max(1, x, n)
    out[5] = -2.0**-n
    if n > 0 and not x < 0:
        late = halvings(n)
    elif n == 0 or x != x:
        late = -1
    else:
        late = int(max(-9.5, min(9.5, x)))
    out[6] = late
    out[7] = abs(n) + abs(x) * float(n < 0)

def halvings(n: int) -> int:
    count = 0
    while n > 1:
        n //= 2
        count += 1
    return count
'''
KERNEL = 'extern "C" __global__ void call(double x, long long n, double* y) { sample(x, n, y); }'


@settings(derandomize=True, deadline=None, suppress_health_check=[*HealthCheck])
@given(x=st.floats(), n=st.integers(-50, 50))
def test_printed_code_computes_what_python_does(cupy, x, n):  # noqa: F811
    scope, expected, out = {"Floats": list}, [0.0] * 8, cupy.zeros(8)
    exec(SAMPLE, scope)
    scope["sample"](x, n, expected)
    kernel = cupy.RawModule(code=f"{translate(SAMPLE)}\n{KERNEL}").get_function("call")
    kernel((1,), (1,), (np.float64(x), np.int64(n), out))
    np.testing.assert_allclose(out.get(), expected, rtol=1e-15)


@pytest.mark.parametrize(
    "statement",
    [
        "for i in range(n): n += 1",
        "n = x",  # C would round it
        "n /= 2",
        "x = n ** n",
        "x = x % 2",
        "x = round(x)",
        "x = unknown",
        "x = x.real",
        "x, n = n, x",
        "if n: return",
        "if 0 < n < 2: return",
        "return x",
        "rule(x)",
    ],
)
def test_python_outside_the_subset_is_refused(statement):
    with pytest.raises(OutsideSubset, match="line 2"):
        translate(f"def rule(x: float, n: int) -> None:\n    {statement}")
