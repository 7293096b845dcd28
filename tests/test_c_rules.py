"""Code in the subset computes what Python does, printed as LLVM and as CUDA."""

import copy
import ctypes
import importlib.util
import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest
from emulator import emulated_cupy
from emulator.fixtures import real_cupy
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_optml.backends.cpu.cache import compiled
from gpu_optml.backends.cuda import rounds
from gpu_optml.backends.cuda.source import RULE_OPTIONS
from gpu_optml.backends.subset.records import Packing
from gpu_optml.backends.subset.to_cuda import cuda_declarations
from gpu_optml.backends.subset.to_llvm import llvm_module
from gpu_optml.backends.subset.translate import OutsideSubset, Unit
from gpu_optml.backends.subset.tree import record_of
from gpu_optml.control.fixed_rules import classic_rule, pi_rule
from gpu_optml.control.leaps.cycles import DAMPING_GAIN, Cycles
from gpu_optml.control.predictive import Predictive
from gpu_optml.core.cursor import RUNNING, Cursor, Floats, Ints
from gpu_optml.core.error_test import MEAN, OUTLIERS, PEAKS, SEEDS, STRICT, ErrorTest
from gpu_optml.core.rules import LOG_COLUMNS, SAMPLE_COLUMNS, ModelLink, Stepping
from gpu_optml.methods.chebyshev import RKC3
from gpu_optml.methods.tables import BS3, RKF45

WIDTH = 3
ATTEMPTS, FIELDS = 40, 2
MEASURES = 1 + FIELDS * PEAKS


@dataclass(frozen=True)
class Empty:
    def half(self, x: float) -> float:
        return x / 2


@dataclass
class Sample:
    empty: Empty
    x: float
    signed: int  # a keyword of C++
    flag: bool
    out: Floats
    whole: Ints

    def doubled(self) -> int:
        self.signed *= 2
        return self.signed


def sample(s: Sample) -> None:
    """Where C and Python would differ."""
    x, n, out = s.x, s.signed, s.out
    out[0] = n / 2
    out[1] = min(x, 1)
    out[2] = max(1, x, n)
    out[3] = -(2.0**-n)
    out[4] = abs(n) + abs(x) * float(n < 0)
    out[5] = s.empty.half(x) if -math.inf < x < math.inf else math.sqrt(2)
    if n > 0 and not x < 0:
        late = halvings(n)
    elif n == 0 or x != x:
        late = -1
    else:
        late = int(max(-9.5, min(9.5, x)))
    s.whole[0], s.whole[1], s.whole[2] = late, n // WIDTH, n % -WIDTH
    for i in range(n, 9, 4):
        n += i  # the range stays as it was
    s.whole[3] = n
    s.whole[4] = max(s.signed, s.doubled()) + (s.signed - s.doubled())
    s.flag = not s.flag and x > 0


def halvings(n: int) -> int:
    count = 0
    while n > 1:
        n //= 2
        count += 1
    return count


@dataclass
class Rehearsal:
    """A plan whose attempts' measures are given."""

    status: rounds.Status
    script: Floats
    measures: Floats
    weights: Floats


def rehearse(r: Rehearsal) -> None:
    c = r.status.stepping.cursor
    rounds.begin(r.status, r.weights)
    while c.outcome == RUNNING:
        for i in range(MEASURES):
            r.measures[i] = r.script[c.attempts * MEASURES + i]
        rounds.conclude(r.status, r.measures, r.weights)


@cache
def as_llvm(function, record):
    def build():
        unit = Unit()
        return llvm_module(unit, {"call": unit.add(function, [record])})

    # This file is no part of the package, whose text the cache watches.
    return ctypes.CFUNCTYPE(None, ctypes.c_int64)(compiled(str(build()), build)("call"))


@cache
def as_cuda(function, record):
    unit = Unit()
    declarations = cuda_declarations(unit, {"entry": unit.add(function, [record]), "Given": record})
    return declarations + 'extern "C" __global__ void call(Given* given) { entry(given); }'


def through_llvm(function, record):
    kept = []

    def address(array):
        kept.append(np.asarray(array))
        return kept[-1].ctypes.data

    packing = Packing(record, address)
    words = packing.pack()
    as_llvm(function, record_of(record))(words.ctypes.data)
    packing.unpack(words)


def through_cuda(cupy, function, record):
    kept = []

    def address(array):
        kept.append((np.asarray(array), cupy.asarray(np.asarray(array))))
        return kept[-1][1].data.ptr

    packing = Packing(record, address)
    words = cupy.asarray(packing.pack())
    module = cupy.RawModule(code=as_cuda(function, record_of(record)), options=RULE_OPTIONS)
    module.get_function("call")((1,), (1,), (words,))
    packing.unpack(words.get())
    for on_host, on_device in kept:
        on_device.get(out=on_host)


@pytest.fixture(
    scope="module", params=["llvm", "emulator", pytest.param("card", marks=pytest.mark.gpu)]
)
def printed(request):
    """Runs a function of one record in compiled code."""
    if request.param == "llvm":
        yield through_llvm
    elif request.param == "card":
        cupy = real_cupy()
        yield lambda *arguments: through_cuda(cupy, *arguments)
    else:
        with emulated_cupy(torch_has_cuda=False):
            yield lambda *arguments: through_cuda(importlib.import_module("cupy"), *arguments)


def assert_agrees(printed, function, record, rtol):
    expected = copy.deepcopy(record)
    with np.errstate(all="ignore"):
        function(expected)
    printed(function, record)
    for ours, theirs in zip(leaves(record), leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=rtol)


def leaves(record):
    for name, kind in record_of(record).members:
        value = getattr(record, name)
        yield from [value] if isinstance(kind, str) else leaves(value)


@settings(derandomize=True, deadline=None)
@given(x=st.floats(), n=st.integers(-50, 50), flag=st.booleans())
def test_printed_code_computes_what_python_does(printed, x, n, flag):
    record = Sample(Empty(), x, n, flag, np.zeros(6), np.zeros(5, np.int64))
    assert_agrees(printed, sample, record, rtol=1e-15)


# Rungs of one, two and three steps: where each begins, their number and their sum; and the steps.
LADDER = np.array([9, 1, 2, 10, 2, 6, 12, 3, 12, 2, 1, 5, 1, 2, 9], float)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("rule", "method", "kind"),
    [
        (classic_rule(RKF45), RKF45, MEAN),
        (pi_rule(BS3), BS3, OUTLIERS),
        (Cycles(LADDER, damper=1.0, rungs=3), RKF45, SEEDS),
        (pi_rule(RKC3), RKC3, STRICT),
        (Predictive(RKC3.error_order, advised=True), RKC3, STRICT),
    ],
    ids=["classic", "pi", "cycles", "pi on rkc3", "predictive"],
)
def test_printed_rules_follow_a_plan_as_python_does(printed, rule, method, kind, seed):
    random = np.random.default_rng(seed)
    script = np.exp(random.normal(-1.5, 0.7, (2 * ATTEMPTS, MEASURES)))
    script[:, 2::PEAKS] *= 3e3  # changes are far larger than errors
    script[ATTEMPTS // 2, 0] = np.nan
    advice = random.uniform(0.1, 0.9, DAMPING_GAIN + 1)
    stepping = Stepping(
        Cursor(proposal=1e-3, stop=10.0**-seed, radius=1e3 if kind == SEEDS else 1e5),
        copy.deepcopy(rule),
        method.stage_rules,
        ErrorTest.make(kind, 5, 1, FIELDS, 1e-6, 2e-16),
        ModelLink(advice, np.zeros(2 * ATTEMPTS * SAMPLE_COLUMNS)),
        np.zeros(2 * ATTEMPTS * LOG_COLUMNS),
        budget=ATTEMPTS,
        patience=ATTEMPTS,
        longest=math.inf,
    )
    weights = np.zeros(method.scheme.counts[-1] * method.scheme.width)
    status = rounds.Status(rounds.Progress(), stepping)
    assert_agrees(
        printed, rehearse, Rehearsal(status, script.ravel(), np.zeros(MEASURES), weights), rtol=1e-9
    )
    assert stepping.cursor.attempts > 2


@pytest.mark.parametrize(
    "statement",
    [
        "n = x",  # C would round it
        "n /= 2",
        "x = n ** n",
        "x = x % 2",
        "x = round(x)",
        "x = unknown",
        "x = x.real",
        "x, n = n, x",
        "for i in range(x): n += 1",
        "if n: return",
        "return x",
        "rule(x)",
    ],
)
def test_python_outside_the_subset_is_refused(statement, tmp_path):
    path = tmp_path / "rule.py"
    path.write_text(f"def rule(x: float, n: int) -> None:\n    {statement}\n")
    spec = importlib.util.spec_from_file_location("rule", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    with pytest.raises(OutsideSubset, match="cannot be compiled"):
        Unit().add(module.rule)
