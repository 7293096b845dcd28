"""`exponential`: exponential Adams steps of varying size and order.

Calvo and Palencia, "A class of explicit multistep exponential integrators for semilinear
problems", Numer. Math. (2006); here with Krogh's variable steps. For u′ = L u + N(t, u), with L
diagonal, the polynomial through the last k values of N is integrated exactly:

    p = e^{hL} u + Σ_m φ_{m+1}(hL) · h m! a_m,    where N(t + σh) ≈ Σ a_m σ^m.

N is evaluated at p. The term that this adds to Newton's form of the polynomial corrects p, and is
the error estimate. The terms before and after it tell what the other orders would give. N is then
evaluated again, at the result: that keeps a step stable at some ten times the size.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.arrays import Array, namespace_of, to_host
from ..core.cursor import Cursor, Floats
from ..core.error_test import ERROR, PEAKS, SQUARES
from ..core.spectral import Maths, Modes, Outcome, SpectralSystem

HIGHEST_ORDER = 5  # above it, the explicit part is stable only for tiny steps
_FIXED_ORDER = 4  # under a rule that chooses none
_PHIS = HIGHEST_ORDER + 1
_FACTORIALS = np.array([math.factorial(m) for m in range(_PHIS)])
_SERIES_TERMS = 11  # of the last φ, which give all digits for |z| ≤ 1
_LARGEST_GROWTH = 4.0  # from step to step: a longer extrapolation magnifies noise in N
_PULSE_OVERLAP = 0.9


def phis(maths: Maths, z: Any) -> list[Any]:
    """φ₀ = e^z, φ₁, …, with φ_m = z φ_{m+1} + 1/m!. Near 0 that runs down from a series."""

    def near_zero() -> list[Any]:
        values: list[Any] = [1 / math.factorial(_PHIS + _SERIES_TERMS)]
        for m in reversed(range(_PHIS + _SERIES_TERMS)):
            values = [values[0] * z + 1 / math.factorial(m), *values[:_PHIS]]
        return values

    values, reciprocal = [maths.exp(z)], 1.0 / z
    for m in range(_PHIS):
        values.append((values[-1] - 1 / math.factorial(m)) * reciprocal)
    return maths.where_below(abs(z), 1.0, near_zero, values)


def _combined(weights: Sequence[Any], values: Sequence[Any]) -> Any:
    total = weights[0] * values[0]
    for weight, value in zip(weights[1:], values[1:], strict=True):
        total = total + weight * value
    return total


def _rows(numbers: Sequence[Any], width: int) -> list[Sequence[Any]]:
    return [numbers[i : i + width] for i in range(0, len(numbers), width)]


def predict(maths: Maths, numbers: Sequence[Any], values: Sequence[Any]) -> Outcome:
    """The numbers are h, and for each φ_m from m = 1 its weights on the past values of N."""
    eigenvalue, state, *past = values
    decay, *phi = phis(maths, numbers[0] * eigenvalue)
    sums = [_combined(row, past) for row in _rows(numbers[1:], len(past))]
    prediction = decay * state + _combined(phi[: len(sums)], sums)
    return Outcome([prediction])


def correct(maths: Maths, numbers: Sequence[Any], values: Sequence[Any]) -> Outcome:
    """The numbers are h, and for three of Newton's terms the weights on the φ and on the N."""
    eigenvalue, prediction, slope, *past = values
    phi, fresh = phis(maths, numbers[0] * eigenvalue)[1:], slope - eigenvalue * prediction
    rows = _rows(numbers[1:], _PHIS)
    terms = [_combined(rows[i], phi) * _combined(rows[i + 1], [fresh, *past]) for i in (0, 2, 4)]
    return Outcome([prediction + terms[1], terms[1]], squares=terms)


def _remainder(maths: Maths, numbers: Sequence[Any], values: Sequence[Any]) -> Outcome:
    eigenvalue, state, slope = values
    remainder = slope - eigenvalue * state
    return Outcome([remainder], squares=[0.0 * remainder])  # which only a NaN survives


def _integrals(nodes: Sequence[float], h: float) -> np.ndarray:
    """For the product that vanishes at the first 0, 1, … nodes: the φ's weights in its integral."""
    products = [[1.0] + [0.0] * (_PHIS - 1)] * (_PHIS + 1)
    for j, node in enumerate(nodes):
        last = products[j]
        products[j + 1] = [low - node * own for low, own in zip([0.0, *last], last, strict=False)]
    return np.array(products) * (h * _FACTORIALS)


def _divided_differences(nodes: Sequence[float]) -> np.ndarray:
    """Over the first 1, 2, … nodes: the weights on the values there."""
    weights = np.zeros((_PHIS + 1, _PHIS))
    row: list[float] = []
    for j, node in enumerate(nodes):
        gaps = [node - earlier for earlier in nodes[:j]]
        row = [-weight / gap for weight, gap in zip(row, gaps, strict=True)]
        row.append(1.0 / math.prod(gaps))
        weights[j, : j + 1] = row
    return weights


@dataclass(frozen=True)
class ExponentialStages:
    def fit(self, c: Cursor, h: float) -> float:
        h = min(h, _PULSE_OVERLAP * c.stiff_pulse)
        if c.previous_step > 0.0:
            h = min(h, _LARGEST_GROWTH * c.previous_step)
        remaining = c.stop - c.t
        return 0.5001 * remaining if h < remaining < 2.0 * h else h  # leave no sliver

    def count(self, c: Cursor) -> int:
        return 1  # and one more if it may pass

    def fill(self, c: Cursor, weights: Floats) -> None:
        """No fused kernel takes these steps."""


class Exponential:
    name, stabilised = "exponential", True
    error_order, error_constant = _FIXED_ORDER + 1, 251 / 720
    stage_rules = ExponentialStages()

    @property
    def in_single_precision(self) -> "Exponential":
        return self

    def spectral_stepper(self, system: SpectralSystem) -> "ExponentialStepper":
        return ExponentialStepper(system)


EXPONENTIAL: Any = Exponential()


class _Field:
    """The modes of one field: of its state, and of N at the last steps, the newest first.

    Until an attempt's last evaluation fills `fresh`, that serves as scratch.
    """

    def __init__(self, modes: Modes) -> None:
        self.modes, self.state, self.result = modes, modes.zeros(), modes.zeros()
        self.fresh, *self.past = (modes.zeros() for _ in range(HIGHEST_ORDER + 1))

    @property
    def kept(self) -> list[Array]:
        return [self.state, *self.past]


class ExponentialStepper:
    def __init__(self, system: SpectralSystem) -> None:
        self._system, self._apply = system, system.workspace.apply
        self._fields = list(map(_Field, system.modes))
        self._times: list[float] = []  # of the past values

    def start(self, slope_time: float, t: float, state: Array) -> None:
        self._times, slopes = [t], self._system.slopes(slope_time)
        for i, field in enumerate(self._fields):
            newest, *older = field.past
            field.modes.forward(state[i, ...], field.state)
            self._remainder(field.modes, field.state, slopes[i, ...], newest)
            for values in older:
                values[...] = 0

    def attempt(self, c: Cursor) -> list[float]:
        system, nodes = self._system, [(t - c.t) / c.h for t in self._times]
        c.order = min(c.order, len(nodes))
        order = c.order or min(_FIXED_ORDER, len(nodes))
        integrals = _integrals(nodes, c.h)
        weights = integrals[:order].T @ _divided_differences(nodes)[:order]
        numbers = [c.h, *weights[:HIGHEST_ORDER, :HIGHEST_ORDER].ravel().tolist()]
        for i, field in enumerate(self._fields):
            inputs = [field.modes.eigenvalues, field.state, *field.past]
            self._apply(predict, numbers, inputs, [field.result])
            system.place(i, field.result)

        slopes = system.slopes(c.time_at(1.0))
        terms = np.hstack([integrals, _divided_differences([1.0, *nodes])])
        numbers = [c.h, *terms[order - 1 : order + 2].ravel().tolist()]
        measures, nearby = [0.0], []
        for i, field in enumerate(self._fields):
            modes, scratch = field.modes, field.fresh
            modes.forward(slopes[i, ...], field.fresh)
            inputs = [modes.eigenvalues, field.result, field.fresh, *field.past]
            sizes = self._apply(correct, numbers, inputs, [field.result, scratch])
            own = system.measure(i, scratch)
            measures[SQUARES] += own[SQUARES]
            measures += own[ERROR:]
            nearby.append(
                [own[ERROR] * math.sqrt(s / sizes[1]) if sizes[1] else 0.0 for s in sizes]
            )
        lower, error, higher = map(max, zip(*nearby, strict=True))
        c.lower_order = lower / error if error > 0 and order > 1 else math.inf
        can_rise = order < min(len(nodes), HIGHEST_ORDER)
        c.higher_order = higher / error if error > 0 and can_rise else math.inf
        if max(measures[ERROR::PEAKS]) <= 1:
            system.place_results()
            slopes, c.stages = system.slopes(c.time_at(1.0)), 2
            for i, field in enumerate(self._fields):
                measures[SQUARES] += self._remainder(
                    field.modes, field.result, slopes[i, ...], field.fresh
                )
        return measures

    def _remainder(self, modes: Modes, state: Array, slope: Array, into: Array) -> float:
        """N from the slope on the grid. Returns 0, or NaN if it is not finite."""
        modes.keep_real(state)
        modes.forward(slope, into)
        return self._apply(_remainder, (), [modes.eigenvalues, state, into], [into])[0]

    def commit(self, c: Cursor) -> None:
        self._times = [c.t, *self._times[: HIGHEST_ORDER - 1]]
        for field in self._fields:
            field.state, field.result = field.result, field.state
            *field.past, field.fresh = field.fresh, *field.past

    def state_dict(self) -> dict[str, Any]:
        modes = [[to_host(array) for array in field.kept] for field in self._fields]
        return {"times": self._times, "modes": modes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._times = state["times"]
        for field, saved in zip(self._fields, state["modes"], strict=True):
            for array, values in zip(field.kept, saved, strict=True):
                array[...] = namespace_of(array).asarray(values, device=array.device)
