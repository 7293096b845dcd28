"""Compiled Python means what it does in Python, and all else is refused."""

import ctypes
import inspect
import math
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_optml.backends.cpu.cache import compiled
from gpu_optml.backends.subset.records import Packing
from gpu_optml.backends.subset.to_llvm import llvm_module
from gpu_optml.backends.subset.translate import OutsideSubset, Unit
from gpu_optml.backends.subset.tree import record_of
from gpu_optml.core.cursor import Floats

WIDTH = 3


@dataclass
class Tally:
    count: int = 0
    is_odd: bool = False

    def add(self, n: int) -> bool:
        self.count += n
        self.is_odd = self.count % 2 == 1
        return self.is_odd


@dataclass
class Sample:
    x: float
    n: int
    tally: Tally
    out: Floats


def pitfalls(s: Sample) -> None:
    """Where machine code and Python would differ."""
    x, n, out = s.x, s.n, s.out
    out[0], out[1], out[2] = n / 2, n // WIDTH, n % -WIDTH
    out[3], out[4] = min(x, 1), max(1, x, n)
    out[5] = -(2.0**-n) + abs(n) + abs(x) * float(n < 0)
    out[6] = int(max(-9.5, min(9.5, x))) if x == x else -1
    out[7] = float(-1 < x <= n or x != x)
    if n > 0 and s.tally.add(n):
        out[8] = math.sqrt(n)
    for i in range(1, n, 2):
        n -= 1
        out[9] += i
    while n > 1:
        n //= 2
        s.tally.add(1)
    s.x, s.n = out[0], n


@settings(derandomize=True, deadline=None, database=None)
@given(st.floats(), st.integers(-20, 20))
def test_machine_code_agrees_with_python(x, n):
    ours, pythons = (Sample(x, n, Tally(), np.zeros(10)) for _ in range(2))
    pitfalls(pythons)

    def build():
        unit = Unit()
        return llvm_module(unit, {"pitfalls": unit.add(pitfalls, [record_of(Sample)])})

    address = compiled(inspect.getsource(pitfalls), build)("pitfalls")
    packing = Packing(ours, lambda array: array.ctypes.data)
    words = packing.pack()
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)(words.ctypes.data)
    packing.unpack(words)
    np.testing.assert_array_equal(ours.out, pythons.out)
    assert (ours.x, ours.n, ours.tally) == (pythons.x, pythons.n, pythons.tally)


OUTSIDE = [
    *("x = [1.0]", "x = 'a'", "x = None", "x = unknown", "x = s.unknown", "x = s.out[0:2]"),
    *("n = x", "n = n / 2", "x = n**2", "x = x // 2", "x = x % 2", "n = n & 1", "x = s.out[x]"),
    *("x = math.tan(x)", "x = round(x)", "x = max(x)", "x = helper(x, x)", "x = helper(a=x)"),
    *("x = helper(s)", "x = n = 1", "x, n = s", "x, n = 1.0, 2, 3", "s.tally = s.tally"),
    *("return x", "raise ValueError", "assert n > 0", "del x", "x = (lambda: 1.0)()"),
    *("if n: x = 1.0", "if n is n: x = 1.0", "while n > 0: break", "for i in s.out: x = i"),
    *("for i in range(x): n = i", "for i in range(n, 0, -1): n = i", "for i in range(): n = i"),
    *("x = unannotated(x)", "x = falls_through(x)", "x = recursive(x)", "y = nothing()"),
]
MODULE = """
import math

def helper(a: float) -> float:
    return a

def unannotated(a: float):
    return a

def falls_through(a: float) -> float:
    if a > 0:
        return a

def recursive(a: float) -> float:
    return recursive(a)

def nothing() -> None:
    return

def function(s, x: float, n: int) -> None:
    {}
"""


def translated(statement, folder):
    path, scope = folder / "module.py", {}
    path.write_text(MODULE.format(statement))
    exec(compile(path.read_text(), path, "exec"), scope)
    return Unit().add(scope["function"], [record_of(Sample)])


def test_what_is_inside_the_subset_is_translated(tmp_path):
    assert translated("y = helper(n) + s.tally.count", tmp_path).variables == {"y": "float"}


@pytest.mark.parametrize("statement", OUTSIDE)
def test_what_is_outside_the_subset_is_refused(statement, tmp_path):
    with pytest.raises(OutsideSubset, match="this cannot be compiled"):
        translated(statement, tmp_path)
